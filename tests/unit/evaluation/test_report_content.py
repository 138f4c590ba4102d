"""What the reports say. tests/integration/test_report_browser.py checks what they draw."""

import re

import numpy as np
import polars as pl
import pytest

import streampred
from streampred.communities import FEATURE_GROUPS
from streampred.config import MODEL_CHOICE
from streampred.data import Score
from streampred.evaluation.backtest.document import create_backtest_document
from streampred.features.schema import PAIR_SCHEMA
from streampred.metrics import PAPER_METRICS
from streampred.models.community.features import CommunityFeatureExtractor
from streampred.reports import glossary
from streampred.reports.html import render_html
from streampred.reports.summary import describe_skill
from support import html_injection

HOUR = 3600
LINKS = html_injection.generate_links(30)


def get_section_data(document, title):
    [section] = [item for item in document["sections"] if item["title"].startswith(title)]
    return section["data"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"step": "20m", "observe": "3h", "lead": "10m"},
        {"exclude": "18000..30000", "score_from": 7200, "class_threshold": 2},
        {"horizon": "3h"},
    ],
    ids=str,
)
def test_baseline_equals_a_backtest_of_persistence(options):
    links = LINKS + html_injection.generate_links(3, first_hour=200)
    report, expected = (
        streampred.backtest(links, "1h", model=model, **options)
        for model in ("ewma", "persistence")
    )
    for lead, lead_report in report.by_lead.items():
        np.testing.assert_allclose(lead_report.persistence.sums, expected.by_lead[lead].scores.sums)
    summary = report.to_document()["summary"]
    assert f"ewma scores F {report.f_score:.3f}" in summary
    assert f"the {expected.f_score:.3f} of the persistence baseline" in summary


@pytest.mark.parametrize(
    ("model", "score", "window_count", "expected"),
    [
        ("own", Score(6, 10, 10), 2, "0.600 out of 1, better than the 0.500"),
        ("own", Score(5.01, 10, 10), 2, "0.501 out of 1, about the same as the 0.500"),
        ("own", Score(0, 0, 10), 1, "Over 1 window, own scores F 0.000 out of 1, worse than"),
        ("persistence", Score(5, 10, 10), 2, "recent links, scores F 0.500 out of 1. It"),
        ("own", Score(0, 3, 0), 2, "had no links"),
        ("own", Score(0, 0, 0), 0, "No window has been scored"),
    ],
)
def test_summary_compares_with_the_baseline(model, score, window_count, expected):
    assert expected in describe_skill(model, score, Score(5, 10, 10), window_count)


def test_every_built_in_name_is_defined():
    extractor = CommunityFeatureExtractor("all", directed=True)
    for names, definitions in (
        (MODEL_CHOICE.names, glossary.define_models(MODEL_CHOICE.names)),
        (PAPER_METRICS, glossary.define_weights("linear", PAPER_METRICS)),
        (PAIR_SCHEMA.groups, glossary.define_weights("adaptive", PAIR_SCHEMA.groups)),
        (PAIR_SCHEMA.labels, glossary.define_features("adaptive", PAIR_SCHEMA.labels)),
        ([*FEATURE_GROUPS, "counts"], glossary.define_weights("community", extractor.groups)),
        (extractor.names, glossary.define_features("community", extractor.names)),
    ):
        assert set(dict(definitions)) == set(names)
    assert not glossary.define_weights("own", ["size"])  # its meaning is the user's


def test_worst_windows_are_busy_ones_with_the_lowest_f_score(monkeypatch):
    monkeypatch.setattr("streampred.evaluation.backtest.document.MAX_CHART_POINTS", 10)
    failed = [(30 * HOUR + second, "x", "y") for second in range(50)]
    quiet = [(40 * HOUR, "p", "q")]
    report = streampred.backtest(LINKS + failed + quiet, "1h", model="persistence")
    rows = get_section_data(report.to_document(), "Worst windows")["rows"]
    assert [(row["start"], row["F"], row["appeared"]) for row in rows[:2]] == [
        (30 * HOUR, 0, 50),
        (31 * HOUR, 0, 0),
    ]
    others = report.per_window().filter(pl.col("start") < 30 * HOUR)["f_score"].sort()
    assert [row["F"] for row in rows[2:]] == pytest.approx(others[:18].to_list(), abs=1e-5)


def test_summed_windows_span_no_gap_or_excluded_period(monkeypatch):
    monkeypatch.setattr("streampred.evaluation.backtest.document.MAX_CHART_POINTS", 20)
    links = LINKS + html_injection.generate_links(30, first_hour=500)
    report = streampred.backtest(links, "1h", model="linear", exclude=[(10.5 * HOUR, 11.5 * HOUR)])
    series = get_section_data(report.to_document(), "Links in each")
    assert series["excluded"] == [[10 * HOUR, 12 * HOUR, "excluded"]]
    assert len(series["start"]) <= 21
    assert sum(series["appeared"]) == report.appeared
    for start, end in zip(series["start"], series["end"], strict=True):
        assert end - start <= series["step"]
        assert end <= 10 * HOUR or start >= 12 * HOUR


def test_report_of_hundreds_of_keys_has_them_all():
    rng, key_count = np.random.default_rng(0), 200
    size = 100 * key_count
    frame = pl.DataFrame(
        {"t": np.sort(rng.integers(0, 12 * HOUR, size)), "site": rng.integers(0, key_count, size)}
        | {"u": rng.integers(0, 4, size), "v": rng.integers(4, 8, size)}
    )
    reports = streampred.sweep([frame], ["1h"], ["ewma"], key="site", details=True)
    document = create_backtest_document(reports)
    assert [case["name"] for case in document["cases"]] == [report.key for report in reports]
    assert [(row["key"], row["ewma F"]) for row in get_section_data(document, "All keys")] == [
        (report.key, report.f_score) for report in reports
    ]
    true_positives = sum(report.scores.overall.tp for report in reports)
    f_score = 2 * true_positives / sum(report.predicted + report.appeared for report in reports)
    assert re.match(f"Overall, ewma scores F {f_score:.3f}.* of 200 keys", document["summary"])
    assert len(render_html(document).encode()) < 1_000_000


def test_models_with_one_name_stay_apart():
    models = [streampred.Ewma(memory) for memory in (1, 4)]
    reports = streampred.backtest(LINKS, "1h", model=models)
    rows = get_section_data(create_backtest_document(reports, 2), "Models")
    assert [row["model"] for row in rows] == ["ewma", "ewma 2", "persistence"]
    assert [row["F"] for row in rows[:2]] == [report.f_score for report in reports]


def test_repeated_case_is_shown_once():
    reports = streampred.sweep([LINKS], ["1h", "60m", "2h"], ["ewma"])
    assert [case["name"] for case in create_backtest_document(reports)["cases"]] == ["1h", "2h"]


def test_long_backtest_stays_small():
    rng, size = np.random.default_rng(0), 200_000
    frame = pl.DataFrame(
        {"t": 1_700_000_000 + np.sort(rng.integers(0, 5999 * HOUR, size))}
        | {"u": rng.integers(0, 5, size), "v": rng.integers(5, 10, size)}
    )
    report = streampred.backtest(frame, "1h", model="ewma", details=True)
    assert len(get_section_data(report.to_document(), "Links in each window")["start"]) > 5990
    assert len(report.to_html().encode()) < 2_000_000
    assert len(report._repr_html_().encode()) < 500_000


def test_comparison_names_a_baseline_that_is_not_an_entry():
    comparison = streampred.compare_models(LINKS, "1h", ["ewma", "linear"])
    baseline = streampred.backtest(LINKS, "1h", model="persistence")
    best = max(comparison, key=lambda entry: entry.f_score)
    summary = comparison.to_document()["summary"]
    assert f"{best.model} has the highest F of the 2 entries, {best.f_score:.3f}" in summary
    assert re.search(f"the persistence baseline, .*, scores {baseline.f_score:.3f}", summary)
