"""Refusal of a schedule that would compute an excessive number of windows from a finished trace."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from streampred.data import Links
from streampred.errors import InputError, log
from streampred.event_time import MIN_TIME_US
from streampred.native import Int64s
from streampred.processing import ProcessorFactory
from streampred.times import format_duration, parse_duration_us

# By model, the windows that take about five minutes on a small graph.
_MAX_WINDOWS = frozendict(adaptive=400_000, community=120_000, ewma=2_000_000)
_OTHER_MAX_WINDOWS = 3_000_000
_OVERLAP_COST = 3  # of a window that is longer than the step, since few of those are empty
_LEAD_COST = 0.25  # of each later lead of a horizon, relative to the first
_READ_AHEAD_SHARE, _LOG_SHARE = 0.002, 0.05  # of the limit
_SUGGESTED_WINDOW_COUNT = 10_000
_SAMPLE_STRIDE = 256
_ROUND_DURATIONS = "1ms 10ms 100ms 1s 10s 1m 5m 15m 1h 6h 1d 1w 30d 365d 3650d"


def suggest_duration_us(span_us: int, window_count: int = _SUGGESTED_WINDOW_COUNT) -> int:
    """Return the shortest round duration that divides `span_us` into at most `window_count`."""
    durations_us = [parse_duration_us(text, "window") for text in _ROUND_DURATIONS.split()]
    return next((us for us in durations_us if us * window_count >= span_us), durations_us[-1])


def create_limit_error(count: int, limit: int, cause: str, remedy: str) -> InputError:
    return InputError(
        f"{cause} would compute {count:,} windows, and the limit is {limit:,}: use {remedy}, or"
        f" give --max-windows {count} to proceed"
    )


class WindowLimit:
    """Counts the forecasts of a run over sorted links, without those that it skips in gaps.

    Unless `max_windows` is set, a run may always have as many windows as links.
    """

    def __init__(self, factory: ProcessorFactory, max_windows: int | None = None) -> None:
        self._schedule = schedule = factory.schedule
        self._max_windows = max_windows or factory.config.runtime.max_windows
        self._model_name = factory.model.name
        self._timeout_us = int(min(factory.template.scheduler.model.patience_us(schedule), 2**60))
        self._default_limit = _MAX_WINDOWS.get(self._model_name, _OTHER_MAX_WINDOWS)
        if schedule.step_us < max(schedule.window_us, schedule.observe_us):
            self._default_limit //= _OVERLAP_COST
        self._default_limit = int(
            self._default_limit / (1 + _LEAD_COST * (schedule.lead_count - 1))
        )
        self._spans_us: dict[str | None, tuple[int, int]] = {}  # by stream key
        self._window_count = self._link_count = 0
        self._latest_us = MIN_TIME_US  # of all links, counted or not

    def check_traces(
        self, traces: Mapping[str | None, Iterable[Links]], until_us: int | None = None
    ) -> None:
        """Raise an `InputError` if the batches of all stream keys need too many windows."""
        for stream_key, batches in traces.items():
            for links in batches:
                self._add_times(stream_key, links.t_us, until_us)
        self._check_total(None if until_us is None else self._find_end_us(until_us), self._limit)

    def check_batches(
        self, batches: Iterable[Links], until_us: int | None = None
    ) -> Iterator[Links]:
        """Yield `batches`, or raise an `InputError` before much work has been spent on them.

        Links from `until_us` on are not counted.
        """
        held: deque[Links] = deque()
        exceeded_limit = None
        for links in batches:
            for stream_key, rows in links.keys.group_rows() if links.keys else [(None, np.s_[:])]:
                self._add_times(stream_key, links.t_us[rows], until_us)
            if exceeded_limit or self._window_count > self._limit:
                exceeded_limit = exceeded_limit or self._limit
                held.clear()  # the remaining batches are only counted
                continue
            held.append(links)
            # Reading ahead holds fewer links than the limit.
            if self._window_count <= max(self._link_count, _READ_AHEAD_SHARE * self._limit):
                while held:
                    yield held.popleft()
        if self._spans_us:  # each key's clock follows that of the trace
            until_us = self._find_end_us(until_us)
        self._check_total(until_us, exceeded_limit or self._limit)
        yield from held

    @property
    def _limit(self) -> int:
        return self._max_windows or max(self._default_limit, self._link_count)

    def _find_end_us(self, until_us: int | None) -> int:
        return self._latest_us if until_us is None else min(until_us, self._latest_us)

    def _add_times(self, stream_key: str | None, t_us: Int64s, until_us: int | None) -> None:
        self._latest_us = int(t_us[-1:].max(initial=self._latest_us))
        t_us = t_us if until_us is None else t_us[: t_us.searchsorted(until_us)]
        if len(t_us):
            self._window_count += stream_key not in self._spans_us  # the one after the last link
            first_us, last_us = self._spans_us.get(stream_key, (int(t_us[0]),) * 2)
            self._spans_us[stream_key] = first_us, int(t_us[-1])
            self._link_count += len(t_us)
            self._window_count += self._count_boundaries(last_us, t_us)

    def _count_boundaries(self, from_us: int, t_us: Int64s) -> int:
        """Count those from `from_us` to `t_us[-1]`. Calendar days count as 24 hours."""
        schedule = self._schedule
        # The sorted times usually have no long gap, which a sample of them proves.
        sample_us = np.concatenate([[from_us], t_us[::_SAMPLE_STRIDE], t_us[-1:]])
        has_gaps = np.diff(sample_us).max() > self._timeout_us
        t_us = np.append(from_us, t_us) if has_gaps else sample_us
        rows = np.flatnonzero(np.diff(t_us) > self._timeout_us)
        # A gap is skipped from the idle timeout up to the first window that ends after it.
        first, last, skip_starts, skip_ends = (
            (times_us - schedule.origin_us) // schedule.step_us
            for times_us in (
                t_us[0],
                t_us[-1],
                t_us[rows] + self._timeout_us,
                t_us[rows + 1] - schedule.lead_us - schedule.lead_count * schedule.window_us,
            )
        )
        return int(last - first - np.maximum(skip_ends - skip_starts, 0).sum())

    def _check_total(self, until_us: int | None, limit: int) -> None:
        if until_us is not None:
            for stream_key, (first_us, last_us) in self._spans_us.items():
                self._window_count += self._count_boundaries(last_us, np.array([until_us]))
                self._spans_us[stream_key] = first_us, min(until_us, last_us + self._timeout_us)
        schedule = self._schedule
        cause = f"{self._model_name} with --window {format_duration(schedule.window_us)}"
        if schedule.step_us != schedule.window_us:
            cause += f" --step {format_duration(schedule.step_us)}"
        if schedule.horizon_us:
            cause += f" --horizon {format_duration(schedule.horizon_us)}"
        if self._window_count > limit:
            raise create_limit_error(self._window_count, limit, cause, self._suggest_options(limit))
        if self._window_count > max(_LOG_SHARE * self._default_limit, self._link_count):
            log.info("%s computes %s windows", cause, f"{self._window_count:,}")

    def _suggest_options(self, limit: int) -> str:
        spans_us = [last_us - first_us for first_us, last_us in self._spans_us.values()]
        step_us = max(
            suggest_duration_us(max(spans_us)),
            suggest_duration_us(sum(spans_us), limit // 2),
        )
        schedule, step = self._schedule, format_duration(step_us)
        if schedule.step_us == schedule.window_us:
            return f"--window {step}"
        return (
            f"--step {step}" if step_us <= schedule.window_us else f"--window {step} --step {step}"
        )
