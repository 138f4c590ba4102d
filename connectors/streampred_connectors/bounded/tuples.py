"""Links that are passed as tuples in Python."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import suppress
from datetime import tzinfo
from functools import partial
from itertools import batched, chain, islice
from operator import itemgetter
from typing import Any

from streampred.config import InputFormatConfig
from streampred.data import Links, RejectedRecord, is_null
from streampred.errors import InputError, log
from streampred_connectors.bounded.tables import OnRejects
from streampred_connectors.decoding.rows import EMPTY_FIELD_REASON
from streampred_connectors.inference.columns import parse_roles
from streampred_connectors.inference.link_order import (
    ORDER_SAMPLE_ROW_COUNT,
    check_link_order,
    format_cells,
)

_BATCH_ROW_COUNT = 1 << 16
# A live iterator cannot be read ahead, so its order is checked after each of these row counts.
_CHECKED_ROW_COUNTS = (1, 20, ORDER_SAMPLE_ROW_COUNT)


class TupleReader:
    """Reads `links` with the times and ids of `Engine.update`, and skips incomplete links."""

    def __init__(self, links: Iterable[Any], config: InputFormatConfig, zone: tzinfo) -> None:
        self._links, self._columns, self.rejected_count = links, config.columns, 0
        self._encode_columns = partial(
            Links.from_columns, zone=zone, keeps_self_loops=config.keeps_self_loops
        )

    def read_links(self, on_rejects: OnRejects) -> Iterator[Links]:
        self.rejected_count = first_position = 0
        rows = map(unpack_link, order_links(self._links, self._columns))
        for batch_index, batch in enumerate(batched(rows, _BATCH_ROW_COUNT, strict=False)):
            links, rejects = self._encode_batch(batch, batch_index * _BATCH_ROW_COUNT + 1)
            if rejects:
                self.rejected_count += len(rejects)
                first_position = first_position or rejects[0].position
                if on_rejects:
                    on_rejects(rejects)
            yield links
        if self.rejected_count and not on_rejects:
            log.warning(
                "skipped %d link(s) with a missing node or time, the first on row %d",
                self.rejected_count,
                first_position,
            )

    def _encode_batch(
        self, batch: Sequence[tuple[Any, Any, Any]], first_position: int
    ) -> tuple[Links, list[RejectedRecord]]:
        with suppress(InputError):  # only a batch that fails is searched for missing values
            return self._encode_columns(*zip(*batch, strict=True)), []
        complete_links, rejects = [], []
        for position, link in enumerate(batch, first_position):
            if any(map(is_missing, link)):
                record = repr(link).encode()
                rejects.append(RejectedRecord.from_bytes(0, position, EMPTY_FIELD_REASON, record))
            else:
                complete_links.append(link)
        t, u, v = zip(*complete_links, strict=True) if complete_links else ((), (), ())
        return self._encode_columns(t, u, v), rejects


def unpack_link(link: Any) -> tuple[Any, Any, Any]:
    """Return `link` as `(t, u, v)`, or raise InputError if it does not have three elements."""
    try:
        t, u, v = [link] if isinstance(link, str) else link
    except TypeError, ValueError:
        raise InputError(f"a link is (t, u, v), not {link!r:.60}") from None
    return t, u, v


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, an empty string, NaN, NaT or pandas' NA."""
    return isinstance(value, str) and not value if isinstance(value, Sized) else is_null(value)


def has_link_roles_only(columns: str | Sequence[str] | None) -> bool:
    """Return whether `order_links` supports `columns`."""
    return columns is None or parse_roles(columns).keys() == {"t", "u", "v"}


def order_links(
    links: Iterable[Any], columns: str | Sequence[str] | None, *, is_live: bool = False
) -> Iterator[Any]:
    """Return `links` as `(t, u, v)`, given the role of each element in `columns`.

    Without `columns`, iteration raises InputError if the first links are evidently in another
    order. If `is_live`, no link is read before the previous one has been consumed.
    """
    links = iter(links)
    if columns is not None:
        return _select_roles(links, columns)
    row_counts = _CHECKED_ROW_COUNTS if is_live else _CHECKED_ROW_COUNTS[-1:]
    return chain(_check_first_links(links, row_counts, is_live), links)


def _check_first_links(
    links: Iterator[Any], row_counts: Sequence[int], is_live: bool
) -> Iterator[Any]:
    first_links = []
    for link in map(unpack_link, islice(links, row_counts[-1])):
        first_links.append(link)
        if (row_count := len(first_links)) in row_counts:
            check_link_order(format_cells(first_links), is_complete=row_count == row_counts[-1])
        if is_live:
            yield link
    if len(first_links) < row_counts[-1]:
        check_link_order(format_cells(first_links))
    if not is_live:
        yield from first_links


def _select_roles(links: Iterator[Any], columns: str | Sequence[str]) -> Iterator[Any]:
    get_link = itemgetter(*map(parse_roles(columns).get, "tuv"))
    for link in links:
        try:
            elements = get_link(() if isinstance(link, str) else link)
        except TypeError, LookupError:
            raise InputError(f"columns={columns!r} does not match the link {link!r:.60}") from None
        yield elements
