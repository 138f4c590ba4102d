"""The sentence that opens a page: how good the forecasts are, against a named baseline."""

from streampred.data import Score

NOT_SCORED = "No window has been scored yet, so the quality of the forecasts is unknown."

_BASELINE_RULES = frozendict(
    persistence="which repeats each pair's recent links",
    random="which ranks pairs by chance",
    FSF="which ranks the same pairs by four features of the whole graph",
)
_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = 0.005, 0.05  # scores within both count as equal


def describe_skill(
    model: str, score: Score, persistence: Score, window_count: int | None = None
) -> str:
    """Return how well `model` predicted, against persistence on the same windows.

    >>> print(describe_skill("ewma", Score(3, 4, 8), Score(2, 8, 8), 12))
    ... # doctest: +NORMALIZE_WHITESPACE
    Over 12 windows, ewma scores F 0.500 out of 1, better than the 0.250 of the persistence
    baseline, which repeats each pair's recent links. It predicted 38% of the actual links, and 75%
    of the links that it predicted happened.
    """
    if window_count == 0:
        return NOT_SCORED
    if not score.appeared:
        return "The scored windows had no links, so the quality of the forecasts is unknown."
    if model == "persistence":
        text = f"{describe_baseline(model)}, scores F {score.f_score:.3f} out of 1."
    else:
        comparison = compare_with_baseline(score.f_score, "persistence", persistence.f_score)
        text = f"{model} scores F {score.f_score:.3f} out of 1, {comparison}."
    scope = "Overall" if window_count is None else f"Over {format_count(window_count, 'window')}"
    if not score.predicted:
        return f"{scope}, {text} It predicted no links."
    return (
        f"{scope}, {text} It predicted {score.recall:.0%} of the actual links, and"
        f" {score.precision:.0%} of the links that it predicted happened."
    )


def compare_with_baseline(value: float, baseline: str, baseline_value: float) -> str:
    """Return a phrase that compares two scores, of which the higher is better."""
    if is_better(value, baseline_value):
        relation = "better than"
    else:
        relation = "worse than" if is_better(baseline_value, value) else "about the same as"
    return f"{relation} the {baseline_value:.3f} of {describe_baseline(baseline)}"


def is_better(value: float, other_value: float) -> bool:
    return value - other_value > min(_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE * other_value)


def describe_baseline(name: str) -> str:
    return f"the {name} baseline, {_BASELINE_RULES[name]}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
