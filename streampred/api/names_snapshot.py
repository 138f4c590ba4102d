"""Node names that a forecast can read without a lock while its engine adds more."""

from typing import override

import numpy as np

from streampred.data import Forecast, Labels, Names
from streampred.data.stream_ids import StreamIds
from streampred.native import Int64s
from streampred.protocols import ScoredWindow


class NamesSnapshot(Names):
    """The labels that `names` has now. It shares their arrays, which are append-only."""

    def __init__(self, names: Names) -> None:
        vars(self).update(vars(names))
        self._label_count = len(names)

    @override
    def get_labels(self, keys: Int64s) -> Labels:
        # A later slot may be partly written, or point into a text buffer that has replaced ours.
        slots = self._table.find_slots(keys, np.zeros_like(keys))
        return super().get_labels(keys[(slots >= 0) & (slots < self._label_count)])


def freeze_names(forecast: Forecast) -> Forecast:
    if not isinstance(forecast.names, NamesSnapshot):
        forecast.names = NamesSnapshot(forecast.names)
    forecast.prediction.ids = StreamIds(forecast.names, forecast.directed)
    return forecast


def freeze_scored_window(window: ScoredWindow) -> ScoredWindow:
    """Return the arguments of `on_score`. The outcome can have nodes that the forecast lacks."""
    forecast, outcome = window
    assert outcome.ids is not None
    ids = outcome.ids._replace(names=NamesSnapshot(outcome.ids.names))
    return ScoredWindow(freeze_names(forecast), outcome.attach_ids(ids))
