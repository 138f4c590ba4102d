"""An invalid result of a user's `predict` raises an `InputError` that names the fault."""

from functools import partial

import numpy as np
import polars as pl
import pytest

from streampred import InputError, Model, Prediction, backtest, experiment

LINKS = [(t, 1, 2) for t in range(40)]


def assign_links(pairs):
    prediction = Prediction(pairs, [1])
    prediction.links = [1, 2]
    return prediction


@pytest.mark.parametrize("run_model", [backtest, partial(experiment, start=0)])
@pytest.mark.parametrize(
    ("create_result", "message"),
    [
        (lambda pairs: Prediction(pairs, [-1]), r"Faulty.predict .* links\[0\] is -1"),
        (lambda pairs: Prediction(pairs, [np.nan]), r"links\[0\] is nan"),
        (lambda pairs: Prediction(pairs, [np.inf]), r"links\[0\] is inf"),
        (lambda pairs: Prediction(pairs, ["many"]), "links must be numbers"),
        (lambda pairs: Prediction(pairs, [1], [1.5]), "probability must be from 0 to 1"),
        (lambda pairs: Prediction(pairs, [1], expected=[-2]), r"expected\[0\] is -2"),
        (lambda pairs: Prediction(pairs, [1], total=3), "total must be None"),
        (lambda pairs: Prediction(pairs, [1], unlisted=np.nan), "unlisted must be finite"),
        (lambda pairs: Prediction(7, [1]), "observation.linked.pairs, not int"),
        (lambda pairs: Prediction([1, 2], [1, 1]), r"must be \(u, v\), not 1"),
        (lambda pairs: Prediction([(1, 2)]), r"needs values.*Faulty.predict \(.*, line \d+"),
        (lambda pairs: Prediction([(1, 2)], [1, 2]), "one value for each of its pairs"),
        (lambda pairs: Prediction({(1, 2): -1}), r"links\[0\] is -1"),
        (lambda pairs: Prediction({(1, None): 1}), "a node id is missing"),
        (lambda pairs: Prediction({(1, "ann"): 1}), "'ann', but .* node ids are integers"),
        (lambda pairs: Prediction(pl.DataFrame({"a": [1]})), "needs the columns u and v"),
        (lambda pairs: (pairs, [1]), "must return a Prediction.* not tuple"),
        (lambda pairs: None, "must return a Prediction.* not NoneType"),
        (assign_links, "one value for each of its pairs"),
    ],
)
def test_an_invalid_prediction_is_refused(run_model, create_result, message):
    class Faulty(Model):
        def predict(self, observation):
            return create_result(observation.linked.pairs)

    with pytest.raises(InputError, match=message):
        run_model(LINKS, window=10, model=Faulty())
