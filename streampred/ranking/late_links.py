"""The times at which out-of-order links count, so that a late link does not set the clock back."""

import numpy as np

from streampred.native import Int64s, compile_kernel
from streampred.times import WEEK_US

# After this many links behind the clock, it is the clock that was wrong.
RECENT_TIME_COUNT = 256

NO_TIME_US = -(2**62)


def raise_late_times(recent_us: Int64s, t_us: Int64s) -> tuple[Int64s, Int64s]:
    """Return the next `recent_us`, and `t_us` with each raised to the latest time before it."""
    times_us = np.concatenate([recent_us, t_us])
    if (times_us[1:] < times_us[:-1]).any():
        raise_last_times(times_us, t_us := t_us.copy())
    return times_us[-RECENT_TIME_COUNT:].copy(), t_us


@compile_kernel
def raise_last_times(times_us: Int64s, raised_us: Int64s) -> None:
    """`raised_us` is a copy of the end of `times_us`."""
    for i in range(len(raised_us)):
        stop = len(times_us) - len(raised_us) + i
        first_us = second_us = NO_TIME_US
        for time_us in times_us[max(stop - RECENT_TIME_COUNT, 0) : stop]:
            first_us, second_us = max(first_us, time_us), max(second_us, min(first_us, time_us))
        # A lone link that is far ahead of the others may have a wrong time.
        raised_us[i] = max(raised_us[i], first_us if first_us - second_us <= WEEK_US else second_us)
