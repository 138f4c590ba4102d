"""Creation of stream processors from a run's configuration."""

import copy
from datetime import tzinfo
from functools import cached_property, partial
from typing import Any

from msgspec.structs import asdict

from streampred.config import RunConfig, parse_interval_us
from streampred.data import format_id
from streampred.errors import InputError
from streampred.event_time import DayCalendar, Schedule
from streampred.models.base import StreamContext
from streampred.models.registry import get_class_threshold, make_model
from streampred.processing.settings import Settings
from streampred.processing.stream_processor import StreamProcessor
from streampred.processing.timeline import Timeline
from streampred.processing.window_scheduler import WindowScheduler
from streampred.times import find_zone, format_duration, parse_duration_us, parse_instant_us
lazy from streampred.alerts import AlertDetector


def find_key_zones(config: RunConfig) -> dict[str, tzinfo]:
    """Return the time zone of each stream key that has its own."""
    return {
        format_id(key): find_zone(zone) for key, zone in (config.runtime.timezones or {}).items()
    }


def check_key_count(key_count: int, max_keys: int) -> None:
    if key_count > max_keys:
        raise InputError(
            f"there are at least {key_count:,} keys, and --max-keys is {max_keys:,}: check which"
            " column holds the key, or raise the limit"
        )


class ProcessorFactory:
    """Validates `config` once, and gives each processor its own copy of the model.

    With `can_reopen`, links may follow the end of a stream, at the cost of a copy of its state.
    """

    def __init__(self, config: RunConfig, can_reopen: bool = False) -> None:
        self._can_reopen = can_reopen
        self.config, self.zones, runtime = config, find_key_zones(config), config.runtime
        self.calendar = DayCalendar.from_options(config.stream.holidays, runtime.calendar)
        self.schedule = schedule = self._create_schedule(None)
        self.model = make_model(**asdict(config.model))
        self.class_threshold = get_class_threshold(self.model, config.model.class_threshold)
        self.lateness_us = parse_duration_us(runtime.lateness or 0, "lateness", allow_zero=True)
        history_us = max(schedule.observe_us, schedule.window_us)
        self.retain_us = _parse_expiry(runtime.retain, "retain", history_us)
        self.retire_us = _parse_expiry(runtime.retire, "retire", max(history_us, schedule.step_us))
        self._accept_us = _parse_expiry(runtime.accept_after, "accept-after", 0)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "template"}

    @cached_property
    def template(self) -> StreamProcessor:
        """A processor that receives no links, from which a keyed run reads its settings."""
        return self.create_processor()

    def create_processor(
        self, stream_key: str | None = None, is_scored_only: bool = False
    ) -> StreamProcessor:
        create_scheduler = partial(self._create_scheduler, stream_key, is_scored_only)
        scheduler = create_scheduler()
        settings = Settings.from_context(
            scheduler.context, scheduler.model, self.class_threshold, self._parse_times(stream_key)
        )
        runtime = self.config.runtime
        if runtime.alert_rate:
            accept_after = self._accept_us and format_duration(self._accept_us)
            settings.runtime.update(alert_rate=runtime.alert_rate, accept_after=accept_after)
        if max_jump_us := runtime.max_jump_us:
            settings.runtime["max_jump"] = format_duration(max_jump_us)
        timeline = Timeline(scheduler, create_scheduler)
        processor = StreamProcessor(timeline, settings, self.lateness_us, runtime)
        processor.can_reopen = self._can_reopen
        return processor

    def format_time_options(self) -> dict[str, Any]:
        """Return the options that are times, unresolved, since each key has its own time zone."""
        runtime, origin = self.config.runtime, self.config.stream.origin
        times = {"origin": origin, "score_from": runtime.score_from, "freeze_at": runtime.freeze_at}
        periods = [runtime.exclude] if isinstance(runtime.exclude, str) else runtime.exclude
        return {name: None if time is None else str(time) for name, time in times.items()} | {
            "exclude": [item if isinstance(item, str) else [*map(str, item)] for item in periods]
        }

    def get_zone_name(self, stream_key: str) -> str:
        return str(self.zones.get(stream_key, self.schedule.timezone))

    def _create_scheduler(self, stream_key: str | None, is_scored_only: bool) -> WindowScheduler:
        stream, schedule = self.config.stream, self._create_schedule(stream_key)
        max_candidates = self.config.runtime.max_candidates
        return WindowScheduler(
            StreamContext(
                schedule,
                stream.directed,
                stream.seed,
                max_candidates,
                stream.keeps_self_loops,
                stream.rank,
                is_scored_only,
            ),
            copy.deepcopy(self.model),
            class_threshold=self.class_threshold,
            detector=self._create_detector(schedule),
            **self._parse_times(stream_key),
        )

    def _create_detector(self, schedule: Schedule) -> AlertDetector | None:
        runtime, directed = self.config.runtime, self.config.stream.directed
        if runtime.alert_rate is None:
            return None
        interval_us = parse_interval_us(runtime.alert_rate, "alert-rate")
        return AlertDetector(schedule, directed, interval_us, self._accept_us, bool(runtime.state))

    def _parse_times(self, stream_key: str | None) -> dict[str, int]:
        runtime, zone = self.config.runtime, self.zones.get(stream_key or "", self.schedule.zone)
        times = {"score_from_us": runtime.score_from, "freeze_at_us": runtime.freeze_at}
        times_us = {
            name: parse_instant_us(time, zone) for name, time in times.items() if time is not None
        }
        return times_us | ({"retain_us": self.retain_us} if self.retain_us else {})

    def _create_schedule(self, stream_key: str | None) -> Schedule:
        stream = self.config.stream
        return Schedule(
            stream.window,
            step=stream.step,
            observe=stream.observe,
            lead=stream.lead,
            horizon=stream.horizon,
            origin=stream.origin,
            timezone=self.zones.get(stream_key or "", stream.timezone),
            exclude=self.config.runtime.exclude,
            calendar=self.calendar,
        )


def _parse_expiry(duration: Any, name: str, min_us: int) -> int | None:
    if duration is None:
        return None
    if (expiry_us := parse_duration_us(duration, name)) < min_us:
        raise InputError(
            f"{name} must be at least {format_duration(min_us)}, or links would be dropped before"
            " they were used to forecast and score"
        )
    return expiry_us
