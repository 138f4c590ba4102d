"""The options of a run: their types, defaults and validation."""

lazy from streampred.config.common import MODEL_CHOICE
lazy from streampred.config.forecast_options import (
    DEFAULT_ALERT_RATE,
    ModelConfig,
    RuntimeConfig,
)
lazy from streampred.config.input_format import RECORD_KEY, InputFormatConfig
lazy from streampred.config.io_options import DEFAULT_PORT, OutputConfig, SourceConfig
lazy from streampred.config.loader import load_config
lazy from streampred.config.option import HelpGroup, Option, OptionSet
lazy from streampred.config.schema import (
    ANOMALY_SCORER_OPTIONS,
    BACKTEST_OPTIONS,
    COMMAND_OPTIONS,
    COMPARE_OPTIONS,
    ENGINE_OPTIONS,
    ENGINE_RUN_OPTIONS,
    EXPERIMENT_OPTIONS,
    EXPORT_FEATURES_OPTIONS,
    INSPECT_OPTIONS,
    KEYED_ENGINE_OPTIONS,
    MEASURE_OPTIONS,
    PREDICT_KEYS_OPTIONS,
    PREDICT_OPTIONS,
    RANKER_OPTIONS,
    SCORE_ANOMALIES_OPTIONS,
    STUDY_COMMUNITIES_OPTIONS,
    SWEEP_OPTIONS,
    RunConfig,
    get_default_overrides,
)
lazy from streampred.config.value_types import parse_interval_us
