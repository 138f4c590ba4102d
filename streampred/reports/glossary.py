"""The definitions that reports and the dashboard show beside their numbers."""

import re
from collections.abc import Iterable

lazy from streampred.communities import FEATURE_GROUPS, NODE_SUMS, PAIR_SUMS
lazy from streampred.features.schema import PAIR_SCHEMA

type Definition = tuple[str, str]  # a term and its meaning

TERMS = frozendict(
    {
        "link": "One interaction between two nodes, such as a contact, a message or a trip.",
        "window": "The period that one forecast covers.",
        "observation period": "The period just before a forecast is made: one window by default.",
        "F": "How well the predicted links of each pair match its actual links, from 0 (not at"
        " all) to 1 (exactly). It is the harmonic mean of precision and recall.",
        "precision": "The share of the predicted links that happened.",
        "recall": "The share of the actual links that were predicted.",
        "known F": "F over the pairs whose nodes both had links in the observation period.",
        "baseline": "A simple rule that a model has to beat to be useful.",
        "predicted": "The links that the model assigned to particular pairs. F scores these.",
        "appeared": "The links that actually happened.",
        "forecast total": "The forecast number of links in the whole window. A model that"
        " forecasts it separately gives the median, which includes links that it cannot assign to"
        " any particular pair, so it differs from the predicted links.",
        "80% interval": "The range that should contain the actual value in four windows of five.",
        "links": "The number of links predicted for a pair. The default model chooses it to"
        " maximise F, so it is 0 for an unlikely pair.",
        "expected": "The mean number of links, over all the outcomes of the forecast.",
        "probability": "The probability of at least one link in the window.",
        "factor": "How much a feature multiplies a pair's expected links, compared with an average"
        " value of that feature. Above 1 it raises the forecast, and below 1 it lowers it.",
        "listed pair": "A pair that the model selected as a candidate and made a forecast for.",
        "new pair": "A pair with no link in the observation period.",
        "recurrent pair": "A pair with at least one link in the observation period.",
        "class C1": "Pairs with no link in the observation period, although both nodes had links.",
        "class C2": "Pairs with a few links in the observation period: from 1 to the class"
        " threshold, which is 5 by default.",
        "class C3": "Pairs with more links in the observation period than the class threshold.",
        "class same": "Pairs whose nodes share a community or a group.",
        "class different": "Pairs whose nodes share no community or group.",
        "average precision": "How well the model ranks the pairs that link above those that do"
        " not, from 0 to 1. It is the area under the curve of precision against recall.",
        "calibration error": "The mean difference between the forecast probability and the share"
        " of such pairs that linked. Lower is better.",
        "RMSE": "The root mean squared error of the expected links, per pair and window. Lower is"
        " better, and large errors count most.",
        "MAE": "The mean absolute error of the expected links, per pair and window. Lower is"
        " better.",
        "log loss": "The mean of minus the logarithm of the probability given to what happened,"
        " per pair and window. Lower is better.",
        "confidence interval": "The range of scores that other periods like this one would"
        " plausibly give. A difference is significant if its interval excludes 0.",
        "lead": "The time from when a forecast is made to the start of its window.",
        "excluded period": "A period declared as not recorded. Windows that overlap it are neither"
        " scored nor learned from.",
        "weight": "How much an input counts in the forecasts of a model. The weights of a built-in"
        " model add up to 1.",
        "correlation": "How closely two metrics rise and fall together over all pairs, from -1"
        " (opposite) through 0 (unrelated) to 1 (alike).",
        "burst alert": "A pair or a node has far more links or partners than were forecast.",
        "new alert": "A pair links for the first time, although new pairs have long been rare.",
        "missing alert": "A pair, a node or the whole stream was due, and had no link in a window.",
        "observed and expected": "The count in the window when the alert was raised, and the"
        " forecast of that count for the whole window.",
        "snapshot": "The graph of the links in one period.",
        "candidates": "The pairs that a method scores.",
        "linked": "The candidates that had a link in the last snapshot.",
        "coverage": "The share of the pairs that linked that were candidates.",
        "AUC": "The probability that a pair that linked is ranked above one that did not. A random"
        " ranking scores 0.5, and a perfect one 1.",
        "accuracy": "The share of the candidates that were classified correctly, where a"
        " probability above 0.5 predicts a link.",
        "lift": "How many times more often the top-ranked candidates linked than all candidates."
        " The table gives it for the top tenth.",
        "importance": "The AUC lost when a feature's values are shuffled. Correlated features mask"
        " each other.",
    }
)

MODELS = frozendict(
    adaptive="The default model, which learns from each pair's long-term history.",
    linear="A model that divides the recent number of links among pairs by a learned mix of"
    " metrics.",
    classes="The linear model, with separate weights for each class of pairs.",
    community="A model that learns from the communities that two nodes have shared.",
    persistence="A baseline that repeats each pair's rate of links in the observation period.",
    ewma="A baseline that repeats each pair's exponentially weighted rate of links.",
    seasonal_naive="A baseline that repeats each pair's links at the same time a week earlier.",
    seasonal_mean="A baseline that averages each pair's links at the same time in the last five"
    " weeks.",
    louvain="The classifier on communities that the Louvain method finds.",
    demon="The classifier on overlapping communities that the DEMON method finds.",
    infomap="The classifier on communities that the Infomap method finds.",
    SF="A baseline without communities: four structural features of the whole snapshot, for all"
    " pairs within three hops.",
    FSF="A baseline with the features of SF, for the same candidates as the community method.",
)

METRICS = frozendict(
    cn="Common neighbours: the number of nodes that both nodes linked with.",
    ji="Jaccard index: the common neighbours, as a share of all neighbours of either node.",
    si="Sørensen index: the common neighbours, divided by the nodes' mean number of neighbours.",
    aa="Adamic-Adar: the common neighbours, each counting less the more neighbours it has.",
    ra="Resource allocation: the common neighbours, each divided by its number of neighbours.",
    wcn="Weighted common neighbours: each counts as the product of its links with the two nodes.",
    wsi="Weighted Sørensen index: the share of both nodes' links that are with common neighbours.",
    waa="Weighted Adamic-Adar: the common neighbours, each counting less the more links it has.",
    wra="Weighted resource allocation: the common neighbours, each divided by its number of links.",
    pae="Pair activity: the pair's number of links in the observation period.",
)

GROUPS = frozendict(
    rates="The pair's rate of links over short and long periods, and its share of the stream.",
    size="How many links the pair has in a window when it is active.",
    recency="How often the pair has been active, and the times since its first and last links.",
    rhythm="The activity of the pair and its nodes at this time of day and of week.",
    profile="The pair's links at this time on earlier days of the same type, such as workdays, and"
    " its recent deviation from them.",
    presence="How active both nodes are, and the pair's rate when both are active.",
    neighbourhood="The neighbours that the two nodes have in common.",
    circle="The activity of the two nodes' frequent partners.",
    reverse="The links in the opposite direction, in a directed stream.",
    groups="Whether the nodes share a known group, and the activity between their groups.",
    stream="The state of the whole stream: its forecast total, trend and share of new pairs.",
    structural="The neighbours that the two nodes have in common inside their communities.",
    topological="The degrees and PageRanks of the two nodes inside their communities.",
    community="The number, size and density of the communities that the two nodes share.",
    counts="The past links, partners and active snapshots of the pair and its nodes.",
)

_COMMUNITY_FEATURES = frozendict(
    {
        "common neighbours": METRICS["cn"],
        "Jaccard": METRICS["ji"],
        "Adamic-Adar": METRICS["aa"],
        "preferential attachment": "The product of the two nodes' numbers of neighbours.",
        "smaller degree": "The smaller of the two nodes' numbers of neighbours in the community.",
        "larger degree": "The larger of the two nodes' numbers of neighbours in the community.",
        "smaller PageRank": "How central the less central node is in the community.",
        "larger PageRank": "How central the more central node is in the community.",
        "shared communities": "The number of communities that contain both nodes.",
        "community size": "The number of nodes in the shared community.",
        "community edges": "The number of pairs that linked in the shared community.",
        "density": "The share of the shared community's pairs that linked.",
        "transitivity": "How often two neighbours of a node in the community are neighbours too.",
        "maximum degree": "The most neighbours that a node has in the shared community.",
        "mean degree": "The mean number of neighbours of a node in the shared community.",
    }
)
_MODELS_WITH_GROUPS = ("adaptive", "community")


def define_terms(*terms: str) -> list[Definition]:
    return [(term, TERMS[term]) for term in terms]


def define_models(names: Iterable[str]) -> list[Definition]:
    """Define the built-in models and study methods among `names`."""
    return [(name, MODELS[name]) for name in dict.fromkeys(names) if name in MODELS]


def define_metrics(names: Iterable[str]) -> list[Definition]:
    """Define the built-in metrics among `names`.

    >>> define_metrics(["pae100s", "own"])
    [('pae100s', "Recent activity: the pair's links in the last 100 seconds.")]
    """
    return [(name, text) for name in dict.fromkeys(names) if (text := _define_metric(name))]


def define_weights(model: str, names: Iterable[str]) -> list[Definition]:
    """Define the feature groups, classes and metrics in the `names` of the weights of `model`."""
    if model in _MODELS_WITH_GROUPS:
        return [(name, GROUPS[name]) for name in names if name in GROUPS]
    words = dict.fromkeys(word for name in names for word in name.split())
    classes = (term for word in words if (term := f"class {word}") in TERMS)
    return define_terms(*classes) + define_metrics(words)


def define_features(model: str, names: Iterable[str]) -> list[Definition]:
    """Define the inputs of `model` that `Forecast.explain` or a study's importance `names`."""
    if model == "adaptive":
        groups = dict(zip(PAIR_SCHEMA.labels, PAIR_SCHEMA.groups, strict=True))
        return [
            (name, f"In the feature group {groups[name]}. {GROUPS[groups[name]]}")
            for name in names
            if name in groups
        ]
    if model == "community":
        return [(name, text) for name in names if (text := _define_community_feature(name))]
    return define_weights(model, names)


def _define_metric(name: str) -> str | None:
    if not (match := re.fullmatch(r"pae(\d+)([sl])", name)):
        return METRICS.get(name)
    if match[2] == "s":
        return f"Recent activity: the pair's links in the last {int(match[1]):,} seconds."
    return f"Recent rate: the pair's last {int(match[1]):,} links, divided by the time since then."


def _define_community_feature(name: str) -> str | None:
    for group, features in FEATURE_GROUPS.items():
        if name in features:
            return f"{_COMMUNITY_FEATURES[name]} It is in the feature group {group}."
    for prefix, subject, decays in (
        ("", "the pair", PAIR_SUMS),
        ("reverse ", "the pair in the opposite direction", PAIR_SUMS),
        ("quieter node's ", "the node with fewer of them", NODE_SUMS),
        ("busier node's ", "the node with more of them", NODE_SUMS),
    ):
        if (quantity := name.removeprefix(prefix)) in decays:
            decay = decays[quantity]
            weighting = f" Each snapshot counts {decay:g} times as much as the next." * (decay > 0)
            return f"The {quantity}, for {subject}.{weighting} It is in the feature group counts."
    return None
