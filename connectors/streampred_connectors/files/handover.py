"""Continuing in a file that a state has read in the other mode: as a trace, or with --follow.

The position of a trace identifies links, and that of a followed file identifies bytes. Both convert
to a number of lines.
"""

import math
from copy import replace
from dataclasses import dataclass
from datetime import tzinfo
from functools import partial
from typing import Any

from streampred.config import InputFormatConfig
from streampred.data import Deduplicator, RejectedRecord, State
from streampred.errors import InputError
from streampred.filesystem import compute_fingerprint
from streampred.times import EARLIEST_SECONDS, SECOND_US
from streampred_connectors.bounded.outliers import retry_without_outliers
from streampred_connectors.bounded.position import TracePosition
from streampred_connectors.bounded.tables import MultiTableReader
from streampred_connectors.files.compression import open_decompressed
from streampred_connectors.files.opening import TableOpener, is_pipe


@dataclass
class TraceMatch:
    """How a file relates to the position of a trace."""

    line_count: int | None = None  # of the leading lines that were read; None for another file
    reported_line: int = 0  # the last that was rejected
    overlaps: bool = False  # whether it has links in the period of the trace


def find_first_unread_line(path: str, follow_position: State) -> int | None:
    """Return None unless `path` holds the file that was followed, or a copy of it."""
    offset, decoder = follow_position["offset"], follow_position["decoder"]
    # A header alone would match any file.
    if not (offset and follow_position.get("has_links", True)) or is_pipe(path):
        return None
    try:
        with open_decompressed(path) as (stream, _):
            file: Any = stream
            is_match = compute_fingerprint(file, offset) == follow_position["fingerprint"]
    except InputError:
        return None
    return decoder["line"] + decoder["skipping"] if is_match else None


def match_trace(
    path: str, position: State, input_format: InputFormatConfig, zone: tzinfo
) -> TraceMatch:
    """Check whether the first rows of `path` are exactly the links before a trace's `position`."""
    start_line = find_first_unread_line(path, position["follow"]) if "follow" in position else 1
    match = TraceMatch()
    for keep_outliers in (False, True):  # the trace may have been read in either way
        config = replace(input_format, keep_outliers=keep_outliers)
        table = path, partial(TableOpener(config).open_table, path)
        reader = MultiTableReader([table], config, zone)
        reader.start_lines[0] = start_line or 1
        try:
            match = retry_without_outliers(partial(_scan_rows, reader, position, config.dedupe, []))
        except InputError:  # such as a file that has only the start of its header
            break
        match.line_count = match.line_count if start_line else None
        if match.line_count is not None or not reader.outliers.row_count:
            break
    return match


def _scan_rows(
    reader: MultiTableReader, position: State, dedupe: bool, rejects: list[RejectedRecord]
) -> TraceMatch:
    """`rejects` accumulates over the passes of `reader`."""
    saved, read = TracePosition.from_state(position), TracePosition()
    deduplicator, match = Deduplicator(), TraceMatch()
    last_line, unread_line = reader.start_lines[0] - 1, math.inf
    for links in reader.read_links(on_rejects=rejects.extend):
        assert links.positions is not None
        if saved.first_us is not None:
            match.overlaps |= saved.has_later_links(links[links.t_us >= saved.first_us])
        if unread_line < math.inf:
            continue
        distinct = (
            deduplicator.drop_duplicates(links, EARLIEST_SECONDS * SECOND_US) if dedupe else links
        )
        count = saved.link_count - read.link_count
        read.add_links(distinct[:count])
        if distinct.positions is not None and len(distinct) > count:
            unread_line = int(distinct.positions[count])
        last_line = int(links.positions[links.positions < unread_line].max(initial=last_line))
    if read.has_same_links(saved):
        reported_lines = sorted(reject.position for reject in rejects)[: position["rejects"]]
        match.reported_line = max(reported_lines, default=0)
        match.line_count = int(min(max(last_line, match.reported_line), unread_line - 1))
    return match
