"""The first paper's hold-out protocol: train, validate, and predict one window."""

from copy import deepcopy, replace
from typing import Any

import numpy as np

from streampred.api.periods import observe_period, read_periods
from streampred.api.traces import OnProgress, OnRejects, collect_options, open_trace
from streampred.communities import Detector, GroupsOption
from streampred.config import EXPERIMENT_OPTIONS, RunConfig, load_config
from streampred.data import CLASS_THRESHOLD, Forecast, Outcome, Pairs, Prediction, ScoreAccumulator
from streampred.errors import InputError
from streampred.evaluation.holdout.result import Experiment, aggregate_leaves
from streampred.evaluation.scoring.accumulators import RankingAccumulator
from streampred.evaluation.scoring.pair_scores import PairScoreAccumulator
from streampred.event_time import Schedule
from streampred.metrics import PAPER_METRICS, MetricSet, MetricsOption, Observation
from streampred.models.base import Model, StreamContext
from streampred.models.baselines import Persistence
from streampred.models.linear.allocation import MetricIndex
from streampred.models.registry import DEFAULT_MODEL
from streampred.models.user.driver import create_driver
from streampred.native import Float64s
from streampred.processing import ProcessorFactory
from streampred.reports.document import format_call
from streampred.times import Duration, Instant, format_display_period
from streampred_connectors.bounded_input import BoundedInput

TRAINING, VALIDATION, PREDICTION = range(3)
MIX_STEP_COUNT = 50


class HoldOut:
    """The links of the first three windows of `schedule`: training, validation and prediction."""

    def __init__(self, source: BoundedInput, schedule: Schedule, config: RunConfig) -> None:
        self.schedule, self.config = schedule, config
        self.boundaries_us = [schedule.get_boundary_us(index) for index in range(5)]
        self.links, self.names = read_periods(source, self.boundaries_us[:4])
        for period, name in enumerate(("training", "validation", "prediction")):
            if not len(links := self.links[period]):
                bounds = format_display_period(
                    links.style, *self.boundaries_us[period : period + 2]
                )
                raise InputError(
                    f"{source.name} has no links in the {name} period, {bounds}:"
                    " choose another start or window, so that all three periods have links"
                )
        self._appeared = {
            period: self.create_observation(period, MetricSet(())).linked
            for period in (VALIDATION, PREDICTION)
        }

    def create_observation(self, period: int, metrics: MetricSet) -> Observation:
        """Return the model input that is computed from `period`, to predict the next period."""
        boundaries_us = self.boundaries_us[period : period + 3]
        return observe_period(self.links[period], self.names, boundaries_us, metrics, self.config)

    def compute_outcome(
        self, period: int, observation: Observation, pairs: Pairs, links: Float64s, threshold: int
    ) -> Outcome:
        """Score the predicted `links` of `pairs` against `period`, with a class `threshold`."""
        return Outcome.from_counts(
            pairs, links, observation.linked, self._appeared[period], threshold
        )

    def score_prediction(
        self, observation: Observation, prediction: Prediction, threshold: int
    ) -> tuple[Prediction, Outcome]:
        """Return `prediction` after `apply_true_total`, and its outcome in the last period."""
        links = self.apply_true_total(PREDICTION, prediction.links)
        outcome = self.compute_outcome(PREDICTION, observation, prediction.pairs, links, threshold)
        return replace(prediction, links=links), outcome

    def apply_true_total(self, period: int, links: Float64s) -> Float64s:
        """Return `links`, rescaled to the actual total of `period` if `true_total` is set."""
        total: float = links.sum()
        should_rescale = self.config.experiment.true_total and total
        return links * (self._appeared[period].total / total) if should_rescale else links


def _score_metric_mix(holdout: HoldOut, metrics: MetricsOption) -> list[dict[str, float]]:
    """Return validation F-scores of the index `α · first + (1 - α) · second` for α from 0 to 1."""
    if len(metric_set := MetricSet(metrics)) != 2:
        raise InputError(f"mix takes two metrics, such as pae1000s,cn, not {len(metric_set)}")
    observation = holdout.create_observation(TRAINING, metric_set)
    table, total = observation.metrics, observation.linked.total * observation.stretch
    index, rows = MetricIndex(table.values), []
    for alpha in (step / MIX_STEP_COUNT for step in range(MIX_STEP_COUNT + 1)):
        links = index.allocate_links(np.array([[alpha, 1 - alpha]]), total)
        links = holdout.apply_true_total(VALIDATION, links)
        scores = holdout.compute_outcome(
            VALIDATION, observation, table.pairs, links, CLASS_THRESHOLD
        ).tally
        subsets = {"all": scores.overall, "new": scores.new, "recurrent": scores.recurrent}
        rows.append({"alpha": alpha} | {name: score.f_score for name, score in subsets.items()})
    return rows


def _compute_correlations(
    holdout: HoldOut, metrics: MetricsOption
) -> dict[str, dict[str, float | None]]:
    """Return the Pearson correlation matrix of `metrics` over all pairs of active nodes.

    The entries of a constant metric are None.
    """
    table = holdout.create_observation(TRAINING, MetricSet(metrics)).metrics
    node_count = len(table.graph.nodes)
    pair_count = node_count * (node_count - 1) // (1 if holdout.config.stream.directed else 2)
    pair_count += node_count * holdout.config.stream.keeps_self_loops
    # All metrics of a non-candidate pair are zero, so it contributes only to `pair_count`.
    values = table.values.astype(np.float64)
    means = values.sum(axis=1) / pair_count
    moments = values @ values.T / pair_count
    covariance = moments - np.outer(means, means)
    has_variance = np.diag(covariance) > 1e-12 * np.diag(moments)
    deviations = np.sqrt(np.where(has_variance, np.diag(covariance), 1.0))
    matrix = np.clip(covariance / np.outer(deviations, deviations), -1, 1)
    return {
        row_name: {
            column_name: float(matrix[i, j]) if has_variance[i] and has_variance[j] else None
            for j, column_name in enumerate(table.names)
        }
        for i, row_name in enumerate(table.names)
    }


def experiment(
    source: Any,
    /,
    start: Instant,
    window: Duration,
    *,
    model: str | Model = DEFAULT_MODEL,
    runs: int = 1,
    true_total: bool = False,
    seed: int = 0,
    metrics: MetricsOption | None = None,
    class_threshold: int | None = None,
    total: str | None = None,
    detector: str | Detector | None = None,
    groups: GroupsOption | None = None,
    mix: MetricsOption | None = None,
    correlations: bool = False,
    on_progress: OnProgress = None,
    on_rejects: OnRejects = None,
    **options: Any,
) -> Experiment:
    """Fit `model` to convergence on the two windows from `start`, and score it on the third.

    The `runs` use consecutive seeds from `seed`. `mix` and `correlations` add the paper's analyses
    of metrics. The `options` are `directed`, `timezone`, `max_candidates` and the input format.
    """
    opened, config = open_trace(arguments := locals(), EXPERIMENT_OPTIONS)
    factory = ProcessorFactory(load_config({"origin": start}, ["origin"], config))
    holdout, threshold = HoldOut(opened, factory.schedule, config), factory.class_threshold
    metric_set = MetricSet(factory.model.metrics)
    observations = [
        holdout.create_observation(period, metric_set) for period in (TRAINING, VALIDATION)
    ]
    latest, run_scores, run_weights = observations[VALIDATION], [], []
    for run_seed in range(seed, seed + runs):
        run_model = deepcopy(factory.model)
        prediction = _fit_and_predict(run_model, holdout, observations, threshold, run_seed)
        prediction, outcome = holdout.score_prediction(latest, prediction, threshold)
        run_scores.append(outcome.tally)
        run_weights.append(run_model.weights)

    start_us, end_us = holdout.boundaries_us[PREDICTION : PREDICTION + 2]
    forecast = Forecast(
        start_us,
        end_us,
        prediction,
        holdout.names,
        holdout.links[TRAINING].style,
        config.stream.directed,
    )
    _, baseline_outcome = holdout.score_prediction(latest, Persistence().predict(latest), threshold)
    pair_scores = PairScoreAccumulator()
    pair_scores.add_window(forecast, outcome)
    result = Experiment(
        model=factory.model.name,
        scores=ScoreAccumulator(np.mean([scores.sums for scores in run_scores], axis=0), windows=1),
        ranking=RankingAccumulator(),
        weights=aggregate_leaves(run_weights),
        runs=run_scores,
        persistence=baseline_outcome.tally,
        most_active_pairs=pair_scores.compute_most_active(),
        true_total=true_total,
        period=format_display_period(forecast.style, start_us, end_us),
        source=opened.name,
        call=format_call("experiment", source, collect_options(arguments)),
        studies={},
    )
    result.ranking.add_window(prediction, outcome)
    if config.experiment.mix is not None:
        result.studies["mix"] = _score_metric_mix(holdout, config.experiment.mix)
        result.mix_metrics = list(MetricSet(config.experiment.mix).names)
    if correlations:
        result.studies["correlations"] = _compute_correlations(
            holdout, config.model.metrics or PAPER_METRICS
        )
    return result


def _fit_and_predict(
    model: Model, holdout: HoldOut, observations: list[Observation], threshold: int, seed: int
) -> Prediction:
    """Fit `model` to the validation period, and return its prediction for the next period."""
    config, names = holdout.config, holdout.names
    driver = create_driver(
        model,
        StreamContext(
            holdout.schedule,
            config.stream.directed,
            seed,
            config.runtime.max_candidates,
            config.stream.keeps_self_loops,
        ),
    )

    def predict_next(observation: Observation) -> Prediction:
        driver.advance_model(observation := driver.prepare_observation(observation))
        period_us = observation.start_us, observation.end_us
        return driver.predict_periods(observation, [period_us], [True])[0]

    driver.observe_links(holdout.links[TRAINING], names)
    prediction = predict_next(observations[TRAINING])
    driver.observe_links(holdout.links[VALIDATION], names)
    if prediction.memo is not None:
        outcome = holdout.compute_outcome(
            VALIDATION, observations[TRAINING], prediction.pairs, prediction.links, threshold
        )
        driver.train_model(prediction, outcome, names, np.random.default_rng(seed % 2**64))
    return predict_next(observations[VALIDATION])
