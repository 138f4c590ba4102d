"""On streams with many incidents, alerts are well formed and do not depend on the batches."""

import pickle

import numpy as np
import pytest

from streampred import Engine
from support.incidents import find_open_ids

WINDOW_COUNT, NODE_COUNT = 150, 25


def create_options(rng):
    window_s = int(rng.choice([3600, 5 * 3600, 86_400, 7 * 86_400]))
    choices = {
        "directed": [False, True],
        "self_loops": ["drop", "keep"],
        "step": [None, None, window_s // 2, 2 * window_s],
        "lead": [0, 0, window_s, window_s // 3],
        "timezone": [None, "America/Santiago"],
        "lateness": [0, window_s // 10],
        "retain": [None, 30 * window_s],
        "accept_after": [None, 3 * window_s],
        "alert_rate": ["1/d", "100/d"],
        "model": ["ewma", "persistence"],
    }
    options = {name: values[rng.integers(len(values))] for name, values in choices.items()}
    return options | {"window": window_s, "max_jump": "9000d"}


def create_columns(rng, window_s):
    """Return t, u, v and count for pairs that start, stop, burst and share an outage."""
    parts = []
    for _ in range(40):
        start, end = np.sort(rng.uniform(-WINDOW_COUNT, 2 * WINDOW_COUNT, 2)).clip(0, WINDOW_COUNT)
        t = np.arange(start, end, rng.choice([0.3, 1, 2.5])) * window_s
        counts = np.where(rng.random(len(t)) < 0.01, 500, 1)
        parts.append(np.broadcast_arrays(t, *rng.integers(NODE_COUNT, size=2), counts))
    columns = np.concatenate(parts, axis=1).astype(np.int64)
    outage_start, outage_length = rng.uniform(60, 120) * window_s, rng.choice([3, 25]) * window_s
    columns = columns[:, (columns[0] < outage_start) | (columns[0] > outage_start + outage_length)]
    columns[0] += rng.choice([-(10**7), 0, 1_710_000_000])
    return columns[:, columns[0].argsort(kind="stable")]


def collect_alerts(batches, options):
    alerts = []
    engine = Engine(**options, on_alert=alerts.append)
    for t, u, v, counts in batches:
        engine.update_many(t, u, v, count=counts)
        alerts, engine = pickle.loads(pickle.dumps((alerts, engine)))
    engine.finish()
    return alerts


@pytest.mark.parametrize("seed", range(8))
def test_alerts_are_well_formed_and_independent_of_batches(seed):
    rng = np.random.default_rng(seed)
    options = create_options(rng)
    columns = create_columns(rng, options["window"])
    alerts = collect_alerts([columns], options)
    assert alerts
    find_open_ids(alerts)
    assert all(alert.observed >= 0 <= alert.expected < np.inf for alert in alerts)
    batches = np.split(columns, np.sort(rng.integers(columns.shape[1], size=10)), axis=1)
    assert collect_alerts(batches, options) == alerts
