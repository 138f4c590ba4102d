"""Detection of a finished file, as opposed to a live feed, from the start of a byte stream."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streampred.config import InputFormatConfig
from streampred.data import MAX_RECORD_BYTES, Links
from streampred.errors import InputError, log
from streampred.native import Int64s
from streampred_connectors.files.compression import is_compressed
from streampred_connectors.files.signatures import check_signature

_FILE_ONLY_PATTERNS = (
    (rb"PAR1[\0\x15]", "it is a Parquet file"),
    (rb"PK\x03\x04|\xd0\xcf\x11\xe0", "it is a spreadsheet or a zip archive"),
    (
        rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|\0{0,3}(?:[\t\n\r -~]\0{1,3}){8}",
        "it is UTF-16 or UTF-32 text",
    ),
    (rb"(?:\xef\xbb\xbf)?\s*\[\s*[\[{]", "it is a JSON array"),
    (rb'(?:\xef\xbb\xbf)?\s*\{(?:"[^\n]*\[)?\s*\n\s*["{]', "it is JSON that spans lines"),
)
_WRAPPED_ARRAY_PATTERN = re.compile(rb'(?:\xef\xbb\xbf)?\{\s*"[^\n]*?\[\s*\{')
# More disorder than this many times the lateness, and than a window, is not network delay.
_LATENESS_FACTOR, _BUCKET_COUNT = 10, 10
_DESCENDING_SHARE, _MIN_DENSE_DESCENTS = 0.9, 20


class FinishedFileError(InputError):
    """The input can be read only as a whole. `cause` completes "because"."""

    def __init__(self, cause: str, message: str | None = None) -> None:
        super().__init__(message or f"{cause}, so it cannot be followed: omit --follow")
        self.cause = cause


def list_file_options(config: InputFormatConfig) -> list[str]:
    """Return the options in `config` that only the readers of finished files support."""
    names = ("every", "encoding", "sheet")
    return [f"--{name}" for name in names if getattr(config, name) is not None]


def check_content(prefix: bytes, has_ended: bool) -> None:
    """Raise InputError unless `prefix`, the first bytes of a stream, may be UTF-8 lines."""
    check_signature(prefix)
    for pattern, cause in _FILE_ONLY_PATTERNS:
        if re.match(pattern, prefix):
            raise FinishedFileError(cause)
    is_whole_line = has_ended or len(prefix) > MAX_RECORD_BYTES
    is_only_line = is_whole_line and b"\n" not in prefix[:MAX_RECORD_BYTES].rstrip()
    if is_only_line and _WRAPPED_ARRAY_PATTERN.match(prefix):
        raise FinishedFileError("it is one JSON document")
    if is_compressed(prefix):
        raise FinishedFileError("it is compressed")


@dataclass
class OrderMonitor:
    """Judges the order of the rows of one source. Each stream key has its own order."""

    lateness_us: int = 0
    window_us: int = 0

    def __post_init__(self) -> None:
        self._progress_us: dict[str | None, tuple[int, int]] = {}  # time reached, and last time
        self._has_warned = False

    def check_not_descending(self, links: Links, has_ended: bool = False) -> None:
        """Raise FinishedFileError if the first `links` of a source are newest first."""
        steps_us = np.concatenate([np.diff(t_us) for _, t_us in _group_times(links)])
        descent_count = np.count_nonzero(steps_us < 0)
        if (
            descent_count >= (2 if has_ended else 5)
            and descent_count >= _DESCENDING_SHARE * np.count_nonzero(steps_us)
            and (descent_count >= _MIN_DENSE_DESCENTS or -steps_us.sum() > self.lateness_us)
        ):
            raise FinishedFileError("its rows are newest first")

    def check_mostly_sorted(self, links: Links, has_ended: bool) -> None:
        """Raise FinishedFileError if about half of the first `links` are far out of order.

        A few wrong clocks or delayed rows do not qualify, however large their offset is. Less
        evidence is needed if the source `has_ended`, because no forecast can then be delayed.
        """
        self.check_not_descending(links, has_ended)
        tolerance_us = max(_LATENESS_FACTOR * self.lateness_us, self.window_us, 1)
        unsorted_count = sum(_count_unsorted(t_us, tolerance_us) for _, t_us in _group_times(links))
        min_count, min_share = (3, 1 / 3) if has_ended else (10, 0.5)
        if unsorted_count >= min_count and unsorted_count > min_share * len(links):
            raise FinishedFileError("its rows are not sorted by time")

    def warn_if_unsorted(self, source_name: str, links: Links) -> None:
        """Log one warning for the first link that is out of order by more than the lateness."""
        for key, t_us in () if self._has_warned else _group_times(links):
            reached_us, previous_us = self._progress_us.get(key, (t_us[0], t_us[0]))
            # Two rows must reach a time, because one that is ahead alone has a wrong clock.
            confirmed_us = np.minimum(t_us, np.append(previous_us, t_us[:-1]))
            latest_us = np.maximum.accumulate(confirmed_us).clip(reached_us)
            self._progress_us[key] = latest_us[-1], t_us[-1]
            if (latest_us - t_us).max() > self.lateness_us:
                log.warning(
                    "%s is not sorted by time: its rows are out of order by more than --lateness,"
                    " so links may be late or rejected. If it is a finished file, pass its path"
                    " without --follow, and it is sorted first",
                    source_name,
                )
                self._has_warned = True
                return


def _group_times(links: Links) -> Iterator[tuple[str | None, Int64s]]:
    if links.keys:
        yield from ((key, links.t_us[rows]) for key, rows in links.keys.group_rows())
    else:
        yield None, links.t_us


def _count_unsorted(t_us: Int64s, tolerance_us: int) -> int:
    """Return the number of times outside the longest subsequence whose buckets never decrease.

    >>> _count_unsorted(np.array([10, 20, 9000, 30, 40, 50]), tolerance_us=1)
    1
    """
    low_us, high_us = np.quantile(t_us, [0.1, 0.9], method="lower").tolist()
    buckets = t_us // max(tolerance_us, (high_us - low_us) // _BUCKET_COUNT)
    tails: list[int] = []  # the lowest last bucket of a subsequence of each length
    for bucket in buckets.tolist():
        index = bisect_right(tails, bucket)
        tails[index : index + 1] = [bucket]
    return len(t_us) - len(tails)
