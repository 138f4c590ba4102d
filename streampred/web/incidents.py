"""The response of /api/alerts."""

from collections.abc import Sequence

from streampred.data import AlertStatus
from streampred.protocols.updates import IncidentRecord, StreamStatus
from streampred.web.json_values import JsonObject, format_times


def list_incidents(
    incidents: Sequence[IncidentRecord],
    stream: StreamStatus,
    status: AlertStatus | None,
    limit: int,
) -> JsonObject:
    """Return the open incidents and then the resolved ones, each from the newest."""
    selected = [
        incident
        for incident in incidents
        if status in (None, (incident.resolution or incident.opening).status)
        and not _is_past_retention(incident, stream)
    ]
    selected.sort(key=lambda incident: (incident.resolution is not None, -incident.opening.time_us))
    return {
        "open": sum(incident.resolution is None for incident in incidents),
        "total": len(selected),
        "alerts": list(map(_format_incident, selected[:limit])),
    }


def _is_past_retention(incident: IncidentRecord, stream: StreamStatus) -> bool:
    if not (incident.resolution and stream.retain_us):
        return False
    return incident.resolution.time_us < stream.due_us - stream.retain_us


def _format_incident(incident: IncidentRecord) -> JsonObject:
    opening, resolution = incident
    fields = {
        "id": opening.id,
        "kind": opening.kind,
        "status": (resolution or opening).status,
        **format_times(opening.style, time=opening.time_us),
        "u": None if opening.u is None else str(opening.u),
        "v": None if opening.v is None else str(opening.v),
        "observed": opening.observed,
        "expected": opening.expected,
        "reason": opening.reason,
    }
    if resolution is None:
        return fields
    return fields | {
        **format_times(resolution.style, resolved_time=resolution.time_us),
        "resolved_observed": resolution.observed,
        "resolved_expected": resolution.expected,
        "resolution": resolution.reason,
    }
