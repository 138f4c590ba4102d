"""`Engine`: periods, ids, times, invalid input, gaps and pickling."""

import pickle
from datetime import UTC, datetime, timedelta

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streampred
from streampred import Engine, Ewma, InputError, Linear, Model, Prediction, backtest
from support import reference
from support.streams import (
    assert_close,
    draw_sorted_links,
    index_by_pair,
    simulate_school,
    to_columns,
    to_plain,
)


def create_engine(window=10, **options):
    return Engine(window, model="persistence", **options)


def test_forecasts_run_from_the_first_boundary_after_the_first_link_to_that_after_the_last():
    forecasts = list(create_engine().run([(10, 1, 2), (19, 1, 2), (20, 1, 3), (40, 1, 2)]))
    assert list(map(to_plain, forecasts)) == [
        (20, 30, {(1, 2): [2]}),
        (30, 40, {(1, 3): [1]}),
        (40, 50, {}),
        (50, 60, {(1, 2): [1]}),
    ]


def test_step_observe_lead_and_origin_define_the_periods():
    engine = create_engine(step=5, observe=20, lead=3, origin=1)
    forecasts = engine.update_many([0, 2, 6], [1, 1, 1], [2, 2, 2])
    assert list(map(to_plain, forecasts)) == [(4, 14, {(1, 2): [0.5]}), (9, 19, {(1, 2): [1.0]})]


@given(draw_sorted_links(), st.sampled_from(["linear", "classes"]), st.sampled_from([5, 10, 40]))
def test_allocations_sum_to_the_extrapolated_total(links, model, observe):
    for forecast in Engine(10, model=model, observe=observe).run(links):
        observed = reference.count_links(links, forecast.start - observe, forecast.start).total()
        assert forecast.total == pytest.approx(observed * 10 / observe, rel=1e-9)
        assert (forecast.prediction.links >= 0).all()


@given(draw_sorted_links(), st.sampled_from([0.5, 3]))
def test_ewma_is_a_decayed_rate(links, memory):
    for forecast in Engine(10, model=Ewma(memory)).run(links):
        for pair, value in index_by_pair(
            forecast.prediction.pairs, forecast.prediction.links
        ).items():
            times = [
                t
                for t, u, v in links
                if reference.orient_pair(u, v, False) == pair and t < forecast.start
            ]
            rate = sum(np.exp((t - forecast.start) / (10 * memory)) for t in times) / memory
            assert value == pytest.approx(rate, abs=3e-3)


def test_directions_are_counted_separately():
    engine = create_engine(directed=True)
    engine.update_many([0, 1, 2], ["b", "b", "a"], ["a", "a", "b"])
    assert engine.finish()[0].top() == [("b", "a", 2), ("a", "b", 1)]


def test_an_id_is_its_text():
    engine = create_engine()
    for u in (7, "7", np.int16(7), 7.0, "007", "7.0", "-0", 2**63, str(2**63), "é\0", -(2**63)):
        engine.update(1, u, "x")
    engine.update(1, 7, "7")
    links_by_node = {u if v == "x" else v: links for u, v, links in engine.forecast().top(99)}
    assert links_by_node == {
        "7": 4,
        "007": 1,
        "7.0": 1,
        "-0": 1,
        str(2**63): 2,
        "é\\x00": 1,
        str(-(2**63)): 1,
    }
    assert (engine.links, engine.self_loops) == (11, 1)


@given(
    st.lists(
        st.text(min_size=1).filter(lambda text: "\0" not in text) | st.integers().map(str),
        unique=True,
        min_size=2,
    )
)
def test_any_names_round_trip(names):
    engine = create_engine(directed=True)
    engine.update_many([0] * (len(names) - 1), pl.Series(names[1:]), np.array(names[:-1], object))
    assert {(u, v) for u, v, _ in engine.forecast().top(99)} == set(
        zip(names[1:], names, strict=False)
    )


def test_every_kind_of_source_gives_the_same_forecasts(write_file):
    links = simulate_school(days=1)
    t, u, v = to_columns(links)
    expected = list(map(to_plain, Engine("1h").run(links)))
    sources = [
        iter(links),
        links[::-1],
        ((float(t), str(u), np.int64(v)) for t, u, v in links),
        np.array(links),
        pl.DataFrame({"target": v, "time": t, "source": u}),
        pl.LazyFrame({"t": t, "u": u, "v": v}),
        pd.DataFrame({"t": t, "u": list(map(str, u)), "v": v}),
        write_file("".join(f"{t},{u},{v}\n" for t, u, v in links[::-1]).join(["t,u,v\n", ""])),
    ]
    for source in sources:
        forecasts = list(map(to_plain, Engine("1h").run(source)))
        assert [forecast[:2] for forecast in forecasts] == [forecast[:2] for forecast in expected]
        for actual_forecast, expected_forecast in zip(forecasts, expected, strict=True):
            assert_close(actual_forecast[2], expected_forecast[2], 1e-4)


def test_more_links_than_the_buffer_holds_are_all_processed():
    engine = create_engine(1000)
    for i in range(60_000):
        assert engine.update(i / 100 if i > 20_000 else i // 100, 1, "2" if i > 40_000 else 2) == []
    assert engine.finish()[0][1, 2] == 60_000


def test_a_time_that_rounds_up_to_a_boundary_closes_the_window():
    engine = create_engine()
    engine.update(0.5, "a", "b")
    assert engine.update(9.9999994, "a", "b") == []
    assert engine.update(9.9999996, "a", "b")[0]["a", "b"] == 2


def test_run_is_lazy():
    def generate_links():
        for t in range(10**12):
            yield t, 1, 2

    assert next(create_engine().run(generate_links()))[1, 2] == 10


@pytest.mark.parametrize(
    ("times", "start"),
    [
        ([datetime(2024, 3, 1, 9, 5), datetime(2024, 3, 1, 9, 6)], datetime(2024, 3, 1, 10)),
        (
            ["2024-03-01T10:05+01:00", "2024-03-01 09:06:00.5Z"],
            datetime(2024, 3, 1, 10, tzinfo=UTC),
        ),
        (
            np.array(["2024-03-01T09:05", "2024-03-01T09:06"], "datetime64[ns]"),
            datetime(2024, 3, 1, 10),
        ),
        (
            pd.Series(pd.to_datetime(["2024-03-01T09:05Z"] * 2)),
            datetime(2024, 3, 1, 10, tzinfo=UTC),
        ),
        (["5", "6.5"], 3600),
    ],
)
def test_output_times_have_the_style_of_the_input(times, start):
    batch_engine, link_engine = create_engine(timedelta(hours=1)), create_engine("1h")
    batch_engine.update_many(times, [1, 1], [2, 2])
    for time in times:
        link_engine.update(time, 1, 2)
    for engine in (batch_engine, link_engine):
        [forecast] = engine.finish()
        assert (forecast.start, forecast[1, 2]) == (start, 2)
        assert forecast.to_polars()["start"].to_list() == [start]


@pytest.mark.parametrize(
    "link",
    [
        (float("nan"), 1, 2),
        (float("-inf"), 1, 2),
        (-(10**15), 1, 2),
        (1_700_000_000_000, 1, 2),
        ("noon", 1, 2),
        (None, 1, 2),
        (2, None, 2),
        (2, 1, float("nan")),
    ],
)
@pytest.mark.parametrize("ids", [(1, 2), ("1", "2")])
def test_a_bad_link_is_refused_at_once_and_loses_nothing(link, ids):
    engine = create_engine()
    engine.update(0, *ids)
    engine.update(1, *ids)
    with pytest.raises(InputError):
        engine.update(*link)
    with pytest.raises(InputError):
        engine.update_many(*to_columns([(2, 1, 2), link]))
    assert engine.finish()[0][1, 2] == 2


def test_a_late_link_is_counted_and_feeds_only_later_forecasts():
    engine = create_engine(observe=20)
    engine.update(5, 1, 2)
    [first] = engine.update(12, 1, 2)
    engine.update(7, 3, 4)
    engine.update(11, 5, 6)
    assert to_plain(first)[2] == {(1, 2): [0.5]}
    assert to_plain(engine.finish()[0])[2] == {(1, 2): [1], (3, 4): [0.5], (5, 6): [0.5]}
    assert engine.late_links == 1


def test_the_forecast_as_of_now_starts_just_after_the_last_link():
    engine = create_engine()
    engine.update_many([3, 4, 13], [1, 1, 1], [2, 2, 2])
    assert to_plain(engine.forecast()) == (14, 24, {(1, 2): [2]})
    engine.update(14.5, 1, 2)
    assert to_plain(engine.forecast()) == (14.500001, 24.500001, {(1, 2): [2]})


def test_predict_at_a_time_sees_only_earlier_links():
    links = [(1, 1, 2), (6, 1, 2), (7, 1, 3), (25, 1, 4)]

    def predict_at(time):
        return to_plain(streampred.predict(links, 10, at=time, model="persistence"))

    assert predict_at(7) == (7, 17, {(1, 2): [2]})
    assert predict_at(6.5) == (6.5, 16.5, {(1, 2): [2]})
    assert predict_at("next") == (30, 40, {(1, 4): [1]})
    assert predict_at(10**9) == (10**9, 10**9 + 10, {(1, 4): [1]})


def test_a_forecast_scores_any_pairs():
    engine = create_engine()
    engine.update_many([0, 0, 0], ["b", "a", "c"], ["a", "b", "b"])
    forecast = engine.forecast()
    assert forecast.score(["b", "c", "a", "zed"], ["a", "b", "c", "a"]).tolist() == [2, 1, 0, 0]
    assert forecast.top(1) == [("a", "b", 2)]
    assert forecast.to_polars(min_links=1.5).rows() == [(1, 11, "a", "b", 2)]


def test_excluded_windows_are_neither_scored_nor_learned_from():
    links = simulate_school(days=2)
    options = {"model": "linear", "window": "1h"}
    excluded = backtest(links, exclude=["86400..999999"], **options)
    frozen = backtest(links, freeze_at=86400, **options)
    assert excluded.weights == frozen.weights != backtest(links, **options).weights
    assert excluded.windows == 15
    assert excluded.appeared == sum(9 * 3600 <= t < 86400 for t, _, _ in links)


@given(
    draw_sorted_links(),
    st.lists(st.tuples(st.integers(0, 900), st.integers(1, 300)), max_size=3),
    st.integers(0, 900),
)
def test_skipped_windows_are_counted_like_scored_ones(links, spans, warm_up):
    first, last = links[0][0], links[-1][0]
    links = [(first, 1, 2), *links, (last, 1, 2)]
    exclude = [(first + start, first + start + length) for start, length in spans]
    report = backtest(
        links, 4, step=2, model="persistence", exclude=exclude, score_from=first + warm_up
    )
    starts = [
        start
        for start in range(first // 2 * 2 + 2, last + 1, 2)
        if start >= first + warm_up and not any(a < start + 4 and start < b for a, b in exclude)
    ]
    assert report.windows == len(starts)
    assert report.appeared == sum(
        reference.count_links(links, start, start + 4).total() for start in starts
    )


class FirstPair(Model):
    """Predicts one link for the first pair that it saw, in every window."""

    pairs = None

    def tick(self, observation):
        self.pairs = self.pairs or observation.linked.pairs

    def predict(self, observation):
        return Prediction(self.pairs, [1.0])


def test_a_users_model_stops_predicting_after_the_idle_timeout():
    report = backtest([(0, 1, 2), (10_000, 1, 2)], 10, model=FirstPair())
    assert (report.model, report.predicted, report.windows, report.f_score) == (
        "firstpair",
        17,
        1000,
        0,
    )


def test_an_excluded_period_does_not_count_as_idle():
    report = backtest([(0, 1, 2), (10**10, 1, 2)], 10, model=FirstPair(), exclude=[(10, 10**10)])
    assert (report.windows, report.f_score) == (1, 1)


def test_a_short_step_limits_training():
    class CountingLinear(Linear):
        learn_count = 0

        def learn(self, prediction, outcome):
            self.learn_count += 1

    engine = Engine(100, step=1, model=CountingLinear())
    forecasts = engine.update_many(np.arange(1101), np.ones(1101), np.zeros(1101))
    assert (engine.scores.windows, engine.model.learn_count) == (1000, 40)
    assert all(forecast.prediction.memo is None for forecast in forecasts)


@pytest.mark.parametrize(
    "options",
    [
        {"window": "soon"},
        {"window": 0},
        {"window": -5},
        {"window": "1e99"},
        {"window": float("nan")},
        {"window": "1M"},
        {"window": "1w", "step": "1s"},
        {"window": 1, "model": "oracle"},
        {"window": 1, "timezone": "Mars/Olympus"},
        {"window": 1, "exclude": "5..2"},
        {"window": 1, "exclude": "5"},
        {"window": 1, "origin": "yesterday"},
        {"window": 1, "class_threshold": 0},
    ],
)
def test_bad_settings_are_refused(options):
    with pytest.raises(InputError):
        Engine(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": None}, "seed"),
        ({"timezone": 3}, "timezone"),
        ({"detector": "luvain"}, "detector.*louvain"),
        ({"on_score": 3}, "on_score"),
        ({"latenes": 3}, "latenes.*lateness"),
    ],
)
def test_an_invalid_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        Engine("1h", **options)


def test_a_misspelt_run_option_is_named_before_anything_is_read():
    with pytest.raises(InputError, match=r"folow.*follow"):
        create_engine().run("missing.csv", folow=True)


def test_a_metric_that_a_model_did_not_request_is_named():
    class Undeclared(Model):
        def predict(self, observation):
            return Prediction(observation.metrics.pairs, observation.metrics["cn"])

    with pytest.raises(InputError, match="'cn' was not computed"):
        backtest([(0, 1, 2), (20, 1, 2)], 10, model=Undeclared())


def test_on_score_receives_each_closed_window():
    scored = []
    engine = create_engine(on_score=lambda *arguments: scored.append(arguments))
    list(engine.run([(1, 1, 2), (11, 1, 2), (12, 1, 3), (21, 1, 2)]))
    assert [(forecast.start, outcome.appeared.total) for forecast, outcome in scored] == [
        (10, 2),
        (20, 1),
    ]


def test_an_engine_resumes_from_the_read_only_arrays_that_joblib_passes(tmp_path):
    links = simulate_school()
    engine = Engine("1h", lateness="5m")
    engine.update_many(*to_columns(links[:3000]))
    joblib.dump(engine, tmp_path / "engine")
    loaded = joblib.load(tmp_path / "engine", mmap_mode="r")
    actual, expected = (each.update_many(*to_columns(links[3000:])) for each in (loaded, engine))
    assert expected
    assert list(map(to_plain, actual)) == list(map(to_plain, expected))


def test_a_pickled_engine_keeps_its_buffered_links():
    engine = create_engine()
    for t in range(5):
        engine.update(t, 1, 2)
    assert pickle.loads(pickle.dumps(engine)).finish()[0][1, 2] == 5
