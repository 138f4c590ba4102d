"""Releases the links of a trace at a multiple of real time."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

from streampred.data import Links
from streampred.protocols import POLL_TIMEOUT_S
from streampred.times import EARLIEST_SECONDS, SECOND_US

_MAX_SLICE_LINKS = 1 << 16
_MIN_SLEEP_S = 0.002  # so that a fast trace is still released in batches
_MAX_SLEEP_S = POLL_TIMEOUT_S / 5


def parse_speed(speed: str | float | None) -> float:
    """Convert the validated `speed` option to a number. None and "max" mean infinity."""
    return math.inf if speed is None or speed == "max" else float(speed)


def pace_batches(batches: Iterable[Links], speed: float) -> Iterator[tuple[Links, int]]:
    """Yield slices of the sorted `batches` when they are due, each with the event time reached.

    While no link is due, the slices are empty. Due times are relative to the first link, so delays
    do not accumulate. The wall clock starts after the caller has processed the first slice, which
    may include compiling kernels.
    """
    start_us = started_at = None
    for links in batches:
        start, self_loop_count = 0, links.self_loops
        while start < len(links) or self_loop_count:
            # A keyed batch is not split, because each stream key has a fixed cost per slice.
            stop = len(links) if links.keys else min(start + _MAX_SLICE_LINKS, len(links))
            now_us = int(links.t_us[stop - 1]) if stop else EARLIEST_SECONDS * SECOND_US
            if speed < math.inf and stop:
                start_us = int(links.t_us[0]) if start_us is None else start_us
                elapsed_s = time.monotonic() - started_at if started_at else 0.0
                now_us = int(min(now_us, start_us + elapsed_s * speed * SECOND_US))
                stop = min(stop, int(links.t_us.searchsorted(now_us, "right")))
            yield replace(links.slice_rows(slice(start, stop)), self_loops=self_loop_count), now_us
            started_at = started_at or time.monotonic()
            if speed < math.inf and start_us is not None and stop < len(links):
                due_at = started_at + (int(links.t_us[stop]) - start_us) / SECOND_US / speed
                if (wait_s := due_at - time.monotonic()) > 0:
                    time.sleep(min(max(wait_s, _MIN_SLEEP_S), _MAX_SLEEP_S))
            start, self_loop_count = stop, 0
