import numpy as np
import pytest

from streampred.data.pairs import NO_COUNTS, Pairs
from streampred.data.prediction import Prediction
from streampred.data.scores import Outcome, ScoreAccumulator
from streampred.evaluation.scoring.accumulators import RankingAccumulator


def test_average_precision_and_calibration_error_match_a_worked_example():
    probabilities = np.array([0.95, 0.55, 0.52, 0.3, 0.01])
    pairs = Pairs.factorize_keys(np.arange(5), np.arange(5) + 1)[0]
    ranking = RankingAccumulator()
    ranking.add_window(
        Prediction(pairs, np.zeros(5), probabilities),
        Outcome(NO_COUNTS, np.int32([0, 2, -1]), ScoreAccumulator()),
    )
    assert ranking.average_precision == pytest.approx((1 + 2 / 3 + 0) / 3)
    assert ranking.calibration_error == pytest.approx((0.05 + 0.07 + 0.3) / 4)
