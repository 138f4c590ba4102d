"""Alerts of a live source: those of a provisional fork, of a backlog, and across a rollback."""

import pytest

from incident_stream import HOUR_S, create_heartbeats, get_time_s
from streampred.protocols import AlertEvent, AlertLedger
from support.incidents import find_open_ids
from support.processors import LiveDriver

WARM_UP_HOURS = 80


class AlertDriver(LiveDriver):
    def __init__(self, partition_count=1):
        super().__init__(partition_count, alert_rate="10/d")
        self.ledger = AlertLedger()
        self.alerts = self.ledger.pending
        self.send_hours(0, WARM_UP_HOURS)
        assert not self.alerts

    def send_hours(self, start, stop, **incident):
        self.replay_links([*create_heartbeats(hour, **incident) for hour in range(start, stop)])
        self.wait_silently(20)

    def _collect_outputs(self, outputs):
        for output in outputs:
            if isinstance(output, AlertEvent):
                self.ledger.add_event(output)


def test_an_outage_is_published_while_it_lasts_and_is_not_repeated():
    driver, uninterrupted = AlertDriver(), AlertDriver()
    driver.wait_idly(4 * HOUR_S)
    assert [(alert.kind, alert.u) for alert in driver.alerts] == [("missing", None)]
    for each in driver, uninterrupted:
        each.send_hours(84, 90)
    assert driver.alerts == uninterrupted.alerts
    assert not find_open_ids(driver.alerts)


def test_a_backlog_withdraws_an_outage_and_raises_its_own_alerts():
    driver, uninterrupted = AlertDriver(), AlertDriver()
    driver.wait_idly(4 * HOUR_S)
    [outage] = driver.alerts
    for each in driver, uninterrupted:
        each.send_hours(80, 81, burst_host=1)
        each.send_hours(81, 90)
    [withdrawal] = [alert for alert in driver.alerts[1:] if alert.id == outage.id]
    assert withdrawal.status == "resolved"
    assert withdrawal.reason.startswith("withdrawn")
    assert [alert for alert in driver.alerts if alert.id != outage.id] == uninterrupted.alerts
    assert uninterrupted.alerts[0].kind == "burst"


def test_a_burst_is_published_within_its_window_while_another_partition_is_idle():
    driver = AlertDriver(partition_count=2)
    driver.wait_idly(HOUR_S // 2)  # the fork has now made the window's forecast
    driver.add_batch({1: [(get_time_s(79.7), "host0", "peer0")]})  # which discards the fork
    burst = create_heartbeats(80, burst_host=1)[:200]
    driver.add_batch({0: burst}, active_partitions=[0])
    assert [(alert.kind, alert.status) for alert in driver.alerts] == [("burst", "open")]
    driver.add_batch({1: burst[-20:]})
    assert len(driver.alerts) == 1


@pytest.mark.parametrize("offset_hours", [5, 365 * 24])
def test_a_rollback_withdraws_the_alerts_of_a_wrong_clock_and_loses_no_later_one(offset_hours):
    driver = AlertDriver()
    driver.send_hours(80, 81, burst_host=1)
    driver.send_hours(81 + offset_hours, 82 + offset_hours, burst_host=3)
    wrong_ids = {alert.id for alert in driver.alerts} - {driver.alerts[0].id}
    driver.send_hours(81, 83)
    assert driver.processor.timeline.rollback_count == 1
    assert wrong_ids
    assert not wrong_ids & find_open_ids(driver.alerts)
    driver.send_hours(83, 84, burst_host=5)
    assert any("host5" in (alert.u, alert.v) for alert in driver.alerts)
    driver.send_hours(84, 100)
    assert not find_open_ids(driver.alerts)
