"""The ids, display labels and groups of the pair features, in column order.

Weight files store the ids, so an id must change whenever the definition of its feature does. Labels
and groups appear in explanations and reports. A number in an id is a time constant in windows.
"""

from typing import NamedTuple

from streampred.features.records import RATE_COUNT, TIME_CONSTANTS


class FeatureSchema(NamedTuple):
    ids: tuple[str, ...]
    labels: tuple[str, ...]
    groups: tuple[str, ...]


METRICS = ("pae", "cn", "ra", "wsi")

_NODE_FEATURES = (
    ("rate_0.0625", "links just now", "presence"),
    ("rate_1", "links in the last window", "presence"),
    ("rate_4", "links in the last few windows", "presence"),
    ("rate_16", "links of late", "presence"),
    ("rate_64", "usual links", "presence"),
    ("idle_time", "silence", "presence"),
    ("active_share_8", "share of active windows", "presence"),
    ("partner_rate_2", "recent partners", "presence"),
    ("partners_per_active_window", "usual partners", "presence"),
    ("new_partner_share", "share of new partners", "presence"),
)
_NODE_ORDER = (("low_rate_node", "quieter"), ("high_rate_node", "busier"))


def _expand_node_features(*features: tuple[str, str, str]) -> list[tuple[str, str, str]]:
    return [
        (f"{id_prefix}.{feature_id}", f"{label_prefix} node's {label}", group)
        for id_prefix, label_prefix in _NODE_ORDER
        for feature_id, label, group in features
    ]


# The features that depend on both the pair and the predicted period.
_PERIOD_FEATURES = (
    ("pair.baseline", "likely links when active", "size"),
    *(
        (f"pair.allocation_{tau}", f"part of the total, by {tau} windows", "rates")
        for tau in (1, 4, 64)
    ),
    ("pair.daily_activity", "activity at this time of day", "rhythm"),
    ("pair.previous_day_activity", "activity at this time yesterday", "rhythm"),
    ("pair.weekly_activity", "activity at this time of week", "rhythm"),
    ("pair.punctuality", "punctuality on the last days", "rhythm"),
    ("pair.phase_allocation", "links at this hour or weekday", "rhythm"),
    ("partners.phase_ratio", "nodes' links at this hour or weekday", "circle"),
    *_expand_node_features(
        ("daily_activity", "presence at this time of day", "rhythm"),
        ("weekly_activity", "presence at this time of week", "rhythm"),
    ),
    ("profile.forecast", "corrected links at this time on such days", "profile"),
    ("profile.mean_ratio", "usual links at this time on such days", "profile"),
    ("profile.adjacent_ratio", "usual links just before and after this time", "profile"),
    ("profile.latest_ratio", "links at this time on the last such day", "profile"),
    ("profile.weekly_ratio", "usual links at this time of week", "profile"),
    ("profile.active_share", "share of such days with a link at this time", "profile"),
    ("profile.node_ratio", "nodes' links at this time on such days", "profile"),
)
# The features of a pair that are the same for every predicted period.
_SHARED_FEATURES = (
    ("pair.active_count_64", "typical links when active", "size"),
    ("pair.active_count_8", "recent links when active", "size"),
    ("pair.peak_count", "most links in a window", "size"),
    ("pair.previous_count", "links in the window before last", "size"),
    *(
        (f"pair.rate_{tau:g}", f"rate over {tau:.{2 if tau < 1 else 6}g} windows", "rates")
        for tau in TIME_CONSTANTS[:RATE_COUNT]
    ),
    *(
        (f"pair.active_share_{tau:g}", f"active share of {tau:g} windows", "recency")
        for tau in TIME_CONSTANTS[RATE_COUNT:]
    ),
    ("pair.idle_time", "time since the last link", "recency"),
    ("pair.age", "time since the first link", "recency"),
    ("pair.latest_gap", "latest gap between links", "recency"),
    ("pair.has_history", "having met", "recency"),
    ("pair.daily_activity_lagged", "activity a window earlier in the day", "rhythm"),
    ("pair.weekly_activity_lagged", "activity a window earlier in the week", "rhythm"),
    ("metric.pae", "links in the last window", "size"),
    ("metric.cn", "common neighbours", "neighbourhood"),
    ("metric.ra", "resource allocation index", "neighbourhood"),
    ("metric.wsi", "weighted Sorensen index", "neighbourhood"),
    ("reverse.rate_ratio_0.0625", "reverse links just now", "reverse"),
    ("reverse.rate_ratio_1", "reverse links in the last window", "reverse"),
    ("reverse.rate_ratio_64", "usual reverse links", "reverse"),
    ("coactivity.share", "activity while both nodes were active", "presence"),
    ("coactivity.recent_share", "recent activity while both nodes were active", "presence"),
    ("coactivity.max_lag", "time that one node was seen without the other", "presence"),
    ("coactivity.min_lag", "time that each node was seen without the other", "presence"),
    ("partners.activity_0.0625", "usual partners' activity just now", "circle"),
    ("partners.activity_1", "usual partners' activity in the last window", "circle"),
    ("partners.activity_share", "share among the nodes' active partners", "circle"),
    *_expand_node_features(*_NODE_FEATURES),
    ("residual.pair_0", "last window's links against the usual", "profile"),
    ("residual.pair_0.9", "recent links against the usual", "profile"),
    ("residual.nodes_0.6", "nodes' last links against the usual", "profile"),
    ("residual.nodes_0.9", "nodes' recent links against the usual", "profile"),
    ("group.is_same", "being in one group", "groups"),
    ("group.density", "usual activity between the two groups", "groups"),
    ("group.trend", "recent activity between the two groups", "groups"),
    ("group.known_share", "share of the groups' pairs that have met", "groups"),
)
# The features of the stream in a predicted period, which are the same for every pair.
_STREAM_FEATURES = (
    ("stream.total_to_observed", "coming total against the last", "stream"),
    ("stream.total_to_mean", "coming total against the usual", "stream"),
    ("stream.empty_probability", "chance of an empty window", "stream"),
    ("stream.trend", "stream's trend", "stream"),
    ("stream.age", "stream's age", "stream"),
    ("stream.repeat_pair_share", "stream's share of repeated pairs", "stream"),
    ("stream.new_pair_share", "stream's share of new pairs", "stream"),
    ("stream.links_per_pair", "stream's links per pair", "stream"),
    ("stream.daily_bucket_count", "days on record", "rhythm"),
    ("stream.weekly_bucket_count", "weeks on record", "rhythm"),
    ("stream.lead", "lead", "stream"),
    ("stream.profile_day_count", "such days on record", "profile"),
    ("stream.total_to_profile", "coming total against that of such days", "profile"),
    ("stream.profile_error", "error of the stream's profiles", "profile"),
)
_BLOCKS = _PERIOD_FEATURES, _SHARED_FEATURES, _STREAM_FEATURES
PAIR_SCHEMA = FeatureSchema(*zip(*[*block for block in _BLOCKS], strict=True))
PERIOD_WIDTH, SHARED_WIDTH, STREAM_WIDTH = map(len, _BLOCKS)
NODE_FEATURE_COUNT = len(_NODE_FEATURES)


def find_column(feature_id: str) -> int:
    """Return a feature's column within its block."""
    return next(i for block in _BLOCKS for i, row in enumerate(block) if row[0] == feature_id)


# The first column of each run of related features.
ALLOCATIONS = find_column("pair.allocation_1")
SEASONALITY = find_column("pair.daily_activity")
PUNCTUALITY = find_column("pair.punctuality")
PHASES = find_column("pair.phase_allocation")
NODE_SEASONALITY = find_column("low_rate_node.daily_activity")
PROFILE = find_column("profile.forecast")
RATES = find_column("pair.rate_0.015625")
RECENCY = find_column("pair.idle_time")
LAGGED_SEASONALITY = find_column("pair.daily_activity_lagged")
WINDOW_METRICS = find_column("metric.pae")
REVERSE = find_column("reverse.rate_ratio_0.0625")
COACTIVITY = find_column("coactivity.share")
PARTNERS = find_column("partners.activity_0.0625")
NODES = find_column("low_rate_node.rate_0.0625")
RESIDUALS = find_column("residual.pair_0")
GROUPS = find_column("group.is_same")
