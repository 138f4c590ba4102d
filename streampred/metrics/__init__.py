"""The metrics of the reference papers, computed from the sliding window on demand."""

lazy from streampred.metrics.observation import Observation, Observer, log_hub_warning
lazy from streampred.metrics.paths import MAX_CANDIDATES
lazy from streampred.metrics.registry import (
    NEIGHBOURHOOD_METRICS,
    PAPER_METRICS,
    MetricSet,
    MetricsOption,
    MetricTable,
)
