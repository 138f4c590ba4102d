"""Measure the speed and accuracy of the River estimators, each beside a River peer."""

import argparse
import time
from collections.abc import Callable

import numpy as np
import polars as pl
from river import anomaly, feature_extraction, linear_model, preprocessing, reco, stats
from sklearn.metrics import log_loss, roc_auc_score

import shared_data
from streampred.river import LinkAnomalyDetector, LinkClassifier, LinkRecommender, PairFeatures

WARM_UP_COUNT = 300  # examples that load the kernels before any timing
CANDIDATE_COUNT, RANKING_STEP = 100, 50  # the items in a ranking, and the links between two


def read_links(name: str, link_count: int) -> list[tuple]:
    """Return the first rows of a shared stream, whose columns start with `t`, `u` and `v`."""
    path = next((shared_data.SHARED_DIRECTORY / "data").glob(f"*/{name}.tsv.gz"))
    return pl.read_csv(path, separator="\t", has_header=False).head(link_count).rows()


def add_negatives(links: list[tuple]) -> list[tuple[dict, bool]]:
    """Pair each link with one of the same time and source, and the target of a random link."""
    rng, examples = np.random.default_rng(0), []
    for (t, u, v, *_), index in zip(links, rng.integers(len(links), size=len(links)), strict=True):
        pair = [({"t": t, "u": u, "v": v}, True), ({"t": t, "u": u, "v": links[index][2]}, False)]
        examples += pair[:: rng.choice([1, -1])]
    return examples


def measure_rate(model, examples: list, step: Callable) -> tuple[float, list]:
    """Return the calls of `step` per CPU second of all threads, and their results."""
    warm_model, model = model.clone(), model.clone()
    for example in examples[:WARM_UP_COUNT]:
        step(warm_model, *example)
    start = time.process_time()
    results = [step(model, *example) for example in examples]
    if hasattr(model, "forget"):
        model.forget("absent")  # which processes the buffered links, and waits for training
    return len(examples) / (time.process_time() - start), results


def print_row(name: str, model, examples: list, learn: Callable, predict: Callable, score) -> None:
    def predict_and_learn(model, *example):
        prediction = predict(model, *example)
        learn(model, *example)
        return prediction

    learning_rate, _ = measure_rate(model, examples, learn)
    loop_rate, predictions = measure_rate(model, examples, predict_and_learn)
    print(
        f"| {name} | {learning_rate:,.0f} | {loop_rate:,.0f} | {score(predictions)} |", flush=True
    )


def create_count_features():
    """River's own incremental features: the link counts of the pair, the source and the target."""
    pair, source, target = (
        feature_extraction.TargetAgg(by, stats.Sum()) for by in (["u", "v"], "u", "v")
    )
    return pair + source + target


def compare_classifiers(links: list[tuple]) -> None:
    examples = add_negatives(links)
    labels = [y for _, y in examples]

    def learn(model, x, y):
        model.learn_one(x, y)

    def score(probabilities):
        auc, loss = roc_auc_score(labels, probabilities), log_loss(labels, probabilities)
        return f"AUC {auc:.3f}, log loss {loss:.3f}"

    def create_regression(features):
        return features | preprocessing.StandardScaler() | linear_model.LogisticRegression()

    for name, model in {
        "LinkClassifier, directed": LinkClassifier(directed=True),
        "LinkClassifier, undirected": LinkClassifier(),
        "LogisticRegression on PairFeatures": create_regression(PairFeatures(directed=True)),
        "LogisticRegression on TargetAgg": create_regression(create_count_features()),
    }.items():
        print_row(name, model, examples, learn, lambda m, x, y: m.predict_proba_one(x)[True], score)
    positives = [example for example in examples if example[1]]
    for name, model in {
        "PairFeatures": PairFeatures(directed=True),
        "TargetAgg": create_count_features(),
    }.items():
        print_row(
            name,
            model,
            positives,
            learn,
            lambda model, x, y: len(model.transform_one(x)),
            lambda counts: f"{max(counts)} features",
        )


def compare_recommenders(links: list[tuple]) -> None:
    """FunkMF needs negatives. `LinkRecommender` is measured with and without them."""
    examples = add_negatives(links)
    positives = [example for example in examples if example[1]]
    items = np.unique([link[2] for link in links])

    def learn(model, x, y):
        model.learn_one(x["u"], x["v"], y, x)

    def predict(model, x, y):
        return model.predict_one(x["u"], x["v"], x)

    def measure_mrr(model, examples):
        rng, ranks = np.random.default_rng(0), []
        for index, (x, y) in enumerate(examples):
            if y and index % RANKING_STEP == 0:
                candidates = {x["v"], *rng.choice(items, CANDIDATE_COUNT - 1).tolist()}
                ranks.append(model.rank(x["u"], candidates, x).index(x["v"]) + 1)
            learn(model, x, y)
        return f"MRR {np.mean(1 / np.array(ranks)):.3f}"

    for name, model, inputs in (
        ("LinkRecommender", LinkRecommender(), positives),
        ("LinkRecommender, with negatives", LinkRecommender(), examples),
        ("FunkMF, with negatives", reco.FunkMF(seed=0), examples),
    ):
        accuracy = measure_mrr(model.clone(), inputs)
        print_row(name, model, inputs, learn, predict, lambda _, text=accuracy: text)


def compare_detectors(links: list[tuple]) -> None:
    examples = [({"t": t, "u": u, "v": v},) for t, u, v, _ in links]
    labels = [link[3] for link in links]
    for name, model in {
        "LinkAnomalyDetector": LinkAnomalyDetector(1, directed=True),
        "HalfSpaceTrees on t, u and v": preprocessing.MinMaxScaler()
        | anomaly.HalfSpaceTrees(seed=0),
    }.items():
        print_row(
            name,
            model,
            examples,
            lambda model, x: model.learn_one(x),
            lambda model, x: model.score_one(x),
            lambda scores: f"AUC {roc_auc_score(labels, scores):.3f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stream", default="uci", help="for all estimators but the detectors")
    parser.add_argument("--links", type=int, default=50_000, help="the number of links to read")
    arguments = parser.parse_args()
    shared_data.exit_if_missing()
    print("| Estimator | learn_one a second | With a prediction before each | Accuracy |")
    print("|---|--:|--:|---|")
    compare_classifiers(links := read_links(arguments.stream, arguments.links))
    compare_recommenders(links)
    compare_detectors(read_links("darpa", 3 * arguments.links))


if __name__ == "__main__":
    main()
