from types import SimpleNamespace

from streampred.data.links import Links
from streampred_connectors.bounded import pacing


def test_pacing_does_not_drift_behind_a_slow_reader(monkeypatch):
    def advance_clock(duration_s):
        clock.now += duration_s + 0.001  # a real sleep overshoots

    clock = SimpleNamespace(now=100.0, monotonic=lambda: clock.now, sleep=advance_clock)
    monkeypatch.setattr(pacing, "time", clock)
    links, lags_s = Links.from_columns(range(0, 6000, 3), [1] * 2000, [2] * 2000), []
    for due_links, reached_us in pacing.pace_batches([links[:700], links[700:]], 60):
        assert (due_links.t_us <= reached_us).all()
        lags_s += (clock.now - 100 - due_links.t_us / 60e6).tolist()
        clock.now += 0.01
    assert len(lags_s) == 2000
    assert 0 <= min(lags_s) <= max(lags_s) < 0.04
