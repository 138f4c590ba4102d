"""The checks on every model that need a long stream or many nodes."""

import tracemalloc

import numpy as np
import polars as pl
import pytest

from streampred import Engine
from streampred.data.node_ids import encode_ids
from streampred.models.registry import MODELS
from support.streams import (
    find_files_with_node,
    simulate_school,
    to_columns,
)

pytestmark = pytest.mark.parametrize("model", MODELS)


def test_a_long_run_resumes_exactly_from_each_checkpoint(model, tmp_path):
    links = [(t, f"p{u}", f"p{v}") for t, u, v in simulate_school(nodes=150, days=9, turnover=0.2)]
    options = {"step": "20m", "lead": "10m", "retain": "4d", "timezone": "Europe/Paris"}
    continuous, resumed = (Engine("1h", model=model, total="learned", **options) for _ in range(2))
    for start in range(0, len(links), 7000):
        batch = to_columns(links[start : start + 7000])
        for first, second in zip(
            continuous.update_many(*batch), resumed.update_many(*batch), strict=True
        ):
            assert first.to_polars().equals(second.to_polars())
        resumed.save(tmp_path)
        resumed = Engine.load(tmp_path)
    assert resumed.scores.to_dict() == continuous.scores.to_dict()


@pytest.mark.parametrize("node", ["Zelda Zimmer", 0x5A17C0DE5A17C0DE])
@pytest.mark.parametrize("directed", [False, True])
def test_an_erased_node_is_in_no_file_or_forecast(model, tmp_path, node, directed):
    links = [
        (t, *(node if end == 7 else end for end in ends)) for t, *ends in simulate_school(nodes=200)
    ]
    engine = Engine("1h", model=model, step="20m", observe="2h", lateness="10m", directed=directed)
    engine.update_many(*to_columns(links[:-4000]))
    engine.save(tmp_path)
    assert find_files_with_node(node, tmp_path)
    assert engine.forget(node)
    assert not engine.forget(node)
    engine.save(tmp_path)
    assert not find_files_with_node(node, tmp_path)
    rest = [link for link in links[-4000:] if node not in link]
    forecasts = [engine.forecast(), *engine.update_many(*to_columns(rest))]
    assert len(forecasts[-1])
    assert all(encode_ids([node])[0][0] not in each.prediction.pairs.nodes for each in forecasts)


def test_memory_stays_flat_under_node_turnover(model):
    window = 86_400 if model.startswith("seasonal") else 100  # those retain five weeks
    engine, rng = Engine(window, model=model), np.random.default_rng(0)
    window_count = 500  # each half includes a peak of the names, which are pruned in cycles

    def measure_peak_memory(indices):
        peak = 0
        for index in indices:
            ends = rng.integers(2000, size=(2, 1500)) + 2000 * index
            u, v = (("n" + pl.Series(end).cast(pl.String)).to_list() for end in ends)
            engine.update_many(np.full(1500, window * index), u, v)
            peak = max(peak, tracemalloc.get_traced_memory()[0])
        return peak

    measure_peak_memory(range(2))
    tracemalloc.start()
    try:
        early, late = (
            measure_peak_memory(range(2, window_count // 2)),
            measure_peak_memory(range(window_count // 2, window_count)),
        )
    finally:
        tracemalloc.stop()
    assert late < 1.2 * early
    assert all(u.startswith("n") and v.startswith("n") for u, v, _ in engine.forecast().top(10**6))
