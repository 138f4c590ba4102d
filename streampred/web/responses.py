"""Response schemas. Their class and field names are public, through /openapi.json."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

Time = Annotated[
    int | float | str, Field(description="A number or an ISO 8601 time, as in the input")
]
Seconds = Annotated[float, Field(description="The same time in Unix or elapsed seconds")]
Column = list[float | None]
Definitions = Annotated[list[tuple[str, str]], Field(description="Terms with their meanings")]
IdleSeconds = Annotated[float | None, Field(description="The time since a link last arrived")]


class Period(BaseModel):
    key: str | None
    start: Time
    end: Time
    start_seconds: Seconds
    end_seconds: Seconds
    directed: bool
    bipartite: bool = Field(description="Whether each u is a user, and each v an item")
    total: float = Field(description="The forecast total number of links in the period")
    low: float | None = Field(description="The lower bound of an 80% interval for the total")
    high: float | None


class Row(BaseModel):
    u: str
    v: str
    links: float
    probability: float | None = Field(None, description="The probability of at least one link")
    expected: float | None = Field(None, description="The mean number of links")


class Page(Period):
    pairs: int = Field(description="The number of pairs on all pages")
    next_offset: int | None
    rows: list[Row]


class Pair(Row, Period):
    listed: bool


class Reason(BaseModel):
    feature: str
    factor: float = Field(description="The feature's multiplicative effect on the forecast")
    value: float
    usual: float


class PairHistory(BaseModel):
    start: list[Time]
    start_seconds: list[Seconds]
    end_seconds: list[Seconds]
    predicted: Column
    appeared: Column


class Explanation(Pair):
    reasons: list[Reason]
    definitions: Definitions
    history: PairHistory


class Nodes(Period):
    nodes: list[str]


class Matches(Nodes):
    unlisted: list[str] = Field(
        description="Those of nodes that the current forecast does not list"
    )


class Matrix(Nodes):
    columns: list[str] = Field(description="Equal to nodes, or the items if bipartite")
    links: list[list[float]] = Field(description="Expected links, indexed by node and column")


class Windows(BaseModel):
    start: list[Time]
    end: list[Time]
    start_seconds: list[Seconds]
    end_seconds: list[Seconds]


class Horizon(Windows):
    key: str | None
    issued_at: Time
    issued_at_seconds: Seconds
    total: list[float] = Field(description="The forecast total number of links in each window")
    low: Column = Field(description="The lower bound of an 80% interval for each total")
    high: Column
    expected: list[float] = Field(description="The mean number of links in each window")


class GroupCell(BaseModel):
    u: str | None = Field(description="A group, or null for the nodes in no group")
    v: str | None
    expected: float
    lower: int | None
    upper: int | None


class GroupMatrix(Period):
    kind: Literal["groups", "communities"]
    level: float
    groups: list[str | None]
    omitted: int = Field(description="The number of less active groups that were left out")
    rows: list[GroupCell]


class NetworkNode(BaseModel):
    id: str
    group: str | None
    item: bool = Field(description="Whether the node is an item of a bipartite stream")
    links: float = Field(description="The expected links of all its listed pairs")


class NetworkEdge(Row):
    source: int = Field(description="The index of u in nodes")
    target: int = Field(description="The index of v in nodes")
    new: bool = Field(description="Whether the pair had no link in the observation period")


class Network(Period):
    pairs: int = Field(description="The number of pairs in the whole forecast")
    grouping: Literal["groups", "communities", "clusters"]
    groups: list[str]
    nodes: list[NetworkNode]
    edges: list[NetworkEdge]


class Incident(BaseModel):
    id: str
    kind: Literal["new", "burst", "missing"]
    status: Literal["open", "resolved"]
    time: Time
    time_seconds: Seconds
    u: str | None = Field(description="The node or the pair's source; null for the whole stream")
    v: str | None = Field(description="The pair's target; null for a node or the whole stream")
    observed: int = Field(description="The number of links or partners when the incident opened")
    expected: float = Field(description="The forecast of that number")
    reason: str
    resolved_time: Time | None = None
    resolved_time_seconds: Seconds | None = None
    resolved_observed: int | None = None
    resolved_expected: float | None = None
    resolution: str | None = Field(None, description="The reason of the resolving alert")


class Alerts(BaseModel):
    key: str | None
    open: int = Field(description="The number of open incidents")
    total: int = Field(description="The number of matching incidents, regardless of limit")
    alerts: list[Incident]


class SuspectClock(BaseModel):
    node: str
    offset_seconds: float = Field(description="The median offset of its links; positive if ahead")
    links: int = Field(description="The number of its links among the recent skewed ones")


class Clocks(BaseModel):
    key: str | None
    skewed: int = Field(description="Links whose time disagreed with the others")
    offset_seconds: float = Field(description="The median offset of the recent skewed links")
    nodes: list[SuspectClock]


class Scores(Windows):
    tp: Column
    predicted: Column
    appeared: Column
    persistence_tp: Column
    persistence_predicted: Column
    total: Column
    low: Column
    high: Column
    excluded: list[tuple[Time, Time, str]] | None = Field(
        None, description="Periods that were not scored"
    )
    step: float | None = Field(None, description="The seconds between two forecasts")
    summary: str | None = Field(None, description="A comparison with persistence, in words")


class Recommendation(BaseModel):
    node: str
    probability: float


class Recommendations(BaseModel):
    key: str | None
    node: str
    fallback: bool = Field(description="Whether the node is unseen, so that popularity decided")
    recommendations: list[Recommendation]


class Weights(BaseModel):
    time: list[Time]
    time_seconds: list[Seconds]
    weights: dict[str, list[float]]
    definitions: Definitions


class TimeDisplay(BaseModel):
    zone: str
    relative: bool = Field(description="Whether times are elapsed seconds rather than dates")


class Stream(BaseModel):
    key: str | None
    model: str
    window: str
    links: int
    links_per_second: float
    idle_seconds: IdleSeconds
    late: int
    skewed: int = Field(description="Links whose time disagreed with the others")
    skew_seconds: float = Field(description="The offset of recent skewed links; positive if ahead")
    skewed_nodes: list[str | int] = Field(description="The nodes that account for those links")
    self_loops: int
    waiting: int = Field(description="Links buffered ahead of the watermark")
    held: int = Field(description="Links whose times are unconfirmed, which are not in links")
    restored: bool = Field(description="Whether all its links arrived before the last restart")
    view_id: int | None = Field(None, description="With pin=true, the id of the pinned view")
    latest: Time | None = Field(description="The latest link's time")
    lag_seconds: float | None = Field(description="Current time minus latest, if it is a date")
    due: Time | None = Field(description="The time at which the next window closes")
    start: Time | None = Field(description="The start of the current forecast's period")
    start_seconds: Seconds | None
    end: Time | None
    expired: bool = Field(description="Whether that period has ended without a newer forecast")
    times: TimeDisplay
    alerts: int = Field(description="The number of open incidents")
    windows: int = Field(description="The number of scored windows")
    f_score: float
    precision: float
    recall: float


class RejectedRow(BaseModel):
    index: int = Field(description="The row's index in the request, from 0")
    reason: str


class Receipt(BaseModel):
    accepted: int = Field(description="The number of rows that became links")
    ignored: int = Field(description="Self-loops, and rows with count 0 or that --where excluded")
    rejected: list[RejectedRow]


class Capabilities(BaseModel):
    horizon: bool
    groups: bool
    ranker: bool
    alerts: bool


class Notice(BaseModel):
    kind: Literal["rejecting", "filtered", "stalled", "expired"]
    message: str


class RejectReason(BaseModel):
    reason: str
    count: int = Field(description="The number of rows since the process started")


class Status(BaseModel):
    """The counts and the rate are the whole run's. Those of one key are in `stream`."""

    run_id: str = Field(description="Changes when the process restarts")
    source: str
    state: Literal["starting", "reading", "unreachable", "ended"]
    links: int = Field(description="The links of all current keys")
    held: int = Field(description="Their links whose times are unconfirmed, which are not in links")
    links_per_second: float
    idle_seconds: IdleSeconds
    rejected: int
    reject_reasons: list[RejectReason] = Field(description="The latest reasons, newest first")
    filtered: int = Field(description="Rows that --where excluded")
    alerts: int = Field(description="The incidents that were published as open")
    alerts_version: int = Field(description="Changes when an incident opens or is resolved")
    backlog: int | None = Field(description="Unread records in the source topic")
    silent_seconds: float = Field(description="The time since the run's last update")
    blocked_sink: str | None = Field(description="The sink whose write is overdue, if any")
    sink_blocked_seconds: float = Field(description="The duration of that write so far, or 0")
    keys: int
    keys_version: int = Field(description="Changes when a key is added or retired")
    capabilities: Capabilities
    notices: list[Notice] = Field(description="Why the run is not live, most important first")
    stream: Stream | None
