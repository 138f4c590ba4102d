"""Keyword handling that all functions over a whole trace share."""

import pickle
from functools import partial

import polars as pl
import pytest
from sklearn.naive_bayes import GaussianNB

import streampred
from streampred import InputError
from streampred.api.prediction import predict_keys
from streampred.evaluation.backtest.backtest import backtest_models
from support import html_injection

LINKS = html_injection.generate_links(6)
FRAME = pl.DataFrame(LINKS, schema=["when", "a", "b"], orient="row").select("b", "when", "a")
COLUMN_OPTIONS = {"time": "when", "source": "a", "target": "b"}


def run_sweep(windows, source, /, **options):
    return streampred.sweep([source], windows, ["ewma"], **options)[-1]


FUNCTIONS = {
    "backtest": partial(streampred.backtest, window="1h", model="ewma"),
    "sweep of one window": partial(run_sweep, ["1h"]),
    "sweep of two windows": partial(run_sweep, ["1h", "2h"]),
    "predict": partial(streampred.predict, window="1h", model="ewma"),
    "predict_keys": partial(predict_keys, window="1h", model="ewma"),
    "experiment": partial(streampred.experiment, start=0, window="1h", model="ewma"),
    "measure": partial(streampred.measure, start=0, end=3600),
    "inspect": streampred.inspect,
    "study_communities": partial(
        streampred.study_communities, window="20m", classifier=GaussianNB(), baselines=False
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_source_option_selects_a_column(name):
    actual = FUNCTIONS[name](FRAME, directed=True, **COLUMN_OPTIONS)
    expected = FUNCTIONS[name](FRAME.select(t="when", u="a", v="b"), directed=True)
    # The first line of an inspection names the columns, which differ.
    assert repr(actual).split("\n", 1)[-1] == repr(expected).split("\n", 1)[-1]
    assert "source='a'" in getattr(actual, "call", "source='a'")


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(
    ("options", "message"),
    [({"timzone": "UTC"}, "timzone.*timezone"), ({"timezone": 3}, "timezone")],
)
def test_invalid_option_raises_input_error(name, options, message):
    with pytest.raises(InputError, match=message):
        FUNCTIONS[name](LINKS, **options)


@pytest.mark.parametrize("arguments", [("a.csv", ["1h"]), ([LINKS], 60), ([LINKS], ["1h"], [])])
def test_sweep_requires_non_empty_lists(arguments):
    with pytest.raises(InputError, match="must be a non-empty list"):
        streampred.sweep(*arguments)


def test_iterator_options_apply_to_every_model():
    exclude = iter([(3600, 7200)])
    reports = backtest_models(LINKS, "1h", ["ewma", "persistence"], exclude=exclude)
    assert [report.windows for report in reports] == [4, 4]


@pytest.mark.parametrize("name", ["backtest", "predict"])
def test_on_score_is_called_once_per_window_of_unsorted_input(name, write_file):
    paths = [
        write_file(html_injection.to_json_lines(links), f"{index}.jsonl")
        for index, links in enumerate(
            (html_injection.generate_links(3, 1), html_injection.generate_links(1))
        )
    ]
    starts = []
    FUNCTIONS[name](paths, on_score=lambda forecast, outcome: starts.append(forecast.start))
    assert starts == [3600, 7200, 10800][: 3 if name == "backtest" else 2]


def test_lateness_does_not_affect_a_sorted_trace():
    for name, get_value in (
        ("predict", streampred.Forecast.top),
        ("backtest", streampred.Report.to_dict),
    ):
        assert get_value(FUNCTIONS[name](LINKS, lateness="2h")) == get_value(FUNCTIONS[name](LINKS))


def test_report_can_be_pickled():
    report = FUNCTIONS["backtest"](LINKS, details=True)
    assert pickle.loads(pickle.dumps(report)).to_document() == report.to_document()
