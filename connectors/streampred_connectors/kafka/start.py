"""The meaning of `--from`, for a new state and for one that already has a position."""

from datetime import UTC, datetime, tzinfo

from streampred.data import State
from streampred.errors import InputError, log
from streampred.times import Instant, parse_instant_us
from streampred_connectors.kafka.client import TopicClient

type Start = str | int | None  # "earliest", "latest", a time in microseconds, or None by default


def parse_start(start: Instant | None, zone: tzinfo) -> Start:
    if start is None:
        return None
    return str(start) if start in ("earliest", "latest") else parse_instant_us(start, zone)


def resolve_start(position: State, start: Start, name: str, has_only_rejects: bool) -> State | None:
    """Return the position to resume from, or None if reading must begin again at `start`.

    Positions from earlier versions lack "start" and "has_links". `has_only_rejects` replaces the
    latter, and says that the whole state has rejected records and no link.
    """
    position = {"has_links": not has_only_rejects} | position
    if position["skip_before_us"] is not None:
        position.setdefault("start", position["skip_before_us"])
    if "start" not in position:
        # "latest" may be the original command, which must not skip what has arrived since.
        if not position["has_links"] and start != "latest":
            return None
        if start is None:
            return position
        log.warning(
            "%s: the saved position does not record its --from, so it is assumed to be %s and"
            " reading resumes. To start again there, use a new --state directory",
            name,
            _format_start(start),
        )
        return position | {"start": start}
    if start in (None, position["start"]):
        return position
    if not position["has_links"]:
        return None
    if start == (position["start"] or "earliest"):
        return position
    raise InputError(
        f"{name}: the state has read links from {_format_start(position['start'])}, so --from"
        f" {_format_start(start)} would skip links or count them twice. Omit --from to resume, or"
        " use a new --state directory"
    )


def find_time_offsets(
    client: TopicClient, partitions: list[int], start_us: int
) -> tuple[dict[int, int], int | None]:
    """Return the offsets at `start_us`, and the event time before which links are skipped."""
    offsets = client.fetch_end_offsets(partitions)
    offsets |= client.fetch_offsets_at_time(partitions, max(start_us // 1000, 0))
    # If every record was produced later, as in a replay, `start_us` refers to event time.
    return offsets, start_us if offsets == client.fetch_beginning_offsets(partitions) else None


def _format_start(start: Start) -> str:
    if not isinstance(start, int):
        return start or "earliest"
    try:
        return datetime.fromtimestamp(start / 1e6, UTC).isoformat()
    except ValueError, OverflowError:  # beyond the year 9999
        return str(start // 10**6)
