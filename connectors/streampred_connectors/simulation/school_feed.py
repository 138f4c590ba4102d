"""The simulated school as a live source, with named classes, daily incidents and a wrong clock."""

import time
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import override

import numpy as np
import polars as pl

from streampred.data import Links, SourceBatch
from streampred.protocols import Source
from streampred.times import DAY_US, HOUR_US, SECOND_US
from streampred_connectors.simulation.school import FIRST_MONDAY_SECONDS, TICK_SECONDS, School

_SCHOOL = School(days=366, turnover=0)
_CLASSES = [f"{year}{letter}" for year in "1234" for letter in "AB"]
_PUPIL_IDS = pl.Series(
    [f"{name}-{number + 1:02}" for name in _CLASSES for number in range(_SCHOOL.group_size)]
)
CLASS_BY_PUPIL = {pupil: pupil.split("-")[0] for pupil in _PUPIL_IDS}

_FAST_CLOCK_PUPIL, _FAST_CLOCK_OFFSET_US = 55, 600 * SECOND_US
# The detector's warm-up is two days, so the incidents start on the third.
_FIRST_INCIDENT_DAY, _INCIDENT_START_US, _INCIDENT_PARTNER_COUNT = 2, 11 * HOUR_US, 90
_PACED_FROM_US = FIRST_MONDAY_SECONDS * SECOND_US + _FIRST_INCIDENT_DAY * DAY_US + 12 * HOUR_US
_BATCH_SPAN_US, _BATCH_INTERVAL_S = 300 * SECOND_US, 0.25  # an hour takes three seconds


class SchoolFeed(Source):
    """Sends its first days at once, and is then paced. It skips nights and weekends."""

    name, source_id, advances_when_idle = "a simulated school", "school", False

    def __init__(self) -> None:
        self._batches = _generate_batches()

    @override
    def poll_batch(self, timeout_s: float, paused: Collection[int]) -> SourceBatch | None:
        if (links := next(self._batches, None)) is None:
            return None
        if links.t_us.min() >= _PACED_FROM_US:
            time.sleep(_BATCH_INTERVAL_S)
        return SourceBatch({0: links})

    @override
    def find_drained_partitions(self) -> Collection[int]:
        return ()


def _generate_batches() -> Iterator[Links]:
    """Yield the links in order of their true times, with the times that the pupils' clocks give."""
    rng = np.random.default_rng(0)
    for day_index, day in enumerate(_SCHOOL):
        midnight_us = day.t_us[0] // DAY_US * DAY_US
        if day_index >= _FIRST_INCIDENT_DAY:
            incident = _create_incident(midnight_us + _INCIDENT_START_US, rng)
            day = Links.concatenate_columns([day, incident]).sort_by_time()
        times_us = day.t_us + _FAST_CLOCK_OFFSET_US * (day.u == _FAST_CLOCK_PUPIL)
        links = Links.from_columns(
            times_us.astype("datetime64[us]"), _PUPIL_IDS.gather(day.u), _PUPIL_IDS.gather(day.v)
        )
        edges = day.t_us.searchsorted(midnight_us + np.arange(0, DAY_US, _BATCH_SPAN_US))
        yield from (links[start:stop] for start, stop in pairwise(edges) if start < stop)


def _create_incident(start_us: int, rng: np.random.Generator) -> Links:
    """Return the links of one pupil who meets much of the school during a lesson."""
    pupils = rng.choice(_SCHOOL.nodes, 1 + _INCIDENT_PARTNER_COUNT, replace=False)
    times_us = start_us + np.arange(_INCIDENT_PARTNER_COUNT) * TICK_SECONDS * SECOND_US
    return Links(times_us, np.repeat(pupils[0], _INCIDENT_PARTNER_COUNT), pupils[1:])
