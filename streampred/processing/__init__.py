"""Processors, which turn links into forecasts without any I/O."""

lazy from streampred.processing.key_queue import KeyedRuntimeConfig, KeyMetadata
lazy from streampred.processing.keyed_processor import KeyedProcessor
lazy from streampred.processing.keyed_state import (
    ExportedKey,
    KeyedState,
    create_keyed_runtime,
    get_counters,
    read_keys,
    write_keys,
)
lazy from streampred.processing.processor_factory import (
    ProcessorFactory,
    check_key_count,
    find_key_zones,
)
lazy from streampred.processing.settings import Settings
lazy from streampred.processing.stream_processor import PYTHON_SOURCE_ID, StreamProcessor
