"""The settings that are stored with a state, and the check that they match when it is restored."""

from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, Self

from streampred.data import State
from streampred.errors import InputError
from streampred.metrics import MetricSet
from streampred.models.base import Model, StreamContext
from streampred.models.parameters import get_parameter_names
from streampred.models.registry import MODELS
from streampred.models.user.saved_model import SavedModel
from streampred.times import TimeStyle, format_duration

_OBJECT_PREFIX = "your own "  # precedes the class name of a setting that cannot be stored
_format_time = TimeStyle(dated=True, zoned=True).format_time


@dataclass(frozen=True)
class Settings:
    """Keyword arguments of `Engine` and of the model. Only `runtime` may change on a resume.

    The adaptive model's `groups` are the exception: they may be added or replaced.
    """

    stream: State
    model: State
    runtime: State

    @classmethod
    def from_context(
        cls, context: StreamContext, model: Model, class_threshold: int, times_us: dict[str, int]
    ) -> Self:
        """`times_us` holds whichever of `score_from_us`, `freeze_at_us` and `retain_us` are set."""
        schedule, model_type = context.schedule, type(model)
        is_built_in = model_type is MODELS.get(model.name)
        stream = {
            "window": format_duration(schedule.window_us),
            "step": format_duration(schedule.step_us),
            "observe": format_duration(schedule.observe_us),
            "lead": format_duration(schedule.lead_us),
            "horizon": schedule.horizon_us and format_duration(schedule.horizon_us),
            "holidays": schedule.calendar and schedule.calendar.holidays,
            "origin": _format_time(schedule.origin_us),
            "timezone": schedule.timezone,
            "directed": bool(context.directed),
            "self_loops": "keep" if context.keeps_self_loops else "drop",
            "rank": context.has_ranker,
            "seed": int(context.seed),
            "class_threshold": class_threshold,
            "model": model.name if is_built_in else _OBJECT_PREFIX + model_type.__name__,
        }
        parameters = {
            name: _describe_value(getattr(model, name, None))
            for name in get_parameter_names(model_type)
        }
        parameters["metrics"] = ",".join(MetricSet(model.metrics).names)
        if isinstance(model, SavedModel):
            parameters = model.saved_parameters
        runtime: State = {
            name.removesuffix("_us"): format_duration(us)
            if name == "retain_us"
            else _format_time(us)
            for name, us in times_us.items()
        }
        if schedule.calendar:
            runtime["calendar"] = schedule.calendar.export_state()
        return cls(stream, parameters, runtime | {"max_candidates": int(context.max_candidates)})

    def get_calendar_state(self) -> State | None:
        return self.runtime.get("calendar")

    def get_calendar_option(self) -> dict[date, str] | None:
        """Return the days that the option `calendar` listed, so that its file is not needed."""
        state = self.get_calendar_state() or {"days": (), "names": ()}
        dates = (date(1970, 1, 1) + timedelta(day) for day in state["days"])
        return dict(zip(dates, state["names"], strict=True)) or None

    @property
    def has_user_model(self) -> bool:
        return self.stream["model"] not in MODELS

    def create_placeholder(self) -> SavedModel:
        """Return a model that can hold the state of the user's model, without its class."""
        class_name = self.stream["model"].removeprefix(_OBJECT_PREFIX)
        model = SavedModel.from_settings(class_name, self.model)
        try:
            MetricSet(model.metrics)
        except InputError:
            raise model.create_error("it has metrics of its own") from None
        return model

    def to_options(self, lateness_us: int, changes: dict[str, Any]) -> dict[str, Any]:
        """Return the options of an engine that can restore the state, with `changes` applied."""
        options = self.stream | self.runtime | {"lateness": format_duration(lateness_us)}
        options["calendar"] = self.get_calendar_option()
        if "model" not in changes:
            if (name := self.stream["model"]) not in MODELS:
                raise InputError(f"this state was saved with {name}: pass it to load, as model=")
            parameters = {
                parameter: self.model[parameter]
                for parameter in get_parameter_names(MODELS[name])
                if parameter in self.model.keys() - changes.keys()
                and not str(self.model[parameter]).startswith(_OBJECT_PREFIX)
            }
            try:
                options["model"] = MODELS[name](**parameters)
            except InputError:
                raise InputError(
                    "this state was saved with your own metrics: pass them to load, as metrics="
                ) from None
        return options | changes

    def check_match(self, saved: Settings) -> None:
        """Raise an `InputError` that names each fixed setting that differs from `saved`."""
        old, new = saved.stream, self.stream
        if old["model"] == new["model"]:
            old, new = saved.model | old, self.model | new
        if new["model"] == "adaptive" and new.get("groups") is not None:
            old = old | {"groups": new["groups"]}
        differences = [
            f"{name.replace('_', '-')} was {_format_setting(old.get(name))},"
            f" not {_format_setting(new.get(name))}"
            for name in old | new
            if str(old.get(name)) != str(new.get(name))
        ]
        if differences:
            raise InputError(
                f"the state was saved with other settings ({'; '.join(differences)}): give the"
                " saved ones to resume it, or use a new state directory"
            )


def _format_setting(value: object) -> str:
    return "the default" if value is None else str(value)


def _describe_value(value: object) -> object:
    is_plain = isinstance(value, str | int | float | None)
    return value if is_plain else _OBJECT_PREFIX + type(value).__name__
