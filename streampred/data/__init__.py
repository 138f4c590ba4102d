"""Value types: links, node ids, pairs, predictions, forecasts and scores."""

lazy from streampred.data.alerts import Alert, AlertKind, AlertStatus
lazy from streampred.data.base_forecast import convert_to_seconds
lazy from streampred.data.deduplication import Deduplicator
lazy from streampred.data.forecast import Forecast, select_forecast_rows
lazy from streampred.data.forecast_tables import (
    build_forecast_frame,
    build_period_columns,
    decode_community_ids,
    decode_pair_ids,
)
lazy from streampred.data.formatting import format_cell
lazy from streampred.data.horizon import Horizon, list_forecasts
lazy from streampred.data.id_spellings import (
    ADDRESS_PATTERN,
    INTERNET_ADDRESS_PATTERN,
    find_other_spellings,
    fold_id,
    normalize_address,
)
lazy from streampred.data.link_counts import (
    ALL_ONES,
    INVALID_COUNT_CAUSE,
    MAX_COUNT,
    encode_counts,
    find_invalid_counts,
    get_count,
)
lazy from streampred.data.links import Links
lazy from streampred.data.names import Names
lazy from streampred.data.node_counter import NodeCounter
lazy from streampred.data.node_groups import NO_GROUP, NodeGroups
lazy from streampred.data.node_ids import (
    ITEM_PREFIX,
    Labels,
    encode_ids,
    encode_items,
    encode_user_and_item,
    format_id,
    is_null,
)
lazy from streampred.data.pairs import (
    NO_COUNTS,
    NO_PAIRS,
    RANK_BITS,
    RANK_MASK,
    PairCounts,
    Pairs,
    find_indices,
    merge_distinct,
    orient_pair,
    orient_pairs,
    rank_endpoints,
    rank_nodes,
)
lazy from streampred.data.pandas_frames import PandasMixin
lazy from streampred.data.prediction import (
    ZERO_TOTAL,
    Communities,
    FeatureContribution,
    Prediction,
    Total,
)
lazy from streampred.data.recommendations import RecommendationRequest, Recommendations
lazy from streampred.data.scores import (
    CLASS_THRESHOLD,
    ErrorSums,
    Outcome,
    Score,
    ScoreAccumulator,
)
lazy from streampred.data.source_batch import (
    MAX_RECORD_BYTES,
    OVERSIZED_RECORD_REASON,
    RejectedRecord,
    SourceBatch,
)
lazy from streampred.data.state import PLAIN_TYPES, State, is_numeric_array, is_serializable
lazy from streampred.data.stream_keys import StreamKeys
