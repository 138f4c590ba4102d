"""The delivery of an engine's alerts to `on_alert`."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache
from itertools import pairwise

import polars as pl
import pytest

from incident_stream import BURST_HOUR, HOUR_COUNT, LAST_INCIDENT_HOUR, get_time_s
from streampred import Engine, InputError, KeyedEngine
from streampred_connectors.webhook.outbox import Outbox
from support.incidents import (
    INCIDENT_LINKS,
    compute_expected_alerts,
    find_open_ids,
    select_hours,
)
from support.streams import find_files_with_node, to_columns

with_and_without_keys = pytest.mark.parametrize("engine_type", [Engine, KeyedEngine])


class AlertList(list):
    """A callback that can be pickled, and that is falsy until its first call."""

    def __call__(self, alert):
        self.append(alert)


def create_engine(engine_type=Engine, **options):
    return engine_type("1h", model="ewma", **options)


def add_links(engine, links, key="lyon"):
    return engine.update_many(*[key] * isinstance(engine, KeyedEngine), *to_columns(links))


@cache
def compute_alerts(engine_type=Engine):
    add_links(create_engine(engine_type, on_alert=(alerts := AlertList())), INCIDENT_LINKS)
    return alerts


def raise_error(alert):
    raise ZeroDivisionError


@with_and_without_keys
def test_the_callback_gets_the_alerts_of_the_command(engine_type):
    rows = compute_expected_alerts(engine_type is KeyedEngine)
    names = "id", "time", "kind", "status", "u", "v", "reason"
    actual = [[getattr(alert, name) for name in names] for alert in compute_alerts(engine_type)]
    assert actual == [[*map(row.get, names)] for row in rows if row.get("key", "lyon") == "lyon"]


@pytest.mark.parametrize("method", ["update", "run"])
def test_a_burst_is_reported_during_the_call_that_supplies_its_evidence(method):
    supplied, reports = [], []

    def supply_links():
        for link in select_hours(BURST_HOUR, BURST_HOUR + 1):
            supplied.append(link[0])
            yield link

    def record_alert(alert):
        if alert.kind == "burst":
            reports.append(sum(t > alert.time for t in supplied))

    add_links(engine := create_engine(on_alert=record_alert), select_hours(0, BURST_HOUR))
    if method == "run":
        list(engine.run(supply_links(), finish=False))
    else:
        for link in supply_links():
            engine.update(*link)
    assert len(reports) == 1
    # In a replay, the watermark waits until another host's link confirms the times of the burst.
    assert reports[0] <= (len(supplied) // 3 if method == "run" else 0)


@with_and_without_keys
def test_an_exception_in_the_callback_loses_no_later_alert(engine_type):
    alerts = []

    def fail_once(alert):
        alerts.append(alert)
        if len(alerts) == 1:
            raise ZeroDivisionError

    engine = create_engine(engine_type, on_alert=fail_once)
    with pytest.raises(ZeroDivisionError):
        add_links(engine, INCIDENT_LINKS)
    assert len(alerts) == 1
    assert len(engine.finish()) == HOUR_COUNT
    assert alerts == compute_alerts(engine_type)


@with_and_without_keys
def test_undelivered_alerts_are_saved(engine_type, tmp_path):
    engine = create_engine(engine_type, on_alert=raise_error)
    with pytest.raises(ZeroDivisionError):
        add_links(engine, select_hours(0, 100))
    engine.save(tmp_path)
    engine_type.load(tmp_path).save(tmp_path)  # without a callback, they stay undelivered
    add_links(engine_type.load(tmp_path, on_alert=(alerts := AlertList())), select_hours(100, 200))
    assert alerts == compute_alerts(engine_type)[1:]


@with_and_without_keys
def test_a_pickled_engine_continues_its_open_incidents(engine_type):
    add_links(engine := create_engine(engine_type, on_alert=AlertList()), select_hours(0, 80))
    copied = pickle.loads(pickle.dumps(engine))
    add_links(copied, select_hours(80, 200))
    assert copied._dispatcher.callbacks.on_alert == compute_alerts(engine_type)


def test_a_save_inside_the_callback_resumes_after_that_alert(tmp_path):
    link_counts = []

    def save_once(alert):
        if alert.kind == "burst" and not link_counts:
            link_counts.append(engine.links)
            engine.save(tmp_path)
            assert engine.update(*INCIDENT_LINKS[-1]) == []

    add_links(engine := create_engine(on_alert=save_once), INCIDENT_LINKS)
    loaded = Engine.load(tmp_path, on_alert=(alerts := AlertList()))
    add_links(loaded, INCIDENT_LINKS[link_counts[0] :])
    index = [alert.kind for alert in compute_alerts()].index("burst")
    assert alerts == compute_alerts()[index + 1 :]


def test_threads_with_their_own_keys_get_each_alert_once():
    engine = create_engine(KeyedEngine, on_alert=(alerts := AlertList()))

    def send_links(key):
        for hour in range(0, HOUR_COUNT, 10):
            add_links(engine, select_hours(hour, hour + 10), key)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(send_links, ["lyon", "oslo"]))
    assert [alert for alert in alerts if alert.key == "lyon"] == compute_alerts(KeyedEngine)
    assert len(find_open_ids(alerts)) == 2 * len(find_open_ids(compute_alerts()))


def test_the_engine_of_a_key_shares_its_incidents():
    engine = create_engine(KeyedEngine, on_alert=(alerts := AlertList()))
    add_links(engine, select_hours(0, 80))
    add_links(engine["lyon"], select_hours(80, 200))
    assert alerts == compute_alerts(KeyedEngine)


@with_and_without_keys
def test_finishing_between_two_parts_changes_no_alert(engine_type):
    engine = create_engine(engine_type, on_alert=(alerts := AlertList()))
    hours = [0, 75.1, 76, 77, 78, 82, 86.5, 87, 88, 98, 200]
    for start, stop in pairwise(hours):
        frame = pl.DataFrame(select_hours(start, stop), ["t", "u", "v"], orient="row")
        keyed = {"key": "site"} if engine_type is KeyedEngine else {}
        list(
            engine.run(
                frame.with_columns(**{name: pl.lit("lyon") for name in keyed.values()}), **keyed
            )
        )
    assert alerts == compute_alerts(engine_type)


@with_and_without_keys
def test_forget_ends_an_incident_without_its_name(engine_type, tmp_path):
    engine = create_engine(engine_type, on_alert=(alerts := AlertList()))
    add_links(engine, INCIDENT_LINKS)
    [alert_id] = find_open_ids(alerts)
    assert engine.forget("host2")
    engine.save(tmp_path)
    assert not find_files_with_node("host2", tmp_path)
    engine_type.load(tmp_path, on_alert=alerts).finish()
    [*_, ended] = (alert for alert in alerts if alert.id == alert_id)
    assert (ended.status, ended.u, ended.v) == ("resolved", None, None)
    find_open_ids(alerts)


def test_forget_erases_a_name_from_undelivered_alerts(tmp_path):
    engine = create_engine(alert_rate="10/d")
    add_links(engine, INCIDENT_LINKS)
    engine.forget("host1")
    engine.save(tmp_path)
    assert not find_files_with_node("host1", tmp_path)
    Engine.load(tmp_path, on_alert=(alerts := AlertList())).finish()
    assert [alert.id for alert in alerts] == [alert.id for alert in compute_alerts()]


def test_forget_and_save_erase_a_name_from_the_outbox_of_a_run(tmp_path):
    create_engine().save(tmp_path)
    with closing(Outbox(tmp_path)) as outbox:
        outbox.add_alerts(json.dumps(row).encode() for row in compute_expected_alerts())
    engine = Engine.load(tmp_path)
    engine.forget("host1")
    assert find_files_with_node("host1", tmp_path)
    engine.save(tmp_path)
    assert not find_files_with_node("host1", tmp_path)


def test_retain_ends_an_incident_without_its_name(tmp_path):
    engine = create_engine(on_alert=(alerts := AlertList()), retain="4h")
    add_links(engine, select_hours(0, 76))
    add_links(engine, [link for link in select_hours(76, 86) if link[1] != "host0"])
    assert [{alert.u, alert.v} for alert in alerts] == [{"host0", "peer0"}, {None}]
    assert not find_open_ids(alerts)
    engine.save(tmp_path)
    assert not find_files_with_node("host0", tmp_path)


def test_retain_erases_a_name_from_undelivered_alerts(tmp_path):
    add_links(engine := create_engine(alert_rate="10/d", retain="4h"), INCIDENT_LINKS)
    engine.save(tmp_path)
    assert not find_files_with_node("host2", tmp_path)


def test_a_retired_key_resolves_its_incidents():
    engine = create_engine(KeyedEngine, on_alert=(alerts := AlertList()), retire="3h")
    links = select_hours(0, 90)
    frame = pl.DataFrame(links, ["t", "u", "v"], orient="row")
    stopped = frame.filter(pl.col("t") < get_time_s(80)).with_columns(site=pl.lit("oslo"))
    list(engine.run(pl.concat([stopped, frame.with_columns(site=pl.lit("lyon"))]), key="site"))
    assert engine.keys == ["lyon"]
    retired = [alert for alert in alerts if alert.key == "oslo"]
    assert "retired" in retired[-1].reason
    assert not find_open_ids(retired)


def test_turning_alerts_off_ends_the_open_incidents(tmp_path, caplog):
    add_links(engine := create_engine(on_alert=(alerts := AlertList())), INCIDENT_LINKS)
    assert alerts[-1].time > get_time_s(LAST_INCIDENT_HOUR)
    engine.save(tmp_path)
    Engine.load(tmp_path, alert_rate=None).save(tmp_path)
    assert "1 undelivered alert(s)" in caplog.text
    Engine.load(tmp_path, on_alert=alerts).finish()
    assert not find_open_ids(alerts)


def test_the_callback_must_be_callable():
    with pytest.raises(InputError, match="on_alert must be a function"):
        create_engine(on_alert="alerts.csv")


@pytest.mark.parametrize("name", ["on_alert", "on_score"])
def test_an_async_callback_is_refused(name):
    async def receive_output(*_): ...

    with pytest.raises(InputError, match=f"{name} is never awaited"):
        Engine("1h", **{name: receive_output})
