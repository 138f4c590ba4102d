"""The options that belong to one command."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from msgspec import Struct

from streampred.config import value_types as types
from streampred.config.common import (
    BOOLEAN,
    DURATION,
    METRIC_CHOICE,
    MODEL_CHOICE,
    MODEL_HELP,
    PATH,
    REQUIRED,
    TEXT,
    TIMESTAMP,
    WINDOW_HELP,
)
from streampred.config.forecast_options import ModelConfig
from streampred.config.input_format import Timestamp
from streampred.config.option import HelpGroup, Option
from streampred.times import Duration


class BacktestConfig(Struct, frozen=True, kw_only=True):
    windows: Annotated[
        Sequence[Duration],
        Option(
            types.ListOf(DURATION, accepts_text=False),
            HelpGroup.TIME,
            "DURATION",
            f"{WINDOW_HELP} Repeat to compare.",
            flag="--window",
            repeatable=True,
            required=True,
        ),
    ] = ()
    models: Annotated[
        Sequence[Any],
        Option(
            types.ListOf(MODEL_CHOICE, accepts_text=False),
            HelpGroup.MODEL,
            "NAME",
            f"{MODEL_HELP} Repeat to compare.",
            flag="--model",
            repeatable=True,
        ),
    ] = (ModelConfig().model,)
    details: Annotated[
        bool,
        Option(BOOLEAN, HelpGroup.OUTPUT, None, "Record weights over time and pair scores."),
    ] = False
    each: Annotated[
        bool,
        Option(BOOLEAN, HelpGroup.EVALUATION, None, "Backtest each file as a separate stream."),
    ] = False
    per_window: Annotated[
        str | None,
        Option(
            PATH,
            HelpGroup.OUTPUT,
            "SINK",
            "Write each window's scores here; - replaces the summary.",
        ),
    ] = None


class CompareConfig(Struct, frozen=True, kw_only=True):
    predictions: Annotated[
        Sequence[str],
        Option(
            types.ListOf(PATH, accepts_text=False),
            HelpGroup.MODEL,
            "PATH",
            "A file of start, u, v and any of links, expected and probability. Repeatable.",
            repeatable=True,
        ),
    ] = ()
    confidence: Annotated[
        float,
        Option(types.Probability(), HelpGroup.EVALUATION, "P", "The level of the intervals."),
    ] = 0.95
    min_links: Annotated[
        float | None,
        Option(
            types.Number(0),
            HelpGroup.EVALUATION,
            "X",
            "Score all entries without the rows whose links and probability are below X.",
        ),
    ] = None


class ExperimentConfig(Struct, frozen=True, kw_only=True):
    start: Annotated[
        Timestamp,
        Option(TIMESTAMP, HelpGroup.TIME, "T", "The start of the training period.", required=True),
    ] = REQUIRED
    runs: Annotated[
        int,
        Option(
            types.Integer(1),
            HelpGroup.EVALUATION,
            "N",
            "Fit N times, and report the mean and standard deviation.",
        ),
    ] = 1
    true_total: Annotated[
        bool,
        Option(BOOLEAN, HelpGroup.EVALUATION, None, "Allocate the actual total, not the forecast."),
    ] = False
    mix: Annotated[
        str | Iterable[Any] | None,
        Option(
            types.ListOf(METRIC_CHOICE),
            HelpGroup.EVALUATION,
            "A,B",
            "Also report the F-score of each weighted mix of two metrics.",
        ),
    ] = None
    correlations: Annotated[
        bool,
        Option(BOOLEAN, HelpGroup.EVALUATION, None, "Also report the metrics' correlation matrix."),
    ] = False


class CommunitiesConfig(Struct, frozen=True, kw_only=True):
    snapshots: Annotated[
        int | None,
        Option(
            types.Integer(3),
            HelpGroup.TIME,
            "N",
            "Split the trace into N equal snapshots, instead of by --window.",
        ),
    ] = None
    last: Annotated[
        int | None, Option(types.Integer(3), HelpGroup.TIME, "N", "Use only the last N snapshots.")
    ] = None
    balanced: Annotated[
        bool,
        Option(
            BOOLEAN, HelpGroup.EVALUATION, None, "Sample equally many linked and unlinked pairs."
        ),
    ] = False
    between: Annotated[
        bool,
        Option(BOOLEAN, HelpGroup.EVALUATION, None, "Predict links between communities instead."),
    ] = False
    baselines: Annotated[
        bool,
        Option(
            BOOLEAN,
            HelpGroup.EVALUATION,
            None,
            "Skip the SF and FSF baselines, which can take most of the time.",
            flag="--no-baselines",
        ),
    ] = True
    to: Annotated[
        str | None,
        Option(
            PATH, HelpGroup.OUTPUT, "SINK", "Write each candidate's probability and outcome here."
        ),
    ] = None


class MetricsConfig(Struct, frozen=True, kw_only=True):
    start: Annotated[
        Timestamp,
        Option(TIMESTAMP, HelpGroup.TIME, "T", "The start of the period.", required=True),
    ] = REQUIRED
    end: Annotated[
        Timestamp,
        Option(TIMESTAMP, HelpGroup.TIME, "T", "The end of the period, exclusive.", required=True),
    ] = REQUIRED


class PredictConfig(Struct, frozen=True, kw_only=True):
    at: Annotated[
        Timestamp | None,
        Option(
            types.Timestamp(("next",)),
            HelpGroup.TIME,
            "T",
            "Forecast as of this time, or of the next boundary if T is 'next'.",
        ),
    ] = None
    aggregate: Annotated[
        str | None,
        Option(
            types.Choice("aggregate", ("group", "source", "target")),
            HelpGroup.OUTPUT,
            "BY",
            "Write the expected links, with intervals, by group, source or target.",
        ),
    ] = None
    level: Annotated[
        float,
        Option(
            types.Probability(),
            HelpGroup.OUTPUT,
            "P",
            "The probability that an interval of --aggregate contains the outcome.",
        ),
    ] = 0.8
    samples: Annotated[
        int | None,
        Option(
            types.Integer(1),
            HelpGroup.OUTPUT,
            "N",
            "Write N sampled futures, as rows of sample,t,u,v. --seed selects them.",
        ),
    ] = None


class RankingConfig(Struct, frozen=True, kw_only=True):
    queries: Annotated[
        str | None,
        Option(PATH, HelpGroup.RANKING, "PATH", "Score each row t, u, v of this file."),
    ] = None
    protocol: Annotated[
        str | None,
        Option(
            types.Choice("protocol", ("dyglib", "tgb"), ignore_case=True),
            HelpGroup.RANKING,
            "NAME",
            "Evaluate the ranker on the input, under the protocol dyglib or tgb.",
        ),
    ] = None
    node: Annotated[
        Sequence[str] | None,
        Option(
            types.ListOf(TEXT),
            HelpGroup.RANKING,
            "NODE",
            "The node to recommend for. Repeatable. [default: all nodes]",
            repeatable=True,
        ),
    ] = None
    direction: Annotated[
        str,
        Option(
            types.Choice("direction", ("out", "in")),
            HelpGroup.RANKING,
            "DIRECTION",
            "out recommends a node's targets, and in its sources.",
        ),
    ] = "out"
    new_only: Annotated[
        bool,
        Option(BOOLEAN, HelpGroup.RANKING, None, "Omit the nodes that it has already linked with."),
    ] = False
    exclude_nodes: Annotated[
        Sequence[str] | None,
        Option(
            types.ListOf(TEXT),
            HelpGroup.RANKING,
            "NODE",
            "A node that must not be recommended. Repeatable.",
            flag="--exclude",
            repeatable=True,
        ),
    ] = None


class AnomaliesConfig(Struct, frozen=True, kw_only=True):
    max_pairs: Annotated[
        int,
        Option(
            types.Integer(2, 1_000_000_000),
            HelpGroup.MODEL,
            "N",
            "On reaching N pairs, evict the half that have been idle for the longest.",
        ),
    ] = 3_000_000


class SimulateConfig(Struct, frozen=True, kw_only=True):
    nodes: Annotated[
        int,
        Option(types.Integer(2, 10_000_000), HelpGroup.SIMULATION, "N", "The number of pupils."),
    ] = 200
    days: Annotated[
        int,
        Option(types.Integer(1), HelpGroup.SIMULATION, "N", "The number of days, from a Monday."),
    ] = 14
    group_size: Annotated[
        int, Option(types.Integer(2), HelpGroup.SIMULATION, "N", "The number of pupils per group.")
    ] = 25
    encounters: Annotated[
        float,
        Option(
            types.Number(0, 10_000),
            HelpGroup.SIMULATION,
            "X",
            "The mean number of link bursts that a pupil starts per day.",
        ),
    ] = 20.0
    turnover: Annotated[
        float,
        Option(
            types.Number(0, 1),
            HelpGroup.SIMULATION,
            "FRACTION",
            "The fraction of pupils replaced per day.",
        ),
    ] = 0.01
