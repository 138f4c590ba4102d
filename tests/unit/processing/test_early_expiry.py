"""A large batch lets the scheduler expire links early, which must not change any result."""

import pytest

from streampred import Engine, backtest
from streampred.processing import window_scheduler
from support.streams import simulate_school, to_columns

LINKS = simulate_school(nodes=20, days=2)
SCHEDULES = [
    {},
    {"step": "20m"},
    {"lead": "25m"},
    {"observe": "150m"},
    {"observe": "20m"},
    {"step": "40m", "lead": "10m", "horizon": "2h"},
]


@pytest.fixture(autouse=True)
def include_small_windows(monkeypatch):
    monkeypatch.setattr(window_scheduler, "_MIN_LINKS_TO_EXPIRE_AHEAD", 0)


@pytest.mark.parametrize("options", SCHEDULES)
def test_previews_at_events_and_after_a_batch_equal_those_of_single_links(options):
    links = [link for link in LINKS if link[0] < 13.5 * 3600]

    def collect_previews(batches):
        def record_preview(*_):
            previews.append(engine.forecast().to_dict())

        previews, engine = [], Engine("1h", model="linear", on_score=record_preview, **options)
        for batch in batches:
            engine.update_many(*to_columns(batch))
        record_preview()
        return previews, engine.scores.to_dict()

    expected = collect_previews([link] for link in links)
    assert len(expected[0]) > 2
    assert expected[0][-1]
    assert collect_previews([links]) == expected


@pytest.mark.parametrize("model", ["linear", "adaptive"])
@pytest.mark.parametrize("options", SCHEDULES)
def test_a_backtest_scores_as_one_that_never_expires_early(options, model, monkeypatch):
    actual = backtest(LINKS, "1h", model=model, **options).to_dict()
    monkeypatch.setattr(window_scheduler.WindowScheduler, "_expire_ahead", lambda *_: None)
    assert actual == backtest(LINKS, "1h", model=model, **options).to_dict()
