"""The detector's warm-up, rate, schedule and state."""

import pickle

import numpy as np
import pytest

from streampred import Engine, InputError
from support.office import (
    BUSY_PAIR,
    DAY,
    collect_alerts,
    create_office,
    describe_alerts,
    get_time,
    repeat_link,
)

EVENTFUL_LINKS = sorted(
    create_office(4)
    + repeat_link((20, 21), get_time(0), get_time(3, 12), 600)
    + repeat_link(BUSY_PAIR, get_time(2, 10.9), get_time(2, 12), 9)
    + [(get_time(3, 9.5) + 30 * index, 3, 100 + index) for index in range(40)]
    + [(get_time(2, 15.5), 2, 9)]
)
EXPECTED_INCIDENTS = [("burst", 0, 1), ("new", 2, 9), ("burst", 3, None), ("missing", 20, 21)]


def list_incidents(alerts):
    return [(alert.kind, alert.u, alert.v) for alert in alerts if alert.status == "open"]


def test_the_warm_up_raises_nothing():
    early_links = [(t - 2 * DAY, u, v) for t, u, v in EVENTFUL_LINKS if t >= get_time(2)]
    assert collect_alerts(early_links, model="ewma") == []


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"step": "20m"},
        {"step": "40m"},
        {"step": "3h"},
        {"lead": "2h"},
        {"horizon": "6h", "step": "6h"},
        {"timezone": "Europe/Paris", "origin": get_time(0, 0.5)},
    ],
    ids=str,
)
def test_every_schedule_finds_the_same_incidents(options):
    alerts = collect_alerts(EVENTFUL_LINKS, model="ewma", **options)
    assert list_incidents(alerts) == EXPECTED_INCIDENTS


@pytest.mark.parametrize("model", ["adaptive", "ewma"])
def test_alerts_do_not_depend_on_batches_or_restores(model, tmp_path):
    alerts, columns = [], np.array(EVENTFUL_LINKS).T
    engine = Engine("1h", directed=True, model=model, on_alert=alerts.append)
    new_pair_index = EVENTFUL_LINKS.index((get_time(2, 15.5), 2, 9))
    indices = np.random.default_rng(0).integers(len(EVENTFUL_LINKS) // 3, len(EVENTFUL_LINKS), 20)
    for batch in np.split(columns, sorted([*indices, new_pair_index + 1]), axis=1):
        engine.update_many(*batch)
        engine.save(tmp_path)
        engine = Engine.load(tmp_path, on_alert=alerts.append)
    engine.finish()
    assert alerts == collect_alerts(EVENTFUL_LINKS, model=model)
    assert list_incidents(alerts) == EXPECTED_INCIDENTS


def test_alerts_use_no_later_link():
    alerts = collect_alerts(EVENTFUL_LINKS, model="ewma")
    end = get_time(3, 9.7)
    prefix_alerts = collect_alerts([link for link in EVENTFUL_LINKS if link[0] < end], model="ewma")
    assert prefix_alerts == [alert for alert in alerts if alert.time < end]


def test_alerts_change_no_forecast():
    def compute_forecasts(**options):
        forecasts = Engine("1h", **options).update_many(*np.array(EVENTFUL_LINKS).T)
        return [(forecast.start, forecast.prediction.expected.tolist()) for forecast in forecasts]

    assert compute_forecasts(alert_rate="10/d") == compute_forecasts()


def test_an_erased_node_leaves_no_trace_in_the_detector():
    node, links = (
        0x5EC2E75EC2E7,
        np.array([link for link in EVENTFUL_LINKS if link[0] < get_time(2, 11.5)]),
    )
    links[links == 0] = node
    engine = Engine("1h", model="ewma", alert_rate="10/d")
    engine.update_many(*links.T)
    detector = engine._processor.scheduler.stream_state.detector
    assert len(detector.open_ids) == 1
    assert engine.forget(node)
    assert node.to_bytes(6, "little") not in pickle.dumps(detector.export_state())
    assert not detector.open_ids


def test_an_incident_is_accepted_during_a_gap_of_a_century():
    later_links = [(t + 36_400 * DAY, u, v) for t, u, v in create_office(1)]
    alerts = collect_alerts(EVENTFUL_LINKS + later_links, model="ewma", max_jump="40000d")
    assert describe_alerts(alerts)[-1] == ("missing", "resolved", 20, 21, 10, 13)


@pytest.mark.parametrize("daily_rate", [0.5, 3, 20])
def test_the_rate_holds_on_a_stream_with_heavy_tails(daily_rate):
    rng, day_count = np.random.default_rng(1), 22
    t = np.sort(rng.integers(get_time(0), get_time(day_count), 20_000))
    alerts = []
    engine = Engine("1h", model="ewma", on_alert=alerts.append, alert_rate=f"{daily_rate}/d")
    counts = np.ceil(rng.pareto(1.2, len(t))).astype(int)
    engine.update_many(t, *rng.integers(200, size=(2, len(t))), count=counts)
    assert 0.2 < len(list_incidents(alerts)) / (day_count - 2) / daily_rate <= 1.2


@pytest.mark.parametrize("rate", ["10", 10, "0/d", "-1/d", "10/0d", "ten/d", "10/month", "/d"])
def test_an_invalid_rate_is_refused(rate):
    with pytest.raises(InputError, match="alert_rate must be a positive number per duration"):
        Engine("1h", alert_rate=rate)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("node", [-(2**63), -(2**63) + 1, -(2**63) + 7])
def test_an_id_equal_to_the_key_of_a_measure_disturbs_no_other_subject(node, directed):
    options = {"model": "ewma", "directed": directed}
    links = repeat_link((0, node), get_time(0), get_time(3, 3), 1800)
    links += repeat_link((node, 20), get_time(0), get_time(3, 3), 1800)
    expected = list_incidents(collect_alerts(EVENTFUL_LINKS, **options))
    assert ("missing", 20, 21) in expected
    assert list_incidents(collect_alerts(EVENTFUL_LINKS + links, **options)) == expected
