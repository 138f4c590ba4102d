"""Links that were decoded but cannot be used, as rejected records."""

import json
from collections.abc import Iterable
from functools import partial

from streampred.data import Links, RejectedRecord

TOO_FAR_AHEAD = "its time is more than --max-jump ahead, and later links did not confirm it"
TOO_FAR_BEHIND = "its time is more than --max-jump behind the other links"
NEVER_REACHED = "its time is ahead of the other links, and the input ended before they reached it"

_encode = partial(json.dumps, default=str, ensure_ascii=False)


def reject_links(partition: int, links: Links, reason: str) -> list[RejectedRecord]:
    """Return a record for each row, in a form that a live source can read again."""
    names, style = links.build_names(), links.style
    positions = [0] * len(links) if links.positions is None else links.positions.tolist()
    columns: dict[str, Iterable[object]] = {
        "t": map(style.convert_time, links.t_us.tolist()),
        "u": names.decode_keys(links.u),
        "v": names.decode_keys(links.v),
    } | ({} if links.counts is None else {"count": links.counts.tolist()})
    return [
        RejectedRecord(
            max(partition, 0), position, reason, _encode(dict(zip(columns, row, strict=True)))
        )
        for position, *row in zip(positions, *columns.values(), strict=True)
    ]


def add_stream_key(reject: RejectedRecord, stream_key: str) -> RejectedRecord:
    """Add the field `key` to a record from `reject_links`, unless it has been erased."""
    record = reject.record and _encode({"key": stream_key} | json.loads(reject.record))
    return reject._replace(record=record)
