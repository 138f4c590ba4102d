"""Interfaces between processors, the runner, sources and sinks."""

lazy from streampred.protocols.alert_ledger import (
    AlertEvent,
    AlertLedger,
    AlertProgress,
    ExpiredNodes,
    PublishedIncident,
    StreamIncidents,
    has_any_node,
)
lazy from streampred.protocols.processor import (
    ClockWarning,
    KeyStateStore,
    Output,
    OutputPosition,
    Processor,
    ProcessorStats,
    PublishBatch,
    PublishedStarts,
    RejectedBatch,
    RetiredKey,
    ScoredWindow,
)
lazy from streampred.protocols.sink import OutputBatch, Sink
lazy from streampred.protocols.source import (
    POLL_TIMEOUT_S,
    AcknowledgingSource,
    GapError,
    ProducerTimeRange,
    Source,
    SourceSplit,
    SourceStatus,
    SplittableSource,
)
lazy from streampred.protocols.updates import (
    ClosedWindow,
    RunUpdate,
    StreamUpdate,
    UpdateSubscriber,
)
