"""The sections of the configuration, and the options of each function and command.

Fields have the names of the public keywords and hold validated values in the form given: a
duration stays "1h". Importing this module must not import numpy, because `--help` depends on it.
"""

from copy import replace
from typing import Any

from msgspec import Struct

from streampred.config.command_options import (
    AnomaliesConfig,
    BacktestConfig,
    CommunitiesConfig,
    CompareConfig,
    ExperimentConfig,
    MetricsConfig,
    PredictConfig,
    RankingConfig,
    SimulateConfig,
)
from streampred.config.forecast_options import ModelConfig, RuntimeConfig, StreamConfig
from streampred.config.input_format import InputFormatConfig
from streampred.config.io_options import OutputConfig, SourceConfig
from streampred.config.option import HelpGroup, OptionSet, get_section_options
from streampred.config.serve_options import derive_serve_options


class RunConfig(Struct, frozen=True):
    """All options, by section. `load_config` creates it from keywords."""

    stream: StreamConfig = StreamConfig()
    model: ModelConfig = ModelConfig()
    runtime: RuntimeConfig = RuntimeConfig()
    input_format: InputFormatConfig = InputFormatConfig()
    source: SourceConfig = SourceConfig()
    output: OutputConfig = OutputConfig()
    backtest: BacktestConfig = BacktestConfig()
    compare: CompareConfig = CompareConfig()
    experiment: ExperimentConfig = ExperimentConfig()
    communities: CommunitiesConfig = CommunitiesConfig()
    metrics: MetricsConfig = MetricsConfig()
    predict: PredictConfig = PredictConfig()
    ranking: RankingConfig = RankingConfig()
    anomalies: AnomaliesConfig = AnomaliesConfig()
    simulate: SimulateConfig = SimulateConfig()


SECTION_OPTIONS = frozendict(
    (section, get_section_options(section, section_type))
    for section, section_type in RunConfig.__annotations__.items()
)
# Where sections share a name (`start`, `to`, `min_links`), this has the first section's option.
ALL_OPTIONS = frozendict(
    {
        name: option
        for options in reversed(SECTION_OPTIONS.values())
        for name, option in options.items()
    }
)


def _select_options(names: str) -> OptionSet:
    return frozendict((name, ALL_OPTIONS[name]) for name in names.split())


def _omit_options(options: OptionSet, names: str) -> OptionSet:
    return frozendict(item for item in options.items() if item[0] not in names.split())


def _override_option(name: str, **changes: Any) -> OptionSet:
    return frozendict({name: replace(ALL_OPTIONS[name], **changes)})


def get_default_overrides(options: OptionSet) -> dict[str, Any]:
    """Return the defaults in `options` that differ from those of their fields."""
    return {
        name: option.default
        for name, option in options.items()
        if option.default != SECTION_OPTIONS[option.section][name].default
    }


# The keywords of each Python class and function. A set maps each name to the option that it means
# there; sets combine with `|`.
INPUT_OPTIONS = SECTION_OPTIONS["input_format"]
_PROCESSOR_OPTIONS = (
    _omit_options(SECTION_OPTIONS["stream"], "rank")
    | SECTION_OPTIONS["model"]
    | _select_options("exclude calendar score_from freeze_at max_candidates lateness retain")
)
ENGINE_OPTIONS = _PROCESSOR_OPTIONS | _select_options("max_jump rank alert_rate accept_after")
KEYED_ENGINE_OPTIONS = ENGINE_OPTIONS | _select_options("timezones max_keys retire")
ENGINE_RUN_OPTIONS = (
    INPUT_OPTIONS
    | _omit_options(SECTION_OPTIONS["source"], "rejects")
    | _select_options("idle max_jump max_windows")
)
PREDICT_OPTIONS = _PROCESSOR_OPTIONS | INPUT_OPTIONS | _select_options("at max_windows")
PREDICT_KEYS_OPTIONS = PREDICT_OPTIONS | _select_options("timezones max_keys")
BACKTEST_OPTIONS = _PROCESSOR_OPTIONS | INPUT_OPTIONS | _select_options("details max_windows")
SWEEP_OPTIONS = _select_options(
    "windows models timezones max_keys workers scheduler"
) | _omit_options(BACKTEST_OPTIONS, "window model")
COMPARE_OPTIONS = _omit_options(BACKTEST_OPTIONS, "horizon details") | _omit_options(
    SECTION_OPTIONS["compare"], "predictions"
)
INSPECT_OPTIONS = _select_options("directed self_loops timezone") | INPUT_OPTIONS
RANKER_OPTIONS = _select_options("directed self_loops bipartite seed timezone")
ANOMALY_SCORER_OPTIONS = _select_options("window directed bipartite origin timezone max_pairs")
SCORE_ANOMALIES_OPTIONS = (
    ANOMALY_SCORER_OPTIONS
    | _override_option("self_loops", default="keep")
    | _select_options("max_keys")
    | INPUT_OPTIONS
)
EXPORT_FEATURES_OPTIONS = (
    _omit_options(SECTION_OPTIONS["stream"], "rank")
    | _select_options("groups exclude calendar max_candidates max_windows max_keys")
    | INPUT_OPTIONS
)
MEASURE_OPTIONS = (
    SECTION_OPTIONS["metrics"] | _select_options("metrics max_candidates") | INSPECT_OPTIONS
)
EXPERIMENT_OPTIONS = (
    _select_options("window model metrics class_threshold total detector groups seed")
    | SECTION_OPTIONS["experiment"]
    | _select_options("max_candidates")
    | INSPECT_OPTIONS
)
STUDY_COMMUNITIES_OPTIONS = (
    _override_option("window", required=False, help="The length of a snapshot: 1h, 1d, 1w.")
    | _omit_options(SECTION_OPTIONS["communities"], "to")
    | _select_options("detector groups forecaster features classifier expire")
    | _select_options("seed origin max_candidates max_windows")
    | INSPECT_OPTIONS
)

_SINK_OPTIONS = _select_options("to json pack") | _override_option(
    "client_properties", group=HelpGroup.OUTPUT
)
_FORECAST_OUTPUT_OPTIONS = _SINK_OPTIONS | _select_options(
    "top min_links all_pairs communities between rejects"
)
_REPORT_OPTIONS = _select_options("json report rejects")
_RANKING_COMMAND_OPTIONS = _omit_options(INSPECT_OPTIONS, "key") | _select_options(
    "seed freeze_at to json rejects"
)
_PYTHON_ONLY = "classifier details lateness retain"

COMMAND_OPTIONS: frozendict[str, OptionSet] = frozendict(
    demo=_select_options("json serve token"),
    inspect=INSPECT_OPTIONS | _select_options("json rejects"),
    predict=_omit_options(PREDICT_KEYS_OPTIONS, _PYTHON_ONLY)
    | _FORECAST_OUTPUT_OPTIONS
    | _select_options("aggregate level samples"),
    run=_omit_options(KEYED_ENGINE_OPTIONS, "classifier")
    | _FORECAST_OUTPUT_OPTIONS
    | ENGINE_RUN_OPTIONS
    | _select_options("alerts serve token state workers scheduler"),
    backtest=_omit_options(SWEEP_OPTIONS, _PYTHON_ONLY)
    | _select_options("each per_window")
    | _REPORT_OPTIONS,
    compare=_omit_options(COMPARE_OPTIONS, f"model key {_PYTHON_ONLY}")
    | _select_options("models predictions")
    | _REPORT_OPTIONS,
    experiment=EXPERIMENT_OPTIONS | _REPORT_OPTIONS,
    communities=_omit_options(STUDY_COMMUNITIES_OPTIONS, _PYTHON_ONLY)
    | SECTION_OPTIONS["communities"]
    | _REPORT_OPTIONS,
    metrics=MEASURE_OPTIONS | _select_options("to json rejects"),
    recommend=_select_options("node direction new_only exclude_nodes")
    | _override_option("top", default=10, help="The number of recommendations for each node.")
    | _RANKING_COMMAND_OPTIONS,
    rank=_select_options("queries protocol") | _RANKING_COMMAND_OPTIONS,
    anomalies=SCORE_ANOMALIES_OPTIONS | _SINK_OPTIONS | _select_options("rejects"),
    features=EXPORT_FEATURES_OPTIONS | _select_options("to json rejects"),
    replay=_override_option("speed", default="1")
    | _SINK_OPTIONS
    | _select_options("directed self_loops timezone rejects")
    | INPUT_OPTIONS,
    simulate=SECTION_OPTIONS["simulate"]
    | _override_option("seed", group=HelpGroup.SIMULATION)
    | _override_option("speed", default="max")
    | _SINK_OPTIONS,
    forget=_override_option("state", required=True, help="The state directory of a stopped run.")
    | _override_option("key", help="In a keyed run: erase from this key only.")
    | _override_option(
        "model", default=None, help="The state's package.module:Class, if its hooks must run."
    ),
    compile=frozendict(),
)
COMMAND_OPTIONS |= {"serve": derive_serve_options(COMMAND_OPTIONS["run"])}
