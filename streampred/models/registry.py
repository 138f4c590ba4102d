"""The built-in models by name, and construction of a model from the options."""

import copy
from collections.abc import Sequence
from typing import Any

from streampred.data import CLASS_THRESHOLD
from streampred.errors import InputError, log
from streampred.metrics import MetricSet
from streampred.models.adaptive.model import Adaptive
from streampred.models.base import Model
from streampred.models.baselines import Ewma, Persistence
from streampred.models.community.model import Community
from streampred.models.linear.classes import Classes
from streampred.models.linear.model import Linear
from streampred.models.parameters import create_instance
from streampred.models.seasonal import SeasonalMean, SeasonalNaive
from streampred.models.user.importing import import_model

DEFAULT_MODEL = "adaptive"
MODELS: frozendict[str, type[Model]] = frozendict(
    adaptive=Adaptive,
    linear=Linear,
    classes=Classes,
    community=Community,
    persistence=Persistence,
    ewma=Ewma,
    seasonal_naive=SeasonalNaive,
    seasonal_mean=SeasonalMean,
)


def make_model(model: str | Model, class_threshold: int | None = None, **options: Any) -> Model:
    """Return a new model from a name or `package.module:Class`, or a copy of an instance.

    `options` that are not None override constructor parameters. Those that are not in the model's
    `choices` are ignored with a warning.
    """
    if class_threshold is not None and class_threshold < 1:
        raise InputError(f"the class threshold must be at least 1, not {class_threshold}")
    model = _resolve_model(model)
    options = {name: value for name, value in options.items() if value is not None}
    if (metrics := options.get("metrics")) is not None:
        options["metrics"] = metrics if isinstance(metrics, str) else list(metrics)
        MetricSet(options["metrics"])  # rejects unknown names even if the model has no metrics
    if ignored := [name for name in options if name not in model.choices]:
        log.warning("the %s model ignores these options: %s", model.name, ", ".join(ignored))
        options = {name: value for name, value in options.items() if name not in ignored}
    if class_threshold is not None and isinstance(model, Classes):
        options["threshold"] = class_threshold
    return create_instance(model, **options) if options else copy.deepcopy(model)


def select_model_options(
    model: str | Model, models: Sequence[str | Model], options: dict[str, Any]
) -> dict[str, Any]:
    """Return `options` without those that another of `models` accepts and `model` does not."""
    excluded = {*_resolve_model(other).choices for other in models}
    excluded -= set(_resolve_model(model).choices)
    return {name: value for name, value in options.items() if name not in excluded}


def get_class_threshold(model: Model, requested: int | None) -> int:
    """Return the link count that separates the score classes C2 and C3."""
    return requested or (model.threshold if isinstance(model, Classes) else CLASS_THRESHOLD)


def _resolve_model(model: str | Model) -> Model:
    if isinstance(model, Model):
        return model
    if isinstance(model, str) and ":" in model:
        return import_model(model)
    if not isinstance(model, str) or model not in MODELS:
        raise InputError(f"unknown model {model!r}: choose from {', '.join(MODELS)}")
    return MODELS[model]()
