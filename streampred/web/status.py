"""The response of /api/status, with the notices that explain why a run is not live."""

import time
from collections.abc import Iterator

from streampred.event_time import MIN_TIME_US
from streampred.reports.series import describe_times
from streampred.reports.summary import format_count
from streampred.times import (
    SECOND_US,
    format_display_time,
    format_rounded_duration,
    is_calendar_time,
    parse_duration_us,
)
from streampred.web.feed import Arrivals
from streampred.web.json_values import JsonObject
from streampred.web.view_store import StreamView, ViewStore

_MIN_REJECTED_COUNT = 3  # fewer may just be bad records
_EXPIRY_GRACE_US = 2 * SECOND_US  # for the next forecast to reach the server


def describe_run(store: ViewStore, view: StreamView | None) -> JsonObject:
    """Return the fields of `responses.Status`. `view` is the stream that was requested, if any."""
    run, sink, views, feed = store.run_status, store.sink_status, store.views, store.feed
    statuses = [item.status for item in ([view] if view else views.values())]
    return {
        "run_id": store.run_id,
        "source": run.source,
        "state": run.state,
        "links": sum(item.status.link_count for item in views.values()),
        "held": sum(item.status.held_link_count for item in views.values()),
        **_describe_arrivals(store, feed.run_arrivals),
        "rejected": run.rejected_count,
        "reject_reasons": [{"reason": text, "count": count} for text, count in run.reject_reasons],
        "filtered": run.filtered_count,
        "alerts": run.alert_count,
        "alerts_version": store.alerts_version,
        "backlog": run.backlog,
        "silent_seconds": 0 if run.state == "ended" else store.update_age_s,
        "blocked_sink": sink.blocked_sink,
        "sink_blocked_seconds": sink.blocked_s,
        "keys": len(views) - (None in views),
        "keys_version": store.keys_version,
        "capabilities": {
            "horizon": any(status.has_horizon for status in statuses),
            "groups": any(status.has_groups for status in statuses),
            "ranker": any(status.has_ranker for status in statuses),
            "alerts": any(status.has_detector for status in statuses),
        },
        "notices": [{"kind": kind, "message": text} for kind, text in _list_notices(store, view)],
        "stream": view and _describe_stream(store, view),
    }


def _describe_stream(store: ViewStore, view: StreamView) -> JsonObject:
    status, index, run = view.status, view.forecast_index, store.run_status
    incidents = store.incidents.get(view.stream_key, ())
    has_time = status.latest_us > MIN_TIME_US
    return view.format_status() | {
        **_describe_arrivals(store, _get_arrivals(store, view)),
        "end": index and index.period["end"],
        "start_seconds": index and index.period["start_seconds"],
        "expired": _is_expired(store, view),
        "restored": 0 < status.arrived_us < run.started_us and not run.is_bounded,
        "alerts": sum(incident.resolution is None for incident in incidents),
        "times": describe_times(status.style, status.latest_us if has_time else status.held_us),
    }


def _describe_arrivals(store: ViewStore, arrivals: Arrivals) -> JsonObject:
    is_reading = store.run_status.state != "ended" and not store.sink_status.blocked_sink
    return {
        "links_per_second": arrivals.compute_rate(store.feed.updated_at) if is_reading else 0.0,
        "idle_seconds": arrivals.compute_idle_s(time.monotonic()),
    }


def _get_arrivals(store: ViewStore, view: StreamView) -> Arrivals:
    return store.feed.stream_arrivals.get(view.stream_key, Arrivals())


def _is_stalled(store: ViewStore, arrivals: Arrivals) -> bool:
    """It is decided at the run's last update, because a busy run says nothing about its feed."""
    view = next(iter(store.views.values()), None)  # all keys have the same window
    window_s = parse_duration_us(view.status.window, "window") / SECOND_US if view else 0
    return arrivals.is_stalled(store.feed.updated_at, window_s)


def _is_expired(store: ViewStore, view: StreamView) -> bool:
    """Return whether the window of the current forecast has ended, and no forecast has followed."""
    if view.forecast_index is None:
        return False
    status, arrivals = view.status, _get_arrivals(store, view)
    end_us = view.forecast_index.forecast.end_us
    has_stopped = store.run_status.state == "ended" or _is_stalled(store, arrivals)
    if has_stopped and is_calendar_time(status.style, end_us) and end_us < time.time() * SECOND_US:
        return True
    # The system time says nothing about a replay, so event time is extrapolated from its links.
    idle_us = (arrivals.compute_idle_s(store.feed.updated_at) or 0) * SECOND_US
    now_us = min(status.latest_us, end_us) + idle_us
    return now_us > end_us + status.lateness_us + _EXPIRY_GRACE_US


def _list_notices(store: ViewStore, view: StreamView | None) -> Iterator[tuple[str, str]]:
    """Yield each notice's kind and message, most important first."""
    run, feed = store.run_status, store.feed
    if run.link_count and (run.is_bounded or run.state == "ended"):
        return
    is_run_stalled = _is_stalled(store, feed.run_arrivals)
    has_no_links = is_run_stalled or not run.link_count
    if message := _describe_rejects(store, has_no_links):
        yield "rejecting", message
    if has_no_links and (count := feed.since_link.filtered_count):
        rows = format_count(count, "row") + (" since the last link" if run.link_count else "")
        yield "filtered", f"--where has excluded every row that it was given: {rows}."
    arrivals = _get_arrivals(store, view) if view else feed.run_arrivals
    if _is_stalled(store, arrivals):
        idle = format_rounded_duration(
            round(arrivals.compute_idle_s(time.monotonic()) or 0) * SECOND_US
        )
        scope = "" if is_run_stalled else " for this key"
        yield "stalled", f"No link has arrived{scope} in the last {idle}."
    if view and view.forecast_index and _is_expired(store, view):
        end = format_display_time(view.status.style, view.forecast_index.forecast.end_us)
        yield "expired", f"The latest forecast has expired: its window ended at {end}."


def _describe_rejects(store: ViewStore, has_no_links: bool) -> str | None:
    """Return a message if the latest rows were all rejected, or most of the recent ones."""
    reasons, recent = store.run_status.reject_reasons, store.feed.recent
    count = store.feed.since_link.rejected_count
    if not reasons:
        return None
    if count >= (1 if has_no_links else _MIN_REJECTED_COUNT):
        subject = f"The run has rejected its last {format_count(count, 'row')}"
    elif recent.rejected_count >= max(recent.link_count, _MIN_REJECTED_COUNT):
        row_count = recent.rejected_count + recent.link_count
        subject = f"The run has rejected {recent.rejected_count:,} of its last {row_count:,} rows"
    else:
        return None
    return f"{subject}. The latest cause: {reasons[0][0]}."
