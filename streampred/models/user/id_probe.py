"""A trial run of a user's model, which shows where its attributes hold integer node ids.

The value 7 may be a node, an hour or a count. A new instance is therefore run on a few links whose
ids are unlike any such number, and the columns in which those ids appear are recorded.
"""

from collections import defaultdict
from collections.abc import Callable
from copy import replace
from typing import Any, override

import numpy as np

from streampred.data import Links
from streampred.models.base import Model, StreamContext
from streampred.models.parameters import create_instance
from streampred.models.user.erased_nodes import ErasedNodes
from streampred.models.user.erasure import PLACEHOLDERS, ColumnPath, NodeEraser, Position
from streampred.times import SECOND_US

# Starts a model, and runs it over the links as a stream would.
type RunModel = Callable[[Model, StreamContext, Links], None]

_NODE_IDS = range(3001, 3100, 13)  # above any year, but small enough to index a matrix
_LINK_COUNT, _WINDOW_COUNT = 100, 10
_START_US = 1_700_000_000 * SECOND_US


def probe_id_columns(
    model: Model, context: StreamContext, nodes: ErasedNodes, run_model: RunModel
) -> dict[ColumnPath, bool]:
    """Return whether each column of integers holds node ids, omitting the inconclusive ones."""
    try:
        initial_model, probed_model = create_instance(model), create_instance(model)
        initial_model.start(context)
        run_model(probed_model, replace(context, has_ranker=False), _create_links(context))
        initial = _IntegerCollector(nodes).collect_integers(initial_model)
        probed = _IntegerCollector(nodes).collect_integers(probed_model)
    except Exception:  # the model may accept only the ids of its own stream
        return {}
    return {
        path: values.issubset(_NODE_IDS)
        for path, values in probed.items()
        # Integers that precede the first link may be ids that the user has configured.
        if path not in initial and values.issubset(_NODE_IDS) != values.isdisjoint(_NODE_IDS)
    }


def _create_links(context: StreamContext) -> Links:
    schedule = context.schedule
    span_us = schedule.lead_us + _WINDOW_COUNT * max(schedule.window_us, schedule.step_us)
    t_us = _START_US + np.linspace(0, span_us, _LINK_COUNT, dtype=np.int64)
    if span_us >= _WINDOW_COUNT * SECOND_US:  # a hook receives whole seconds as integers
        t_us -= t_us % SECOND_US
    rng = np.random.default_rng(0)
    u, v = np.array([rng.choice(_NODE_IDS, 2, replace=False) for _ in t_us]).T.copy()
    return Links(t_us, u, v)


class _IntegerCollector(NodeEraser):
    """Traverses the attributes as an erasure does, and erases no integer and no string."""

    def __init__(self, nodes: ErasedNodes) -> None:
        super().__init__(nodes, None)
        self._integers: dict[ColumnPath, set[int]] = defaultdict(set)

    def collect_integers(self, model: Model) -> dict[ColumnPath, set[int]]:
        for name, value in model.state().items():
            self.holds_nodes(name, value)
        return self._integers

    @override
    def _erase_integers(self, column: list[Any], position: Position) -> list[Any]:
        self._integers[position.path].update(set(map(int, column)) - PLACEHOLDERS)
        return column

    @override
    def _erase_strings(self, column: list[Any], position: Position) -> list[Any]:
        return column
