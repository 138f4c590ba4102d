from collections import Counter

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

import streampred
from streampred.evaluation.scoring import pair_scores
from streampred.processing.score_history import flatten_weights
from support import html_injection

LINKS = html_injection.generate_links(30)


def get_section_data(result, title):
    [section] = [
        section for section in result.to_document()["sections"] if section["title"] == title
    ]
    return section["data"]


@pytest.mark.parametrize("max_pair_count", [pair_scores.MAX_PAIR_COUNT, 5], ids=["memory", "spill"])
def test_pair_tables_match_sums_over_forecasts(monkeypatch, max_pair_count):
    monkeypatch.setattr(pair_scores, "_MAX_BUFFERED_ROWS", 200)
    monkeypatch.setattr(pair_scores, "MAX_PAIR_COUNT", max_pair_count)
    sums = {name: Counter() for name in ("appeared", "predicted", "tp")}
    for hour, forecast in enumerate(list(streampred.Engine("1h", model="ewma").run(LINKS))[:-1], 1):
        actual = Counter(tuple(sorted(link[1:])) for link in html_injection.generate_links(1, hour))
        sums["appeared"] += actual
        for u, v, links in forecast.top(99):
            pair = tuple(sorted((u, v)))
            sums["predicted"][pair] += links
            sums["tp"][pair] += min(links, actual[pair])
    report = streampred.backtest(LINKS, "1h", model="ewma", details=True)
    active, best = (
        get_section_data(report, f"{kind} pairs") for kind in ("Most active", "Best-predicted")
    )
    assert [row["appeared"] for row in active] == [n for _, n in sums["appeared"].most_common(10)]
    for row in active + best:
        appeared, predicted, tp = (
            totals[tuple(sorted((row["u"], row["v"])))] for totals in sums.values()
        )
        assert (row["predicted"], row["F"]) == pytest.approx(
            (predicted, 2 * tp / (predicted + appeared)), abs=1e-5
        )


def test_long_backtest_is_downsampled(monkeypatch):
    monkeypatch.setattr("streampred.evaluation.backtest.document.MAX_CHART_POINTS", 10)
    report = streampred.backtest(LINKS, "1h", model="ewma")
    series = get_section_data(report, "Links in each 3 windows")
    assert (len(series["start"]), sum(series["appeared"])) == (10, report.appeared)


def test_the_curves_agree_with_the_scores():
    study = streampred.study_communities(LINKS, "20m", classifier=GaussianNB(), baselines=False)
    false_rates, true_rates = study.curves["roc"]
    assert np.trapezoid(true_rates, false_rates) == pytest.approx(study.auc, abs=1e-3)
    report = streampred.backtest(LINKS, "1h")
    recall, precision = report.ranking.compute_precision_recall_curve()
    assert np.diff(recall, prepend=0) @ precision == pytest.approx(
        report.average_precision, abs=1e-3
    )


@pytest.mark.parametrize("model", ["adaptive", "linear", "classes", "community"])
def test_trainable_model_has_weights_and_explanations(model):
    engine = streampred.Engine("1h", model=model)
    *_, forecast = engine.run(LINKS)
    assert sum(flatten_weights(engine.model.weights).values()) == pytest.approx(1)
    rows = forecast.top(99)
    high, low = (
        np.prod([reason.factor for reason in forecast.explain(u, v, top=999)])
        for u, v, _ in (rows[0], rows[-1])
    )
    assert high > 1 > low


def test_community_explanations_use_unscaled_feature_values():
    triangle = [
        (3600 * hour + n, *pair) for hour in range(4) for n, pair in enumerate(["ab", "bc", "ac"])
    ]
    forecast = streampred.predict(triangle, "1h", at="next", model="community", forecaster="lv")
    values = {reason.feature: reason.value for reason in forecast.explain("a", "b", top=99)}
    names = "Jaccard", "density", "community size", "links in the last snapshot"
    assert [values[name] for name in names] == pytest.approx([1 / 3, 1, 3, 1], rel=0.01)


@pytest.mark.parametrize(
    ("report_path", "message"),
    [("out.csv", "ends in .html"), ("missing/out.html", "no such"), ("in.html", "is the input")],
)
def test_invalid_report_path_is_rejected(run_command, write_file, report_path, message):
    path = write_file("t,u,v\n1,a,b\n", "in.html")
    assert (
        message
        in run_command("backtest", path, "--window", "1h", "--report", report_path, status=2).stderr
    )
