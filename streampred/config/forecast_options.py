"""The options that determine forecasts: the schedule, the model and the limits of a run."""

import os
from collections.abc import Iterable, Mapping
from datetime import tzinfo
from typing import Annotated, Any

from msgspec import Struct

from streampred.config import value_types as types
from streampred.config.common import (
    BOOLEAN,
    DETECTOR_CHOICE,
    DURATION,
    DURATION_OR_ZERO,
    FEATURES_CHOICE,
    FORECASTER_CHOICE,
    METRIC_CHOICE,
    MODEL_CHOICE,
    MODEL_HELP,
    PATH,
    REQUIRED,
    TEXT,
    TIMESTAMP,
    TOTAL_CHOICE,
    WINDOW_HELP,
)
from streampred.config.input_format import Timestamp
from streampred.config.option import HelpGroup, Option
from streampred.times import Duration, parse_duration_us

DEFAULT_ALERT_RATE = "10/d"


class StreamConfig(Struct, frozen=True, kw_only=True):
    """The window schedule and the interpretation of links. Fixed on resume."""

    window: Annotated[
        Duration, Option(DURATION, HelpGroup.TIME, "DURATION", WINDOW_HELP, required=True)
    ] = REQUIRED
    step: Annotated[
        Duration | None,
        Option(
            DURATION, HelpGroup.TIME, "DURATION", "The time between forecasts. [default: --window]"
        ),
    ] = None
    observe: Annotated[
        Duration | None,
        Option(DURATION, HelpGroup.TIME, "DURATION", "The observation period. [default: --window]"),
    ] = None
    lead: Annotated[
        Duration,
        Option(DURATION_OR_ZERO, HelpGroup.TIME, "DURATION", "The gap before the forecast window."),
    ] = 0
    horizon: Annotated[
        Duration | None,
        Option(
            DURATION,
            HelpGroup.TIME,
            "DURATION",
            "Forecast every consecutive window of this period, such as 24h. [default: one window]",
        ),
    ] = None
    origin: Annotated[
        Timestamp | None,
        Option(
            TIMESTAMP, HelpGroup.TIME, "T", "The time that steps are counted from. [default: 0]"
        ),
    ] = None
    timezone: Annotated[
        str | tzinfo | None,
        Option(
            types.Timezone(),
            HelpGroup.TIME,
            "ZONE",
            "The time zone of days, weeks and times without an offset. [default: UTC]",
        ),
    ] = None
    holidays: Annotated[
        str | None,
        Option(
            TEXT,
            HelpGroup.TIME,
            "REGION",
            "The public holidays of a country or subdivision, such as US or DE-BY.",
        ),
    ] = None
    directed: Annotated[
        bool, Option(BOOLEAN, HelpGroup.MODEL, None, "Count u-to-v and v-to-u links separately.")
    ] = False
    self_loops: Annotated[
        str,
        Option(
            types.Choice("self-loop rule", ("drop", "keep")),
            HelpGroup.MODEL,
            "RULE",
            "What to do with a link from a node to itself: drop or keep.",
        ),
    ] = "drop"
    rank: Annotated[
        bool, Option(BOOLEAN, HelpGroup.MODEL, None, "Also train a ranker, for recommendations.")
    ] = False
    seed: Annotated[int, Option(types.Integer(), HelpGroup.MODEL, "N", "The random seed.")] = 0

    @property
    def keeps_self_loops(self) -> bool:
        return self.self_loops == "keep"


class ModelConfig(Struct, frozen=True, kw_only=True):
    """The model and its parameters; None selects the model's own default. Fixed on resume.

    `model`, `metrics` and `detector` also hold `Model`, `Metric` and `Detector` instances.
    """

    model: Annotated[Any, Option(MODEL_CHOICE, HelpGroup.MODEL, "NAME", MODEL_HELP)] = "adaptive"
    metrics: Annotated[
        str | Iterable[Any] | None,
        Option(
            types.ListOf(METRIC_CHOICE),
            HelpGroup.MODEL,
            "LIST",
            "The metrics of the linear and classes models, such as cn,pae,pae300s,pae5l.",
        ),
    ] = None
    class_threshold: Annotated[
        int | None,
        Option(
            types.Integer(1),
            HelpGroup.MODEL,
            "K",
            "The maximum link count of a pair in class C2. [default: 5]",
        ),
    ] = None
    total: Annotated[
        str | None,
        Option(
            TOTAL_CHOICE,
            HelpGroup.MODEL,
            "RULE",
            "How linear and classes forecast the window total: constant (the default) or learned.",
        ),
    ] = None
    detector: Annotated[
        Any,
        Option(
            DETECTOR_CHOICE,
            HelpGroup.COMMUNITIES,
            "NAME",
            "The community detector: louvain (the default), demon or infomap.",
        ),
    ] = None
    groups: Annotated[
        str | os.PathLike[str] | Mapping[Any, Any] | None,
        Option(
            types.PathOrMapping("nodes to their groups"),
            HelpGroup.MODEL,
            "PATH",
            "Known groups, such as school classes: a node and its group on each line."
            " They inform the default model, and replace a community detector.",
        ),
    ] = None
    forecaster: Annotated[
        str | None,
        Option(
            FORECASTER_CHOICE,
            HelpGroup.COMMUNITIES,
            "NAME",
            "The forecaster of community features: lv, av, ma (the default; also ma6) or lr.",
        ),
    ] = None
    features: Annotated[
        str | None,
        Option(
            types.ListOf(FEATURES_CHOICE, accepts_iterable=False),
            HelpGroup.COMMUNITIES,
            "LIST",
            f"The feature sets: {', '.join(FEATURES_CHOICE.names)}. [default: all]",
        ),
    ] = None
    classifier: Annotated[
        Any, Option(types.Classifier(), HelpGroup.COMMUNITIES, None, "The classifier of pairs.")
    ] = None
    expire: Annotated[
        int | None,
        Option(
            types.Integer(1, 1_000_000),
            HelpGroup.COMMUNITIES,
            "N",
            "Drop a candidate pair that has shared no community for N snapshots.",
        ),
    ] = None


class RuntimeConfig(Struct, frozen=True, kw_only=True):
    """Scoring periods, resource limits, event-time tolerances, workers and checkpoints."""

    exclude: Annotated[
        str | Iterable[str | tuple[Timestamp, Timestamp]],
        Option(
            types.Periods(),
            HelpGroup.TIME,
            "A..B",
            "An unobserved period, excluded from scoring and training. Repeatable.",
            repeatable=True,
        ),
    ] = ()
    calendar: Annotated[
        str | os.PathLike[str] | Mapping[Any, str] | None,
        Option(
            types.PathOrMapping("dates to their day types"),
            HelpGroup.TIME,
            "PATH",
            "A file of date,day_type rows, for days such as school holidays and closures.",
        ),
    ] = None
    score_from: Annotated[
        Timestamp | None,
        Option(TIMESTAMP, HelpGroup.TIME, "T", "Score no window before this time."),
    ] = None
    freeze_at: Annotated[
        Timestamp | None, Option(TIMESTAMP, HelpGroup.TIME, "T", "Stop training at this time.")
    ] = None
    max_candidates: Annotated[
        int,
        Option(
            types.Integer(0),
            HelpGroup.MODEL,
            "N",
            "Above this many candidate pairs, hubs and large communities propose fewer.",
        ),
    ] = 4_000_000
    max_windows: Annotated[
        int | None,
        Option(
            types.Integer(1),
            HelpGroup.TIME,
            "N",
            "Refuse a finished trace that needs more windows. [default: depends on the model]",
        ),
    ] = None
    lateness: Annotated[
        Duration | None,
        Option(
            DURATION_OR_ZERO,
            HelpGroup.LIVE,
            "DURATION",
            "How long to wait for out-of-order links. [default: a tenth of the step, at most 1m]",
        ),
    ] = None
    retain: Annotated[
        Duration | None,
        Option(
            types.Expiry(),
            HelpGroup.STATE,
            "DURATION",
            "Erase a node that is inactive this long, or off. [default: as saved in --state]",
        ),
    ] = None
    idle: Annotated[
        Duration,
        Option(
            DURATION,
            HelpGroup.LIVE,
            "DURATION",
            "Publish forecasts by the wall clock after this long without input.",
        ),
    ] = 60
    max_jump: Annotated[
        Duration | None,
        Option(
            DURATION,
            HelpGroup.LIVE,
            "DURATION",
            "Hold a link this far ahead of event time until other links confirm it."
            " [default: 7d or 10 windows, whichever is longer]",
        ),
    ] = None
    timezones: Annotated[
        Mapping[Any, str | tzinfo] | None,
        Option(
            types.TimezonesByKey(),
            HelpGroup.KEYS,
            "KEY=ZONE",
            "The time zone of one key. Repeatable.",
            flag="--key-timezone",
            repeatable=True,
            requires_key=True,
        ),
    ] = None
    max_keys: Annotated[
        int,
        Option(
            types.Integer(1),
            HelpGroup.KEYS,
            "N",
            "The maximum number of keys in one process.",
            requires_key=True,
        ),
    ] = 10_000
    retire: Annotated[
        Duration | None,
        Option(
            types.Expiry(),
            HelpGroup.KEYS,
            "DURATION",
            "Drop a key, and its model, that is idle this long, or off. [default: as saved]",
        ),
    ] = None
    workers: Annotated[
        int | None,
        Option(types.Integer(1, 256), HelpGroup.KEYS, "N", "Start N Dask workers on this machine."),
    ] = None
    scheduler: Annotated[
        str | None,
        Option(TEXT, HelpGroup.KEYS, "ADDRESS", "Use the workers of this Dask scheduler."),
    ] = None
    state: Annotated[
        str | None,
        Option(PATH, HelpGroup.STATE, "DIR", "Write checkpoints here, and resume from them."),
    ] = None
    alert_rate: Annotated[
        str | None,
        Option(
            types.Rate(),
            HelpGroup.ALERTS,
            "RATE",
            f"The most incidents to report, on average. [default: {DEFAULT_ALERT_RATE}]",
        ),
    ] = None
    accept_after: Annotated[
        Duration | None,
        Option(
            DURATION,
            HelpGroup.ALERTS,
            "DURATION",
            "Accept a change as normal when it has lasted this long."
            " [default: 7d or 7 windows, whichever is longer]",
        ),
    ] = None
    disabled_options: tuple[str, ...] = ()  # those given as "off", which overrides a saved value

    @property
    def max_jump_us(self) -> int | None:
        return None if self.max_jump is None else parse_duration_us(self.max_jump, "max-jump")
