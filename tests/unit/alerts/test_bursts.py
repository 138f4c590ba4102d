"""Bursts, scans and new pairs are each one incident, raised within their window."""

import pytest

from streampred import Engine
from support.office import (
    BUSY_PAIR,
    HOUR,
    collect_alerts,
    create_office,
    describe_alerts,
    get_time,
    repeat_link,
)
from support.streams import to_csv


def create_scan(start, interval, source=3):
    return [(start + interval * index, source, 100 + index) for index in range(40)]


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("model", ["adaptive", "ewma", "linear", "persistence", "seasonal_mean"])
def test_a_burst_is_one_incident_of_its_pair(model, directed):
    burst = repeat_link(BUSY_PAIR, get_time(3, 10), get_time(3, 13), 9)
    alerts = collect_alerts(create_office(4) + burst, model=model, directed=directed)
    assert describe_alerts(alerts) == [
        ("burst", "open", 0, 1, 3, 10),
        ("burst", "resolved", 0, 1, 3, 15),
    ]
    opened, resolved = alerts
    assert opened.id == resolved.id
    assert opened.expected < 10 < opened.observed < 400 <= resolved.observed
    assert opened.time < get_time(3, 10.25)


@pytest.mark.parametrize("interval", [0, 5, 80])
@pytest.mark.parametrize(("source", "start_hour"), [(3, 10), (3, 10.99), (99, 2)])
def test_a_scan_is_one_incident_of_its_source(source, start_hour, interval):
    scan = create_scan(get_time(3, start_hour), interval, source)
    opened, resolved = collect_alerts(create_office(4) + scan, model="ewma")
    if (start_hour, interval) == (10.99, 80):  # the window ends after the first link
        assert (opened.kind, resolved.reason.startswith("became a burst")) == ("new", True)
    else:
        assert (opened.kind, opened.v) == ("burst", None)
        assert "distinct targets" in opened.reason
    assert (opened.u, opened.time < scan[0][0] + 600, resolved.status) == (source, True, "resolved")


def test_many_sources_of_one_target_are_one_incident_of_that_target():
    links = [(get_time(3, 10) + index, 100 + index, 3) for index in range(40)]
    opened, _ = collect_alerts(create_office(4) + links, model="ewma")
    assert (opened.u, opened.v, "distinct sources" in opened.reason) == (3, None, True)


def test_a_count_column_weighs_as_many_links():
    alerts = []
    engine = Engine("1h", model="ewma", on_alert=alerts.append)
    engine.update_many(
        *zip(*[link for link in create_office(4) if link[0] < get_time(3, 10)], strict=True)
    )
    engine.update(get_time(3, 10), *BUSY_PAIR, count=500)
    assert [(alert.kind, alert.observed) for alert in alerts] == [("burst", 500)]


def test_a_new_pair_among_settled_nodes_is_reported_within_five_minutes():
    alerts = collect_alerts([*create_office(4), (get_time(3, 10), 2, 9)])
    assert describe_alerts(alerts) == [
        ("new", "open", 2, 9, 3, 10),
        ("new", "resolved", 2, 9, 3, 13),
    ]
    assert alerts[0].time == get_time(3, 10) + 300


def test_a_new_pair_at_the_end_of_the_input_is_reported():
    [alert] = collect_alerts([*create_office(3), (get_time(2, 17.5), 2, 9)], model="ewma")
    assert (alert.kind, alert.time) == ("new", get_time(2, 17.5))


def test_new_pairs_are_not_reported_where_they_are_common():
    visits = [(t, t // 900 % 12, t) for t in range(get_time(0), get_time(4), 900)]
    assert collect_alerts(create_office(4) + visits, model="ewma") == []


@pytest.mark.parametrize(("accept_after", "end_day"), [(None, 10), ("30h", 4)])
def test_a_lasting_change_is_one_incident_until_it_is_accepted(accept_after, end_day):
    change = [
        *repeat_link(BUSY_PAIR, get_time(day, 9), get_time(day, 17), 9)
        for day in range(3, 12)
        if day % 7 < 5
    ]
    opened, resolved = collect_alerts(create_office(12) + change, accept_after=accept_after)
    assert describe_alerts([opened, resolved])[1][:5] == ("burst", "resolved", 0, 1, end_day)
    assert resolved.reason.startswith("accepted as normal")


def test_an_incident_does_not_hide_its_repetition_or_leave_the_pair_missing():
    heartbeat = repeat_link((20, 21), get_time(0), get_time(7), 1200)
    bursts = [*repeat_link((20, 21), get_time(day), get_time(day, 30), 12) for day in (3, 5)]
    assert describe_alerts(collect_alerts(create_office(7) + heartbeat + bursts)) == [
        ("burst", "open", 20, 21, 3, 0),
        ("burst", "resolved", 20, 21, 4, 8),
        ("burst", "open", 20, 21, 5, 0),
        ("burst", "resolved", 20, 21, 6, 8),
    ]


def test_a_surge_of_every_pair_has_a_bounded_number_of_incidents():
    pairs = [(100 + index, 200 + index) for index in range(40)]
    links = [*repeat_link(pair, get_time(0), get_time(3, 12), HOUR) for pair in pairs]
    links += [*repeat_link(pair, get_time(3), get_time(3, 3), 30) for pair in pairs]
    opened = [alert for alert in collect_alerts(links, model="ewma") if alert.status == "open"]
    assert [alert.u is None for alert in opened] == [False] * 8 + [True]


def test_a_file_that_ends_within_a_scan_and_grows_gives_one_incident(write_file, run_command):
    links = sorted(create_office(4) + create_scan(get_time(3, 10), 5))
    options = "--window", "1h", "--directed", "--model", "ewma", "--alerts", "-"
    outputs = []
    for end in (get_time(3, 10) + 1, get_time(4)):
        path = write_file(to_csv([link for link in links if link[0] < end]))
        outputs += run_command("run", path, *options, "--state", "state").stdout.splitlines()[1:]
    assert outputs == run_command("run", path, *options).stdout.splitlines()[1:]
    assert len(outputs) == 2
