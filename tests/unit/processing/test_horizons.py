"""The scheduler with a horizon: each lead must behave like a run with only that lead."""

from collections import Counter
from datetime import datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streampred import Engine, InputError, Model, Prediction
from streampred.event_time import Schedule
from streampred.models.base import ignores_start
from streampred.processing import stream_state
from streampred.processing.pending import select_training_leads
from streampred.runner.monitoring import StreamMonitor
from streampred.times import HOUR_US, from_datetime
from support.processors import LiveDriver, create_factory
from support.streams import draw_sorted_links, make_links, to_columns, to_plain

PARIS = ZoneInfo("Europe/Paris")


class LeadRecorder(Model):
    def __init__(self):
        self.learned_us, self.masks = [], []

    def predict(self, observation):
        linked, memo = observation.linked, [observation.time_us, observation.start_us]
        return Prediction(linked.pairs, linked.counts, memo=memo)

    def predict_horizon(self, observation, periods_us, training_mask):
        self.masks.append(list(training_mask))
        return super().predict_horizon(observation, periods_us, training_mask)

    def learn(self, prediction, outcome):
        self.learned_us.append(prediction.memo)


def run_engine(links, **options):
    """Return the engine, and the forecasts and the outcomes that have pairs, by lead and start."""
    outcomes = {}

    def record_outcome(forecast, outcome):
        if outcome.tally.sums.any():
            assert (forecast.lead, forecast.start) not in outcomes
            outcomes[forecast.lead, forecast.start] = outcome.tally.sums.tolist()

    engine = Engine(on_score=record_outcome, **{"window": 10, "model": "persistence"} | options)
    forecasts = engine.update_many(*to_columns(links)) + engine.finish()
    return engine, {(f.lead, f.start): to_plain(f) for f in forecasts if len(f)}, outcomes


@settings(max_examples=60)
@given(
    draw_sorted_links(),
    st.sampled_from([4, 10, 25]),
    st.sampled_from([10, 15]),
    st.sampled_from([0, 7]),
    st.sampled_from([None, (20, 45), (60, 600)]),
    st.sampled_from([None, 300]),
)
def test_each_lead_equals_a_dedicated_run(links, step, observe, lead, excluded, score_from):
    first = links[0][0]
    options = {
        "step": step,
        "observe": observe,
        "exclude": [(first + excluded[0], first + excluded[1])] if excluded else [],
        "score_from": score_from and first + score_from,
    }
    engine, forecasts, outcomes = run_engine(links, horizon=25, lead=lead, **options)
    assert list(engine.scores_by_lead) == [lead, lead + 10, lead + 20]
    assert engine.scores.windows == engine.scores_by_lead[lead].windows
    expected_forecasts, expected_outcomes = {}, {}
    for later_lead, scores in engine.scores_by_lead.items():
        dedicated, lead_forecasts, lead_outcomes = run_engine(links, lead=later_lead, **options)
        assert scores.windows == dedicated.scores.windows
        assert scores.sums.tolist() == dedicated.scores.sums.tolist()
        expected_forecasts |= lead_forecasts
        expected_outcomes |= lead_outcomes
    assert (forecasts, outcomes) == (expected_forecasts, expected_outcomes)


def test_links_after_finish_reopen_every_lead():
    links = [(t, 1, t % 4 + 2) for t in range(0, 100, 3)]
    engine = Engine(10, model="persistence", horizon=30)
    for part in (links[:15], links[15:]):
        engine.update_many(*to_columns(part))
        engine.finish()
    actual, expected = (
        [scores.to_dict() for scores in each.scores_by_lead.values()]
        for each in (engine, run_engine(links, horizon=30)[0])
    )
    assert actual == expected


def test_the_first_lead_and_three_others_train():
    links = [(t, 1, 2) for t in range(0, 1000, 5)]
    engine, _, _ = run_engine(links, model=LeadRecorder(), horizon=240)
    masks = engine.model.masks
    assert {(mask[0], sum(mask), len(mask)) for mask in masks} == {(True, 4, 24)}
    expected = [
        [10**7 * boundary, 10**7 * (boundary + lead_index)]
        for boundary, mask in enumerate(masks, 1)
        for lead_index in np.flatnonzero(mask).tolist()
        if boundary + lead_index < 100
    ]
    assert sorted(engine.model.learned_us) == expected


def test_every_lead_trains_at_every_hour():
    counts, schedule = np.zeros((24, 24)), Schedule("1h")
    for index in range(24 * 100):
        counts[index % 24, [*select_training_leads(schedule, index, 24)]] += 1
    assert counts[:, 1:].min() >= 3  # the mean is 13


def test_a_daily_step_trains_every_hour_of_the_day():
    assert select_training_leads(Schedule("1h", step="1d"), 5, 24) == set(range(24))


@pytest.mark.parametrize(("day", "hour_count"), [((3, 31), 23), ((10, 27), 25), ((6, 1), 24)])
def test_a_horizon_of_calendar_days_ends_at_midnight(day, hour_count):
    midnight = datetime(2024, *day, tzinfo=PARIS)
    start_us, end_us = (from_datetime(midnight + timedelta(days)) for days in (0, 1))
    hourly = Schedule("1h", step="1d", horizon="24h", timezone=PARIS)
    periods_us = hourly.list_periods_us(start_us, hourly.horizon_us)
    assert periods_us == list(pairwise(range(start_us, end_us + 1, HOUR_US)))
    assert len(periods_us) == hour_count
    daily = Schedule("1d", horizon="2d", timezone=PARIS)
    assert daily.list_periods_us(start_us, daily.horizon_us) == [
        (start_us, end_us),
        (end_us, end_us + 24 * HOUR_US),
    ]


def test_every_hour_around_a_daylight_saving_change_is_scored_once():
    start = int(datetime(2024, 10, 25, tzinfo=PARIS).timestamp())
    links = [(start + 1800 * index, 1, 2) for index in range(2 * 97)]
    engine, _, outcomes = run_engine(links, window="1h", step="1d", horizon="1d", timezone=PARIS)
    assert sorted(t for _, t in outcomes) == [start + 3600 * hour for hour in range(24, 97)]
    assert [scores.windows for scores in engine.scores_by_lead.values()] == [3] * 24 + [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": "30m"}, "from 1 to 1,000 windows of 1h, not 30m"),
        ({"horizon": "1001h"}, "from 1 to 1,000 windows"),
        ({"horizon": "1w", "step": "1m"}, "a longer step or a shorter horizon"),
    ],
)
def test_a_horizon_past_its_limits_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        Engine("1h", **options)


def test_large_pending_forecasts_are_reported(monkeypatch, caplog):
    monkeypatch.setattr(stream_state, "_PENDING_WARNING_BYTES", 200 * 24)
    run_engine([(t, 1, 2) for t in range(0, 1000, 5)], horizon=240)
    assert caplog.text.count("forecasts that await their outcomes") == 1


def test_a_model_that_ignores_the_start_predicts_once_per_length():
    class Counting(Model):
        call_count = 0

        @ignores_start
        def predict(self, observation):
            Counting.call_count += 1
            return Prediction(observation.linked.pairs, [observation.end_us - observation.start_us])

    engine = Engine("1d", model=Counting(), timezone=PARIS)
    engine.update("2024-03-29T12:00", 1, 2)
    hours = [forecast[1, 2] / HOUR_US for forecast in engine.forecast_horizon("3d", at="next")]
    assert (hours, Counting.call_count) == ([24, 23, 24], 2)


def test_a_wrong_number_of_predictions_is_refused():
    class Truncating(LeadRecorder):
        def predict_horizon(self, observation, periods_us, training_mask):
            return [self.predict(observation)]

    with pytest.raises(InputError, match="one Prediction for each of its 3 periods"):
        run_engine([(1, 1, 2)], model=Truncating(), horizon=30)


def test_a_fork_publishes_each_horizon_once_and_the_committed_state_scores_it():
    driver = LiveDriver(horizon="3h")
    driver.replay_links([(t, 1, 2) for t in range(0, 7300, 10)])
    driver.wait_idly(8000)
    assert driver.starts == [3600 * (hour + lead) for hour in (1, 2, 3, 4) for lead in range(3)]
    driver.replay_links([(t, 1, 2) for t in range(7300, 18200, 10)])
    assert driver.starts == [3600 * (hour + lead) for hour in range(1, 6) for lead in range(3)]
    assert Counter(driver.scored_starts) == {3600: 1, 7200: 2, 10800: 3, 14400: 3}


def test_the_dashboard_shows_the_first_lead():
    processor = create_factory(window=10, horizon=30, model="persistence").create_processor()
    monitor = StreamMonitor(processor)
    for output in processor.process_links(make_links([(t, 1, 2) for t in range(45)])):
        monitor.record_output(output)
    update = monitor.collect_update()
    assert (update.forecast.start, update.status.window_count) == (40, 3)
    assert update.scores[:, 0].tolist() == [10**7, 2 * 10**7, 3 * 10**7]
    assert StreamMonitor(processor).collect_update().forecast.start == 40
