"""The checks that every model passes, under every kind of schedule."""

import random
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streampred import Engine, backtest
from streampred.models.registry import MODELS
from streampred.testing import ModelContract, check_model
from support import reference
from support.streams import (
    assert_close,
    draw_sorted_links,
    find_files_with_node,
    index_by_pair,
    to_columns,
    to_plain,
)

few_examples = settings(max_examples=30)

schedules = st.fixed_dictionaries(
    {"window": st.sampled_from([10, 20]), "directed": st.booleans()},
    optional={
        "step": st.sampled_from([2, 10, 15, 40]),
        "observe": st.sampled_from([5, 10, 60]),
        "lead": st.sampled_from([3, 30]),
        "origin": st.just(3),
    },
)


@pytest.fixture(params=[name for name in MODELS if name != "community"])
def model(request):
    """`community` costs milliseconds per window, so the system tier runs these checks on it."""
    return request.param


def compute_forecasts(links, **options):
    engine = Engine(**options)
    return [
        to_plain(forecast) for forecast in engine.update_many(*to_columns(links)) + engine.finish()
    ]


def test_the_published_contract_holds_exactly(model):
    check_model(model, tolerance=0)


@pytest.mark.parametrize(
    "rule",
    ["batch independence", "no look-ahead", "predict does not mutate", "checkpoint round trip"],
)
@few_examples
@given(links=draw_sorted_links(), options=schedules, lateness=st.sampled_from([0, 0, 7]))
def test_a_rule_holds_on_random_streams(model, rule, links, options, lateness):
    if rule == "checkpoint round trip":
        options = options | {"lateness": lateness}
    ModelContract(model, links, options, tolerance=0).check_rule(rule)


@few_examples
@given(links=draw_sorted_links(), options=schedules)
def test_an_iterator_gives_the_forecasts_of_a_batch(model, links, options):
    forecasts = Engine(model=model, **options).run(iter(links))
    assert list(map(to_plain, forecasts)) == compute_forecasts(links, model=model, **options)


@few_examples
@given(links=draw_sorted_links(), options=schedules)
def test_expiring_links_between_boundaries_changes_nothing(model, links, options):
    expected = compute_forecasts(links, model=model, **options)
    with mock.patch("streampred.processing.window_scheduler._EXPIRY_INTERVAL", 2):
        assert compute_forecasts(links, model=model, **options) == expected


@few_examples
@given(links=draw_sorted_links(), options=schedules)
def test_the_order_of_equal_times_changes_only_rounding(model, links, options):
    shuffled = sorted(random.Random(0).sample(links, len(links)), key=lambda link: link[0])
    runs = [compute_forecasts(stream, model=model, **options) for stream in (links, shuffled)]
    for first, second in zip(*runs, strict=True):
        assert first[:2] == second[:2]
        assert_close(first[2], second[2], rtol=1e-4)


@few_examples
@given(links=draw_sorted_links(), options=schedules)
def test_scores_match_a_direct_count(model, links, options):
    links = [link for link in links if link[1] != link[2]] or [(0, 1, 2)]
    window, directed, lead = options["window"], options["directed"], options.get("lead", 0)
    step, observe = options.get("step", window), options.get("observe", window)
    predictions = {
        forecast.start: forecast.prediction
        for forecast in Engine(model=model, **options).run(links)
    }
    first = links[0][0] + step - (links[0][0] - options.get("origin", 0)) % step
    expected, times = np.zeros((4, 3)), range(first, links[-1][0] - lead + 1, step)
    for now in times:
        prediction = predictions.get(now + lead)
        expected += reference.compute_score_sums(
            index_by_pair(prediction.pairs, prediction.links) if prediction else {},
            reference.count_links(links, now - observe, now, directed),
            reference.count_links(links, now + lead, now + lead + window, directed),
            threshold=2,
        )
    report = backtest(links, model=model, class_threshold=5, **options)
    np.testing.assert_allclose(report.scores.sums.sum(axis=0), expected.sum(axis=0), 1e-9)
    assert report.windows == len(times)
    if model != "classes":  # whose forecasts depend on the threshold
        report = backtest(links, model=model, class_threshold=2, **options)
        np.testing.assert_allclose(report.scores.sums, expected, 1e-9)


def test_it_works_before_any_link_and_before_any_learning(model):
    engine = Engine("1h", model=model)
    assert engine.forecast().top() == []
    engine.update_many([1000, 2000, 3000, 3500], ["a"] * 4, ["b"] * 4)
    assert engine.forecast()["b", "a"] > 0


def test_an_inactive_node_is_erased_and_an_active_one_is_not(model, tmp_path):
    engine = Engine("1h", model=model, step="30m", retain="6h")
    engine.update_many([0, 60], ["Zelda Zimmer"] * 2, ["ann", "bob"])
    times = range(100, 6 * 3600 + 1900, 100)
    engine.update_many(times, ["ann"] * len(times), ["bob"] * len(times))
    engine.save(tmp_path)
    assert not find_files_with_node("Zelda Zimmer", tmp_path)
    assert engine.forecast().top(1)[0][:2] == ("ann", "bob")
    engine.advance(14 * 3600)
    engine.save(tmp_path)
    assert not find_files_with_node("ann", tmp_path, text=False)


def test_a_huge_gap_is_skipped_and_counted(model):
    links = [(0, 1, 2), (10**10, 1, 2), (10**10 + 1, 1, 2)]
    report = backtest(links, 1, model=model)
    assert (report.windows, report.appeared) == (10**10 + 1, 2)
    assert len(report.history) < 2000
