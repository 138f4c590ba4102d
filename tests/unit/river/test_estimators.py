"""The River estimators, as River's own checks, pipelines and evaluation use them."""

import datetime as dt
import logging
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pytest
from river import anomaly, checks, compose, datasets, evaluate, linear_model, metrics

import streampred
from streampred import InputError
from streampred.river import LinkAnomalyDetector, LinkClassifier, LinkRecommender, PairFeatures

ESTIMATOR_TYPES = [LinkClassifier, LinkRecommender, LinkAnomalyDetector, PairFeatures]
START = dt.datetime(2024, 1, 1)
for_each_estimator = pytest.mark.parametrize("estimator_type", ESTIMATOR_TYPES)


def create_examples(link_count=600, negative_count=1):
    """Return links to one of the source's three partners, and negatives with random targets."""
    rng, examples = np.random.default_rng(0), []
    for t in range(link_count):
        u = int(rng.integers(40))
        targets = rng.integers(40, size=1 + negative_count).tolist()
        targets[0] = (u + 1 + int(rng.integers(3))) % 40
        for index in rng.permutation(len(targets)):
            examples.append(({"t": 10 * t, "u": u, "v": targets[index]}, bool(index == 0)))
    return examples


def learn_example(model, x, y=True):
    if isinstance(model, LinkRecommender):
        model.learn_one(x["u"], x["v"], y, x)
    elif isinstance(model, LinkAnomalyDetector):
        model.learn_one(x)
    else:
        model.learn_one(x, y)


def predict_example(model, x):
    if isinstance(model, LinkRecommender):
        return model.predict_one(x["u"], x["v"], x)
    if isinstance(model, LinkClassifier):
        return model.predict_proba_one(x)[True]
    return model.transform_one(x) if isinstance(model, PairFeatures) else model.score_one(x)


def predict_progressively(model, examples):
    predictions = []
    for x, y in examples:
        predictions.append(predict_example(model, x))
        learn_example(model, x, y)
    return predictions


def test_the_package_is_a_lazy_attribute():
    script = (
        "import sys, streampred; assert 'river' not in sys.modules;"
        "print(streampred.river.LinkClassifier.__name__)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "LinkClassifier\n"


@for_each_estimator
def test_rivers_checks_pass_on_its_own_data(estimator_type, monkeypatch):
    monkeypatch.setattr(datasets, "CreditCard", datasets.Phishing)  # which needs no download
    checks.check_estimator(estimator_type())


@pytest.mark.parametrize("estimator_type", [LinkClassifier, LinkAnomalyDetector, PairFeatures])
def test_rivers_checks_pass_on_links_without_skips(estimator_type, monkeypatch):
    examples = [(x | {"a": 1, "b": 2, "c": 3}, y) for x, y in create_examples(200)]
    if estimator_type is LinkAnomalyDetector:
        burst = [({"t": 2000, "u": 1, "v": 30}, True)] * 30
        examples = [(x, False) for x, y in examples if y] + burst
    monkeypatch.setattr(checks, "_yield_datasets", lambda model, scale=1: [iter(examples)])
    for check in checks.yield_checks(model := estimator_type()):
        check(model.clone())


@for_each_estimator
def test_predictions_and_copies_change_no_result(estimator_type, tmp_path):
    examples = create_examples(300)
    expected = predict_progressively(estimator_type(), examples)[400:]
    model = estimator_type()
    for x, y in examples[:400]:
        predict_example(model, {"t": 10**6, "u": "other", "v": x["v"]})
        learn_example(model, x, y)
    joblib.dump(model, tmp_path / "model")
    copies = pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model", mmap_mode="r")
    for estimator in (*copies, model.clone(include_attributes=True), model):
        assert predict_progressively(estimator, examples[400:]) == expected


@for_each_estimator
@pytest.mark.parametrize(
    "convert_time",
    [
        lambda t: START + dt.timedelta(seconds=t),
        lambda t: (START + dt.timedelta(seconds=t)).isoformat(),
        lambda t: np.datetime64(START) + np.timedelta64(t, "s"),
    ],
)
def test_datetimes_and_text_ids_give_the_results_of_numbers(estimator_type, convert_time):
    examples, start = create_examples(50), START.replace(tzinfo=dt.UTC).timestamp()
    numbers = [(x | {"t": start + x["t"]}, y) for x, y in examples]
    others = [
        ({"t": convert_time(x["t"]), "u": str(x["u"]), "v": np.int64(x["v"])}, np.bool_(y))
        for x, y in examples
    ]
    expected = predict_progressively(estimator_type(), numbers)
    assert predict_progressively(estimator_type(), others) == expected


@for_each_estimator
def test_links_without_times_are_a_second_apart(estimator_type):
    links = [{"u": x["u"], "v": x["v"]} for x, y in create_examples(200) if y]
    timed = [(x | {"t": t}, True) for t, x in enumerate(links, 1)]
    expected = predict_progressively(estimator_type(), timed)
    assert predict_progressively(estimator_type(), [(x, True) for x in links]) == expected


@pytest.mark.parametrize("estimator_type", [LinkClassifier, LinkAnomalyDetector, PairFeatures])
def test_keys_are_configurable_and_a_wrong_one_is_reported_once(estimator_type, caplog):
    examples = create_examples(50)
    renamed = [({"at": x["t"], "from": x["u"], "to": x["v"]}, y) for x, y in examples]
    model = estimator_type(t="at", u="from", v="to").clone()
    assert predict_progressively(model, renamed) == predict_progressively(
        estimator_type(), examples
    )
    with caplog.at_level(logging.WARNING, "streampred"):
        predict_progressively(estimator_type(), renamed)
    [message] = caplog.messages
    assert "u='u' and v='v', and its keys are ['at', 'from', 'to']" in message


@for_each_estimator
@pytest.mark.parametrize(
    ("change", "cause"),
    [({"t": "soon"}, "soon"), ({"t": 1.7e12}, "milliseconds"), ({"v": ""}, "id is missing")],
)
def test_an_invalid_link_is_refused_and_changes_nothing(estimator_type, change, cause):
    examples, model = create_examples(30), estimator_type()
    expected = predict_progressively(estimator_type(), examples)[30:]
    predict_progressively(model, examples[:30])
    with pytest.raises(InputError, match=cause):
        learn_example(model, examples[30][0] | change)
    assert predict_progressively(model, examples[30:]) == expected


@pytest.mark.parametrize("y", ["no", None, float("nan")])
def test_an_invalid_label_is_refused(y):
    with pytest.raises(InputError, match="y must be a bool"):
        LinkClassifier().learn_one({"u": 1, "v": 2}, y)


@pytest.mark.parametrize("options", [{"training_share": 2}, {"timezone": "Mars"}, {"seed": "a"}])
def test_invalid_parameters_are_refused(options):
    with pytest.raises(InputError):
        LinkClassifier(**options)


@for_each_estimator
def test_forget_erases_a_node(estimator_type):
    model = estimator_type()
    predict_progressively(model, [({"t": t, "u": "ann", "v": "bob"}, True) for t in range(100)])
    assert model.forget("ann")
    assert not model.forget("ann")
    erased, unseen = (predict_example(model, {"t": 100, "u": u, "v": "bob"}) for u in ("ann", "cy"))
    assert erased == unseen


@pytest.mark.parametrize("delay", [None, 100, lambda x, y: 1 if y else 300])
@pytest.mark.parametrize("has_structure", [True, False])
@pytest.mark.parametrize(
    "model", [LinkClassifier(), PairFeatures() | linear_model.LogisticRegression()], ids=str
)
def test_progressive_validation_finds_structure_but_no_leak(model, has_structure, delay):
    examples = create_examples()
    if not has_structure:
        labels = np.random.default_rng(0).random(len(examples)) < 0.5
        examples = [(x, y) for (x, _), y in zip(examples, labels.tolist(), strict=True)]
    auc = evaluate.progressive_val_score(
        examples, model.clone(), metrics.ROCAUC(), moment="t", delay=delay
    ).get()
    assert auc > 0.7 if has_structure else abs(auc - 0.5) < 0.05


@pytest.mark.parametrize("negative_count", [1, 9])
def test_probabilities_are_calibrated_to_the_labels(negative_count):
    examples = create_examples(1500, negative_count)
    probabilities = np.array(predict_progressively(LinkClassifier(), examples))[1000:]
    labels = np.array([y for _, y in examples])[1000:]
    bins = (10 * probabilities).astype(int)
    assert np.abs(np.bincount(bins, labels - probabilities)).sum() / len(labels) < 0.03
    assert probabilities.mean() == pytest.approx(1 / (1 + negative_count), abs=0.01)


def test_probabilities_stay_calibrated_when_labels_are_delayed():
    rng, examples = np.random.default_rng(0), []
    for burst in range(300):  # a fresh history predicts a burst's links, and a stale one cannot
        u, v = rng.integers(40, size=2).tolist()
        for t in range(100 * burst, 100 * burst + 5):
            examples.append(({"t": t, "u": u, "v": v}, True))
            examples.append(({"t": t, "u": u, "v": int(rng.integers(40))}, False))
    loss = evaluate.progressive_val_score(
        examples, LinkClassifier(), metrics.LogLoss(), moment="t", delay=50
    )
    assert loss.get() < 0.8


@pytest.mark.parametrize("directed", [True, False])
def test_only_an_undirected_probability_is_symmetric(directed):
    predict_progressively(model := LinkClassifier(directed=directed), create_examples(200))
    forward, reverse = (predict_example(model, {"u": u, "v": v}) for u, v in [(1, 2), (2, 1)])
    assert (forward == reverse) != directed


@pytest.mark.parametrize("estimator_type", [LinkClassifier, PairFeatures])
def test_negatives_do_not_enter_the_history(estimator_type):
    learn_example(model := estimator_type(), {"t": 1, "u": "ann", "v": "bob"}, False)
    assert not model.forget("ann")


class RecordingClassifier(linear_model.LogisticRegression):
    def learn_one(self, x, y):
        self.last_features = x


@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.parametrize("wrap", [lambda step: step, lambda step: step + compose.Select("u")])
def test_a_pipeline_trains_on_the_features_that_it_predicted_from(wrap, has_times):
    reference, recorder = PairFeatures(), RecordingClassifier()
    pipeline = wrap(PairFeatures()) | recorder
    for x, y in create_examples(100):
        x = x if has_times else {"u": x["u"], "v": x["v"]}
        expected = reference.transform_one(x)
        pipeline.learn_one(x, y)
        assert expected.items() <= recorder.last_features.items()
        if y:
            reference.learn_one(x)


@pytest.mark.parametrize(("ignore_labels", "link_count"), [(False, 2), (True, 3)])
def test_features_count_the_earlier_links(ignore_labels, link_count):
    features = PairFeatures(standardize=False, ignore_labels=ignore_labels)
    for t, y in [(10, True), (20, None), (30, False), (40, True)]:
        features.learn_one({"t": t, "u": "ann", "v": "bob"}, y)
    values = features.transform_one({"t": 40, "u": "bob", "v": "ann"})
    assert np.exp(values["pair.links"]) == pytest.approx(link_count + 0.25, rel=0.01)
    assert {type(value) for value in values.values()} == {float}


def test_rank_orders_any_number_of_items_by_prediction():
    predict_progressively(model := LinkRecommender(), create_examples(negative_count=0))
    ranking = model.rank(5, set(range(150)))
    assert set(ranking[:3]) == {6, 7, 8}
    assert ranking == model.rank(5, [*reversed(range(150)), 6])
    scores = [model.predict_one(5, item) for item in ranking]
    assert scores == sorted(scores, reverse=True)
    assert model.rank(5, set()) == []


def test_the_recommender_learns_from_clicks_on_its_own_recommendations():
    liked = {"tom": {"music", "politics"}, "anna": {"politics", "sports"}}
    items = {"politics", "sports", "music", "food", "finance", "health", "camping"}
    model, clicks = LinkRecommender(), []
    for user in ["tom", "anna"] * 100:
        item = model.rank(user, items)[0]
        clicks.append(item in liked[user])
        model.learn_one(user, item, clicks[-1])
    assert np.mean(clicks[100:]) > 0.9


def test_forget_erases_rejections():
    (model := LinkRecommender()).learn_one("ann", "jazz", 0)
    assert model.predict_one("ann", "jazz") < model.predict_one("ann", "folk")
    assert model.forget("jazz")
    assert model.predict_one("ann", "jazz") == model.predict_one("ann", "folk")


def test_anomaly_scores_equal_those_of_the_scorer():
    examples = create_examples(negative_count=0)
    columns = ([x[key] for x, _ in examples] for key in "tuv")
    expected = streampred.AnomalyScorer("5m", directed=True).update_many(*columns)
    scores = predict_progressively(LinkAnomalyDetector("5m", directed=True), examples)
    assert scores == pytest.approx(expected.tolist())


@pytest.mark.parametrize(
    "model",
    [
        anomaly.QuantileFilter(LinkAnomalyDetector(), q=0.99),
        anomaly.QuantileFilter(LinkAnomalyDetector(), q=0.99, protect_anomaly_detector=False),
        anomaly.ThresholdFilter(LinkAnomalyDetector(), threshold=10),
    ],
)
def test_a_filter_flags_a_burst(model):
    links = [x for x, _ in create_examples(3000, negative_count=0)]
    flags = []
    for x in links + [{"t": 30_000, "u": 1, "v": 30}] * 50:
        flags.append(model.classify(model.score_one(x)))
        model.learn_one(x)
    assert np.mean(flags[1000:3000]) < 0.05
    assert all(flags[-20:])


@pytest.mark.parametrize("estimator_type", [LinkClassifier, LinkAnomalyDetector])
def test_memory_usage_omits_the_compiler(estimator_type):
    model, x = estimator_type(), {"t": 1, "u": 1, "v": 2}
    model.learn_one(*([x, True] if estimator_type is LinkClassifier else [x]))
    (model.predict_one if estimator_type is LinkClassifier else model.score_one)(x)
    assert model._raw_memory_usage < 5_000_000
