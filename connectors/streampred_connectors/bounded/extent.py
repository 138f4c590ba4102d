"""The time range and the time resolution of a trace."""

import numpy as np

from streampred.native import Int64s
from streampred.times import format_duration, format_rounded_duration

_MIN_DELTA_COUNT, _MAX_DELTA_COUNT, _SAMPLED_TIMES_PER_BATCH = 20, 20_000, 1 << 15


class Extent:
    def __init__(self) -> None:
        self.first_us: int | None = None
        self.last_us: int | None = None
        self._deltas_us = np.empty(0, np.int64)  # between consecutive distinct times

    def add_times(self, times_us: Int64s) -> None:
        if not len(times_us):
            return
        first_us, last_us = int(times_us.min()), int(times_us.max())
        self.first_us = first_us if self.first_us is None else min(first_us, self.first_us)
        self.last_us = last_us if self.last_us is None else max(last_us, self.last_us)
        if len(self._deltas_us) < _MAX_DELTA_COUNT:
            deltas_us = np.diff(np.sort(times_us[:_SAMPLED_TIMES_PER_BATCH]))
            self._deltas_us = np.concatenate([self._deltas_us, deltas_us[deltas_us > 0]])

    @property
    def span_us(self) -> int:
        return (self.last_us or 0) - (self.first_us or 0)

    @property
    def tick_us(self) -> int | None:
        """The most frequent time delta if it divides 95% of the deltas, or else their GCD."""
        if not len(self._deltas_us):
            return None
        values, counts = np.unique(self._deltas_us, return_counts=True)
        mode_us = values[counts.argmax()]
        is_regular = np.mean(self._deltas_us % mode_us == 0) >= 0.95  # tolerates clock resets
        return int(mode_us if is_regular else np.gcd.reduce(values))

    def get_window_warning(self, window_us: int) -> str | None:
        """Return a warning if `window_us` is shorter than the tick or longer than the span."""
        window, tick_us = f"a window of {format_duration(window_us)}", self.tick_us
        if tick_us and window_us < tick_us and len(self._deltas_us) >= _MIN_DELTA_COUNT:
            return f"{window} is shorter than the data's tick of {format_duration(tick_us)}"
        if self.first_us is not None and window_us > self.span_us:
            span = format_rounded_duration(self.span_us)
            return f"{window} is longer than the data's span of {span}"
        return None
