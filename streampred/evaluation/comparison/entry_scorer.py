"""Scores one entry of a comparison, without the rows that are below the comparison's limit."""

from dataclasses import dataclass, field

from streampred.data import Forecast, Outcome, Pairs, Prediction
from streampred.evaluation.comparison.segments import SegmentRecorder


@dataclass
class EntryScorer:
    class_threshold: int
    min_links: float
    recorder: SegmentRecorder = field(default_factory=SegmentRecorder)

    def add_window(self, forecast: Forecast, outcome: Outcome) -> None:
        """Record a window that a model's processor has scored."""
        if self.min_links:
            self.score_window(forecast.start_us, forecast.prediction, outcome)
        else:
            self.recorder.add_window(forecast.start_us, forecast.prediction, outcome)

    def score_window(self, start_us: int, prediction: Prediction, reference: Outcome) -> None:
        """Score `prediction` against the links of `reference`, the outcome of any model."""
        prediction = self._drop_small_rows(prediction)
        outcome = Outcome.from_counts(
            prediction.pairs,
            prediction.links,
            reference.observed,
            reference.appeared,
            self.class_threshold,
            prediction.expected,
            int(reference.tally.errors.cells),
        )
        self.recorder.add_window(start_us, prediction, outcome)

    def _drop_small_rows(self, prediction: Prediction) -> Prediction:
        rows = prediction.find_rows_from(self.min_links)
        if len(rows) == len(prediction.links):
            return prediction
        columns = {name: values[rows] for name, values in prediction.get_columns().items()}
        nodes, codes = prediction.pairs
        return Prediction(Pairs(nodes, codes[rows]), total=None, unlisted=0.0, **columns)
