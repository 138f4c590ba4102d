"""Each link of a faulty live stream is counted or reported exactly once.

Set STREAMPRED_CRASHES to run at least that many crashes, instead of 100, and
STREAMPRED_ALERT_SEEDS to run that many streams with alerts.
"""

import os
from itertools import count

import pytest

from support.alert_machine import AlertMachine
from support.crash_machine import CrashMachine


def test_each_link_is_counted_or_reported_exactly_once(tmp_path):
    crash_count, seeds = 0, count()
    while crash_count < int(os.environ.get("STREAMPRED_CRASHES", 100)):
        seed = next(seeds)
        print(f"seed {seed}, after {crash_count} crashes")
        machine = CrashMachine(seed, tmp_path / str(seed))
        machine.run_events(30)
        crash_count += machine.crash_count


@pytest.mark.parametrize("seed", range(int(os.environ.get("STREAMPRED_ALERT_SEEDS", 3))))
def test_each_incident_opens_and_resolves_exactly_once(tmp_path, seed):
    machine = AlertMachine(seed, tmp_path)
    machine.run_events(6)
    assert machine.crash_count
    assert machine.written_rows
