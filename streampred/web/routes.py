"""The data routes. Each route's `name` determines its public OpenAPI operation id."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import Field

from streampred.data import RecommendationRequest, Score
from streampred.data.cells import is_complete
from streampred.errors import InputError
from streampred.processing.score_history import SCORE_COLUMNS, create_score_table
from streampred.reports import glossary, series
from streampred.reports.summary import describe_skill
from streampred.times import SECOND_US, TimeStyle
from streampred.web import responses
from streampred.web.group_matrix import select_busiest_groups
from streampred.web.incidents import list_incidents
from streampred.web.json_values import JsonObject, convert_time_columns
from streampred.web.network import build_network
from streampred.web.prometheus import RunCollector
from streampred.web.queries import ForecastIndex
from streampred.web.status import describe_run
from streampred.web.view_store import StreamView, ViewStore

_EVENT_POLL_INTERVAL_S = 0.1

StreamKey = Annotated[str | None, Query(description="The stream key, in a keyed run")]
NodeId = Annotated[str, Query(min_length=1, description="A node id")]
ViewId = Annotated[
    int | None, Query(description="A view that /api/status has pinned; by default the latest one")
]
RowLimit = Annotated[int, Query(ge=1, le=10_000)]

router = APIRouter()


def check_parameter_names(request: Request) -> None:
    """An ignored misspelt parameter would silently change the meaning of the request."""
    valid_names = request.app.state.parameter_names[request.scope["route"].path]
    if unknown_names := sorted(request.query_params.keys() - valid_names):
        choices = ", ".join(sorted(valid_names)) or "none"
        raise HTTPException(
            422, f"unknown parameter {unknown_names[0]!r}: this route accepts {choices}"
        )


async def _get_store(request: Request) -> ViewStore:
    check_parameter_names(request)
    store: ViewStore = request.app.state.store
    return store


Store = Annotated[ViewStore, Depends(_get_store)]


def _explain_missing_key(store: ViewStore, key: str) -> str:
    if None in store.views:
        return f"there is no key {key!r}, because this run has no --key"
    if key in store.retired_keys:
        return f"the key {key!r} was retired, because it had no links for the time of --retire"
    return f"there is no key {key!r}: see /api/keys"


async def _get_view(
    store: Store, key: StreamKey = None, view_id: ViewId = None
) -> StreamView | None:
    views = store.views
    if key is not None and key not in views:
        raise HTTPException(404, _explain_missing_key(store, key))
    if views and key not in views:
        raise HTTPException(422, "parameter 'key' is required in a keyed run: see /api/keys")
    pinned_view = None if view_id is None else store.pinned_views.find_view(key, view_id)
    return pinned_view or views.get(key)


OptionalView = Annotated[StreamView | None, Depends(_get_view)]


def _require_view(view: StreamView | None) -> StreamView:
    if view is None:
        raise HTTPException(503, "the run has no links yet", {"Retry-After": "1"})
    return view


def _require_index(view: StreamView | None) -> ForecastIndex:
    if view is None or view.forecast_index is None:
        raise HTTPException(503, "there is no forecast yet", {"Retry-After": "1"})
    return view.forecast_index


def _query_pair(view: StreamView | None, u: str, v: str) -> JsonObject:
    forecast = view.forecast_index.forecast if view and view.forecast_index else None
    if u == v and (forecast is None or not (forecast.names.bipartite or forecast.keeps_self_loops)):
        raise HTTPException(422, "u and v must be two different nodes")
    index = _require_index(view)
    return index.period | index.get_pair(u, v)


@router.get("/api/forecast", name="forecast", response_model=responses.Page)
def get_forecast(
    view: OptionalView,
    node: Annotated[str | None, Query(min_length=1, description="Only this node's pairs")] = None,
    limit: RowLimit = 100,
    offset: Annotated[int, Query(ge=0, le=2**40)] = 0,
    start: Annotated[
        str | None,
        Query(description="The first page's start; returns 409 if that forecast was replaced"),
    ] = None,
) -> JsonObject:
    """Return the pairs of the current forecast, by descending links."""
    index = _require_index(view)
    current_start = str(index.period["start"])
    # An unescaped "+" in a UTC offset is decoded as a space.
    if start is not None and start.replace(" ", "+") != current_start:
        raise HTTPException(
            409, f"the current forecast starts at {current_start}: restart from offset 0"
        )
    return index.period | index.get_page(node, offset, limit)


@router.get("/api/pair", name="pair", response_model=responses.Pair)
async def get_pair(view: OptionalView, u: NodeId, v: NodeId) -> JsonObject:
    """Return the current forecast for one pair, listed or unlisted."""
    return _query_pair(view, u, v)


@router.get("/api/explain", name="explain", response_model=responses.Explanation)
def explain_pair(view: OptionalView, u: NodeId, v: NodeId) -> JsonObject:
    """Return one pair's forecast, its largest feature contributions and its recent windows."""
    pair, index, view = _query_pair(view, u, v), _require_index(view), _require_view(view)
    reasons = index.explain_pair(u, v)
    features = [reason["feature"] for reason in reasons]
    return pair | {
        "reasons": reasons,
        "definitions": glossary.define_features(view.status.model, features),
        "history": index.get_pair_history(u, v, view.closed_windows),
    }


@router.get(
    "/api/recommendations", name="recommendations", response_model=responses.Recommendations
)
async def get_recommendations(
    store: Store,
    view: OptionalView,
    node: NodeId,
    k: RowLimit = 10,
    direction: Annotated[
        Literal["out", "in"], Query(description="Its targets, or its sources")
    ] = "out",
    new_only: Annotated[bool, Query(description="Omit the nodes that it has linked with")] = False,
    exclude: Annotated[
        list[Annotated[str, Field(min_length=1)]] | None,
        Query(description="A node to omit; repeatable"),
    ] = None,
) -> JsonObject:
    """Return the likeliest partners in the node's next link. The run needs --rank."""
    if view is None or store.run_client is None:
        raise HTTPException(503, "the run has not started yet", {"Retry-After": "1"})
    if not view.status.has_ranker:
        raise HTTPException(404, "this run has no ranker: start it with --rank")
    request = RecommendationRequest(node, k, direction, new_only, exclude or (), view.stream_key)
    if isinstance(result := await store.run_client.recommend(request), str):
        raise HTTPException(503, result, {"Retry-After": "1"})
    return {
        "key": view.stream_key,
        "node": node,
        "fallback": result.is_fallback,
        "recommendations": [{"node": str(other), "probability": value} for other, value in result],
    }


@router.get("/api/nodes", name="nodes", response_model=responses.Matches)
def search_nodes(
    view: OptionalView,
    search: Annotated[str, Query(description="A part of the id, in any case and accents")] = "",
    limit: RowLimit = 20,
) -> JsonObject:
    """Return the current forecast's nodes by descending expected links, then other known nodes."""
    index = _require_index(view)
    return index.period | index.search_nodes(search, limit, _require_view(view).nodes)


@router.get("/api/matrix", name="matrix", response_model=responses.Matrix)
def get_matrix(view: OptionalView, size: Annotated[int, Query(ge=2, le=200)] = 30) -> JsonObject:
    """Return the expected links among the nodes of the top pairs."""
    index = _require_index(view)
    return index.period | index.compute_matrix(size)


@router.get("/api/horizon", name="horizon", response_model=responses.Horizon)
async def get_horizon(view: OptionalView) -> JsonObject:
    """Return the forecast total of each coming window. Without --horizon there is one window."""
    index = _require_index(view)
    return {"key": index.period["key"]} | index.get_horizon()


@router.get("/api/groups", name="groups", response_model=responses.GroupMatrix)
def get_groups(
    view: OptionalView,
    level: Annotated[float, Query(gt=0, lt=1, description="The intervals' probability")] = 0.8,
    size: Annotated[int, Query(ge=1, le=200, description="The most groups to return")] = 50,
) -> JsonObject:
    """Return the expected links between groups. The run needs --groups or the community model."""
    if view and not view.status.has_groups:
        raise HTTPException(404, "this run has no groups: start it with --groups FILE")
    index = _require_index(view)
    try:
        cells = index.get_group_cells(level)
    except InputError as error:
        raise HTTPException(404, str(error)) from None
    kind = "groups" if is_complete(index.forecast.prediction) else "communities"
    return index.period | {"kind": kind, "level": level} | select_busiest_groups(cells, size)


@router.get("/api/network", name="network", response_model=responses.Network)
def get_network(
    view: OptionalView,
    limit: Annotated[int, Query(ge=1, le=500, description="The number of top pairs")] = 150,
    new: Annotated[int, Query(ge=0, le=100, description="The number of top new pairs")] = 15,
) -> JsonObject:
    """Return the top pairs and the top new pairs as a graph, with a group for each node."""
    index = _require_index(view)
    return index.period | build_network(index, limit, new)


@router.get("/api/alerts", name="alerts", response_model=responses.Alerts)
def list_alerts(
    store: Store,
    view: OptionalView,
    status: Literal["open", "resolved"] | None = None,
    limit: RowLimit = 100,
) -> JsonObject:
    """Return the open incidents, then the recently resolved ones. The run needs --alerts."""
    view = _require_view(view)
    if not view.status.has_detector:
        raise HTTPException(404, "this run raises no alerts: start it with --alerts SINK")
    incidents = store.incidents.get(view.stream_key, ())
    return {"key": view.stream_key} | list_incidents(incidents, view.status, status, limit)


@router.get("/api/clocks", name="clocks", response_model=responses.Clocks)
async def list_clocks(view: OptionalView) -> JsonObject:
    """Return the nodes whose links have lately had times that disagree with the others."""
    view = _require_view(view)
    status = view.status
    nodes = zip(status.skewed_nodes, status.skewed_node_stats, strict=True)
    return {
        "key": view.stream_key,
        "skewed": status.skewed_link_count,
        "offset_seconds": status.skew_us / SECOND_US,
        "nodes": [
            {"node": str(node), "offset_seconds": offset_us / SECOND_US, "links": link_count}
            for node, (offset_us, link_count) in nodes
        ],
    }


@router.get(
    "/api/scores", name="scores", response_model=responses.Scores, response_model_exclude_unset=True
)
def get_scores(
    view: OptionalView,
    limit: RowLimit = 500,
    annotate: Annotated[bool, Query(description="Add step, excluded and summary")] = False,
) -> JsonObject:
    """Return the latest scored windows as columns, oldest first.

    The F-score is 2 tp / (predicted + appeared).
    """
    table = view.scores[-limit:] if view else create_score_table([])
    style = view.status.style if view else TimeStyle()
    columns = series.create_score_series(table, style) | convert_time_columns(
        start=table[:, 0].tolist(), end=table[:, 1].tolist()
    )
    if not annotate:
        return columns
    sums = dict(zip(SCORE_COLUMNS, table.sum(axis=0).tolist(), strict=True))
    score, persistence = (
        Score(sums[f"{prefix}tp"], sums[f"{prefix}predicted"], sums["appeared"])
        for prefix in ("", "persistence_")
    )
    return columns | {
        "step": view and view.status.step_us / SECOND_US,
        "excluded": series.create_excluded_periods(view.status.excluded_us if view else (), style),
        "summary": describe_skill(
            view.status.model if view else "", score, persistence, len(table)
        ),
    }


@router.get("/api/weights", name="weights", response_model=responses.Weights)
def get_weights(view: OptionalView) -> JsonObject:
    """Return the model's weights over time."""
    if view is None:
        return {"time": [], "time_seconds": [], "weights": {}, "definitions": []}
    columns = series.create_weight_series(view.weights, view.status.style)
    return {
        **columns,
        **convert_time_columns(time=(time_us for time_us, _ in view.weights)),
        "definitions": glossary.define_weights(view.status.model, columns["weights"]),
    }


@router.get("/api/keys", name="keys")
def list_keys(store: Store) -> list[str]:
    """Return the stream keys of a keyed run."""
    return sorted(key for key in store.views if key is not None)


@router.get("/api/status", name="status", response_model=responses.Status)
async def get_status(
    store: Store,
    key: StreamKey = None,
    pin: Annotated[bool, Query(description="Keep this view for 5 s, for use as view_id")] = False,
) -> JsonObject:
    """Return the source's status, and one stream's counters and pooled scores."""
    view = store.views.get(None) if key is None else await _get_view(store, key)
    status = describe_run(store, view)
    if pin and view:
        store.pinned_views.pin_view(view.stream_key, view.view_id, view)
        status["stream"]["view_id"] = view.view_id
    return status


@router.get("/api/events", name="events", response_class=EventSourceResponse)
async def stream_events(store: Store, key: StreamKey = None) -> AsyncIterator[ServerSentEvent]:
    """Stream a summary of the current forecast and of each new one, as server-sent events.

    An unknown key is not an error: its events start with its first forecast.
    """
    last_id = store.events[-1][0] if store.events else 0
    for event in _summarize_forecasts(store, key):
        yield ServerSentEvent(data=event, event="forecast", id=str(last_id))
    while True:
        events = store.events
        for event_id, event in events[max(last_id + 1 - events[0][0], 0) :] if events else ():
            last_id = event_id
            if key in (None, event["key"]):
                yield ServerSentEvent(data=event, event="forecast", id=str(event_id))
        await asyncio.sleep(_EVENT_POLL_INTERVAL_S)


def _summarize_forecasts(store: ViewStore, key: str | None) -> list[JsonObject]:
    """Return an event for the current forecast of `key`, or of every stream."""
    return [
        {name: index.period[name] for name in ("key", "start", "end")}
        | {"pairs": len(index.forecast), "total": index.period["total"]}
        for view in store.views.values()
        if (index := view.forecast_index) and key in (None, view.stream_key)
    ]


@router.get("/metrics", name="metrics", response_class=Response)
def get_metrics(store: Store) -> Response:
    """Return the run's metrics in the Prometheus text format."""
    return Response(generate_latest(RunCollector(store)), media_type=CONTENT_TYPE_LATEST)
