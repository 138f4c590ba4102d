"""What was due and did not come is one incident, and what was not due is none."""

import numpy as np
import pytest

from support.office import (
    BUSY_PAIR,
    DAY,
    HOUR,
    MONDAY,
    collect_alerts,
    create_office,
    describe_alerts,
    get_time,
    repeat_link,
)


def drop_period(links, start, end):
    return [link for link in links if not start <= link[0] < end]


@pytest.mark.parametrize("model", ["adaptive", "ewma"])
@pytest.mark.parametrize("first_day", [0, 2])
def test_a_nightly_job_is_missed_after_six_nights(model, first_day):
    job = repeat_link((20, 21), get_time(first_day, 2.3), get_time(11), DAY)
    del job[6:8]
    assert describe_alerts(collect_alerts(create_office(11) + job, model=model)) == [
        ("missing", "open", 20, 21, first_day + 6, 3),
        ("missing", "resolved", 20, 21, first_day + 8, 3),
    ]


@pytest.mark.parametrize(
    ("window", "interval", "hour"),
    [("1h", 60, 13), ("1h", 1500, 13), ("1h", 5400, 13), ("10m", 1800, 12)],
)
def test_a_dead_heartbeat_is_one_incident(window, interval, hour):
    heartbeat = repeat_link((20, 21), get_time(0), get_time(3, 12), interval)
    alerts = collect_alerts(create_office(5) + heartbeat, window)
    assert describe_alerts(alerts) == [("missing", "open", 20, 21, 3, hour)]
    assert (alerts[0].observed, alerts[0].expected) == (
        0,
        pytest.approx(max(HOUR / interval * (window == "1h"), 1), rel=0.2),
    )


def test_a_heartbeat_that_stays_dead_is_accepted():
    heartbeat = repeat_link((20, 21), get_time(0), get_time(3), 600)
    alerts = collect_alerts(create_office(11) + heartbeat, model="ewma")
    assert describe_alerts(alerts)[1:] == [("missing", "resolved", 20, 21, 10, 1)]


def test_a_pair_that_is_busy_only_in_office_hours_is_missed():
    polls = [*repeat_link((20, 21), get_time(day, 9), get_time(day, 17), 200) for day in range(4)]
    links = create_office(4) + drop_period(polls, get_time(3, 11), get_time(4))
    [alert] = collect_alerts(links)
    assert describe_alerts([alert])[0][:4] == ("missing", "open", 20, 21)
    assert alert.time <= get_time(3, 13)


def test_a_dead_node_is_one_incident_of_that_node():
    polls = [*repeat_link((u, 30), get_time(0), get_time(3, 12), 600) for u in range(20, 26)]
    assert describe_alerts(collect_alerts(create_office(5) + polls, model="ewma")) == [
        ("missing", "open", 30, None, 3, 13)
    ]


def test_two_dead_clients_of_a_live_server_are_two_incidents():
    polls = [
        *repeat_link((u, 30), get_time(0), get_time(3, 12 if u < 22 else 17), 600)
        for u in range(20, 26)
    ]
    alerts = collect_alerts(create_office(4) + polls, model="ewma")
    assert sorted((alert.u, alert.v) for alert in alerts) == [(20, 30), (21, 30)]


def test_many_dead_pairs_are_one_incident_of_the_stream():
    polls = [*repeat_link((u, u + 50), get_time(0), get_time(4), 600) for u in range(20, 40)]
    links = create_office(4) + drop_period(polls, get_time(3, 10), get_time(3, 13))
    assert describe_alerts(collect_alerts(links, model="ewma")) == [
        ("missing", "open", None, None, 3, 11),
        ("missing", "resolved", None, None, 3, 14),
    ]


@pytest.mark.parametrize(("start", "end"), [((3, 10), (3, 14)), ((3, 10.4), (4, 12.5))])
def test_a_feed_outage_is_one_incident(start, end):
    jobs = [
        *repeat_link((u, u + 50), get_time(0, u / 30), get_time(5), HOUR) for u in range(20, 29)
    ]
    links = drop_period(create_office(5) + jobs, get_time(*start), get_time(*end))
    opened, resolved = describe_alerts(collect_alerts(links))
    assert opened[:5] == ("missing", "open", None, None, 3)
    assert opened[5] <= 12
    assert resolved == ("missing", "resolved", None, None, end[0], int(end[1]) + 1)


def test_a_feed_outage_is_noticed_on_the_first_day_with_short_windows():
    links = [*repeat_link((u, u + 50), MONDAY, MONDAY + 800, 1) for u in range(12)]
    alerts = collect_alerts(drop_period(links, MONDAY + 760, MONDAY + 770), "1s", model="ewma")
    assert [(alert.u, alert.time - MONDAY) for alert in alerts] == [
        (None, pytest.approx(761, abs=1)),
        (None, 771),
    ]


def test_an_excluded_period_is_no_outage():
    period = get_time(3, 10), get_time(3, 14)
    links = create_office(4) + repeat_link((20, 21), get_time(0), get_time(4), 600)
    assert collect_alerts(drop_period(links, *period), model="ewma", exclude=[period]) == []


@pytest.mark.parametrize(
    ("window", "shift", "model"),
    [("1h", 0, "adaptive"), ("1h", MONDAY, "adaptive"), ("1d", 0, "adaptive"), ("15m", 0, "ewma")],
)
def test_nights_and_weekends_raise_nothing(window, shift, model):
    """A shift makes the times relative, so that no day is known to be a weekend."""
    polls = [(t, 20, 21) for t, *pair in create_office(22) if tuple(pair) == BUSY_PAIR]
    polls += [
        *repeat_link((22, 23), get_time(day, 9), get_time(day, 17), 60)
        for day in range(22)
        if day % 7 < 5
    ]
    links = [(t - shift, u, v) for t, u, v in create_office(22) + polls]
    assert collect_alerts(links, window, model=model) == []


@pytest.mark.parametrize(
    ("options", "alert_count"),
    [({}, 2), ({"holidays": "US"}, 0), ({"calendar": {"2024-01-15": "closure"}}, 0)],
)
def test_a_holiday_raises_nothing_if_it_is_declared(options, alert_count):
    assert len(collect_alerts(create_office(9, days_off=(7,)), **options)) == alert_count


def test_a_feed_that_leaves_only_a_heartbeat_is_one_outage_until_it_is_accepted():
    links = create_office(3) * 2
    links += repeat_link((20, 21), get_time(0), get_time(11), HOUR)
    alerts = collect_alerts(links)
    assert [row[:5] for row in describe_alerts(alerts)] == [
        ("missing", "open", None, None, 3),
        ("missing", "resolved", None, None, 10),
    ]


@pytest.mark.parametrize("follows_local_time", [False, True])
def test_a_clock_change_makes_no_nightly_job_missing(follows_local_time):
    change_day = 83  # 31 March 2024
    times = [get_time(day, 5.5 - follows_local_time * (day >= change_day)) for day in range(70, 90)]
    assert collect_alerts([(t, 20, 21) for t in times], timezone="Europe/Paris") == []


def test_a_forecast_that_a_burst_has_inflated_makes_nothing_missing():
    rng = np.random.default_rng(0)
    times = rng.integers(get_time(0), get_time(4), (16, 4 * 72)).tolist()
    links = [(t, pair // 4, 10 + pair % 4) for pair, row in enumerate(times) for t in row]
    links += repeat_link((0, 10), get_time(3, 5), get_time(3, 5.8), 10)
    assert {alert.kind for alert in collect_alerts(links, "10m")} == {"burst"}
