"""Compares the history and feature kernels with their reference implementations."""

import math
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streampred.data.prediction import Total
from streampred.event_time import Schedule, get_lead_class
from streampred.features import records
from streampred.features.history import History
from streampred.features.quantization import STEPS_PER_UNIT
from streampred.features.schema import METRICS, PAIR_SCHEMA
from streampred.features.store import FeatureStore, PairQuery
from streampred.metrics.observation import Observer
from streampred.metrics.registry import MetricSet
from support import reference
from support.reference_features import DAY, HOUR, WEEK, ReferenceFeatures, Scenario
from support.reference_profiles import ReferenceProfiles
from support.streams import draw_sorted_links, make_links

SECOND_US = 1_000_000
NODE_COUNT = 5
WINDOWS = [100, 900, HOUR, 5 * HOUR, DAY, WEEK, 10 * DAY]
SEEDS = range(4 * len(WINDOWS))


def draw_scenario(rng, seed):
    """Return a stream with ties, bursts, and gaps that expire part or all of an activity bitmap."""
    window = WINDOWS[seed % len(WINDOWS)]
    gaps = [0, 1, window // 7, window, DAY, WEEK, 300 * max(window, HOUR // 2)]
    gap_probabilities = [0.1, 0.15, 0.3, 0.2, 0.18, 0.05, 0.02]
    times = rng.integers(-WEEK, WEEK) + rng.choice(gaps, 60, p=gap_probabilities).cumsum()
    links = [(t, *rng.permutation(NODE_COUNT)[:2].tolist()) for t in times.tolist()]
    delay = int(rng.choice([1, window - links[-1][0] % window, window // 3, 2 * window, DAY]))
    observe, lead = window * int(rng.choice([1, 3])), int(rng.choice([0, window // 4, 2 * window]))
    return Scenario(links, links[-1][0] + delay, window, observe, lead, directed=seed % 2 == 1)


def assert_features_close(actual, expected):
    """`actual` holds logarithms, and may differ by two quantization steps."""
    logs = {feature_id: math.log(value) for feature_id, value in expected.items()}
    assert {key: actual[key] for key in logs} == pytest.approx(logs, abs=2 / STEPS_PER_UNIT)


@pytest.mark.parametrize("seed", SEEDS)
def test_pair_node_and_stream_features_equal_the_reference(seed):
    scenario = draw_scenario(rng := np.random.default_rng(seed), seed)
    links, now, window, observe, lead, directed = scenario
    origin, total = int(rng.integers(DAY)), Total(0, 0, 0, rng.uniform(0, 20), rng.random())
    schedule = Schedule(window, observe=observe, lead=lead, origin=origin)
    store = FeatureStore(schedule, lambda _: (total, None), directed=directed)
    store.regression.errors[:] = error = rng.uniform(0.2, 0.8)
    observer = Observer(MetricSet(METRICS), schedule.observe_us, directed=directed)
    store.attach_window(observer, bipartite=False)
    batch = make_links([(origin + t, u, v) for t, u, v in links])
    store.add_links(batch)
    observer.add_links(batch)
    pairs = list(permutations(range(NODE_COUNT + 1), 2))  # the last node has no links
    query = PairQuery(*np.array(pairs).T, (origin + now) * SECOND_US)
    blocks = store.compute_features(query, store.compute_aggregates(query.time_us))
    rows = blocks.select_period(0)[:]

    expected = ReferenceFeatures(scenario, total)
    lead_class = get_lead_class(lead, window)
    profiles = ReferenceProfiles(
        expected, store.regression.coefficients[lead_class].tolist(), error
    )
    stream_features = expected.compute_stream_features() | profiles.compute_stream_features()
    stream_features["stream.profile_error"] = 0.05 + error
    # Without boundaries or groups, these have their neutral value.
    stream_features |= {key: 1 for key in PAIR_SCHEMA.ids if key.startswith(("residual", "group"))}
    for (u, v), row in zip(pairs, rows / STEPS_PER_UNIT, strict=True):
        actual = dict(zip(PAIR_SCHEMA.ids, row.tolist(), strict=True))
        source, target = reference.orient_pair(u, v, directed)
        nodes = [
            expected.compute_node_features(source, 0),
            expected.compute_node_features(target, int(directed)),
        ]
        order_keys = [node["rate_1"] * node["rate_16"] for node in nodes]
        if math.isclose(*order_keys, rel_tol=1e-5):  # rounding decides the order
            order_keys = [
                sum(abs(actual[f"low_rate_node.{key}"] - math.log(node[key])) for key in node)
                for node in nodes
            ]
        low_node, high_node = nodes[::-1] if order_keys[0] > order_keys[1] else nodes
        features = expected.compute_pair_features(u, v) | stream_features
        features |= profiles.compute_pair_features(u, v, features["pair.active_count_64"])
        features |= {f"low_rate_node.{key}": value for key, value in low_node.items()}
        features |= {f"high_rate_node.{key}": value for key, value in high_node.items()}
        assert features.keys() == actual.keys()
        assert_features_close(actual, features)


@settings(max_examples=50)
@given(draw_sorted_links(nodes=5), st.booleans(), st.integers(0, 3))
def test_history_rows_equal_a_recomputation(links, directed, late_count):
    links = [(t * 600, u, v) for t, u, v in links if u != v and t < 10**6]
    history = History(Schedule(HOUR), directed=directed)
    for link in links[late_count:] + links[:late_count]:
        history.add_links(make_links([link]))
    for ints in history.pairs.copy_live_rows():
        floats = ints.view(np.float32)
        times = np.array(
            [t for t, u, v in links if reference.orient_pair(u, v, directed) == tuple(ints[:2])]
        )
        latest_hour, time_constants = (
            times.max() // HOUR,
            records.TIME_CONSTANTS[: records.RATE_COUNT],
        )
        sums = np.exp((times[:, None] / HOUR - latest_hour) / time_constants).sum(0)
        np.testing.assert_allclose(floats[records.SUMS :][: records.RATE_COUNT], sums, 1e-4, 0.01)
        assert floats[records.LINK_COUNT] == (times // HOUR == latest_hour).sum()
        bitmap = ints[records.BITMAP :][: records.BITMAP_WORDS].view(np.uint8)
        set_bits = np.flatnonzero(np.unpackbits(bitmap, bitorder="little"))
        hours = (times // HOUR)[times // HOUR > latest_hour - records.BITMAP_BITS]
        assert set(set_bits.tolist()) == set((hours % records.BITMAP_BITS).tolist())
