"""Resolution of the local times that occur twice when clocks go back, from the order of rows."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from streampred.data import State
from streampred.native import Int64s, Mask
from streampred.times import DAY_US, SECOND_US

_JITTER_US = 60 * SECOND_US
_TOLERANCES_US = (0, _JITTER_US, 10 * _JITTER_US)  # by which a table's rows may be out of order
_MAX_DISORDER_SHARE = 0.05  # of a table's rows, which allows for tables that were concatenated
_CONTEXT_ROW_COUNT = 100
_MAX_KEY_LAG_US = 30 * DAY_US


class Occurrences(NamedTuple):
    """The valid times of a batch. `first_us` equals `second_us` unless the time occurs twice."""

    first_us: Int64s
    second_us: Int64s
    positions: Int64s
    keys: pl.Series | None

    def select_context(self) -> pl.DataFrame:
        """Return the repeated times, and the rows around them and at both ends of the batch."""
        anchors = np.r_[0, np.flatnonzero(self.first_us != self.second_us), len(self.first_us)]
        rows = np.arange(len(self.first_us))
        following = anchors.searchsorted(rows, "right")
        distances = np.minimum(anchors[following] - rows, rows - anchors[following - 1])
        return pl.DataFrame(self._asdict() | {"keys": self.get_keys()}).filter(
            distances <= _CONTEXT_ROW_COUNT
        )

    def get_keys(self) -> pl.Series:
        if self.keys is None:
            return pl.repeat("", len(self.first_us), eager=True)
        return self.keys.cast(pl.String).fill_null("")


def resolve_table(contexts: Iterable[pl.DataFrame], *, is_exact: bool = False) -> pl.DataFrame:
    """Return the rows of `contexts` whose time is repeated, with the boolean column `is_second`.

    It is null unless the order within the row's stream key, or of all rows, determines it. If
    `is_exact`, no row may be out of order.
    """
    rows = pl.concat(contexts)
    first_us, second_us = rows["first_us"].to_numpy(), rows["second_us"].to_numpy()
    groups = rows["keys"].rank("dense").to_numpy()
    order = np.argsort(groups, kind="stable")
    choices = np.zeros(len(rows), np.int64)
    choices[order] = _resolve_groups(
        first_us[order], second_us[order], groups[order], 0 if is_exact else _MAX_DISORDER_SHARE
    )
    if (groups > 1).any():
        ungrouped = _resolve_groups(first_us, second_us, np.zeros_like(groups), 0)
        choices = np.where(choices, choices, ungrouped)
    is_second = pl.Series(choices > 0).set(pl.Series(choices == 0), None)
    return rows.with_columns(is_second=is_second).filter(first_us != second_us)


def _resolve_groups(
    first_us: Int64s, second_us: Int64s, groups: Int64s, max_disorder_share: float
) -> Int64s:
    """Return -1 for the first occurrence, 1 for the second, and 0 if both or neither fit."""
    is_step = groups[1:] == groups[:-1]
    trend = np.sign(np.diff(first_us))[is_step].sum()
    choices = np.zeros(len(first_us), np.int64)
    for step in (1, -1) if trend == 0 else (1 if trend > 0 else -1,):
        first, second, steps = first_us[::step], second_us[::step], is_step[::step]
        for tolerance_us in _TOLERANCES_US:
            earliest = _choose_earliest(first, second, steps, tolerance_us)
            latest = -_choose_earliest(-second[::-1], -first[::-1], steps[::-1], tolerance_us)[::-1]
            is_backward = steps & (np.diff(earliest) < -tolerance_us)
            if is_backward.sum() <= max_disorder_share * steps.sum():
                is_ordered = ~(np.r_[False, is_backward] | np.r_[is_backward, False])
                is_new = (earliest == latest) & is_ordered & (choices[::step] == 0)
                choices[::step][is_new] = np.where(earliest == first, -1, 1)[is_new]
    return choices


def _choose_earliest(
    first_us: Int64s, second_us: Int64s, is_step: Mask, tolerance_us: int
) -> Int64s:
    """Choose each first occurrence, unless it is earlier than the preceding row of its group."""
    times_us = first_us.copy()
    for row in np.flatnonzero((first_us != second_us)[1:] & is_step).tolist():
        if times_us[row + 1] < times_us[row] - tolerance_us:
            times_us[row + 1] = second_us[row + 1]
    return times_us


@dataclass
class PartitionOrder:
    """Resolves the times of a live partition from the preceding rows alone."""

    last_us: int | None = None
    disorder_us: int = 0  # the longest step back so far
    repeated_us: int = 0  # the last time that occurred twice
    repeated_by_key: dict[str, int] = field(default_factory=dict)  # the latest of each stream key

    def resolve_times(self, times: Occurrences) -> Int64s:
        """Return each time's earliest occurrence that does not precede the earlier rows."""
        times_us = times.first_us
        expiry_us = self.repeated_us + DAY_US + min(self.disorder_us, _MAX_KEY_LAG_US)
        if self.repeated_by_key and times_us.min() > expiry_us:
            self.repeated_by_key = {}
        if (times_us != times.second_us).any():
            rows = zip(times_us.tolist(), times.second_us.tolist(), times.get_keys(), strict=True)
            return np.array([self._resolve_time(*row) for row in rows], np.int64)
        self._add_time(int(times_us[0]))
        self.disorder_us = int((times_us[:-1] - times_us[1:]).max(initial=self.disorder_us))
        self.last_us = int(times_us[-1])
        return times_us

    def export_state(self) -> State:
        return vars(self) | {"repeated_by_key": dict(self.repeated_by_key)}

    def _resolve_time(self, first_us: int, second_us: int, stream_key: str) -> int:
        if first_us == second_us:
            return self._add_time(first_us)
        tolerance_us = min(max(self.disorder_us, _JITTER_US), (second_us - first_us) // 2)
        references_us = [self.repeated_by_key.get(stream_key)]
        # Other keys are evidence only while they do not lag behind each other.
        if not stream_key or self.disorder_us <= _JITTER_US:
            references_us.append(self.last_us)
        is_second = any(
            first_us + tolerance_us < reference_us <= 2 * second_us - first_us
            for reference_us in references_us
            if reference_us is not None
        )
        self.repeated_us = time_us = second_us if is_second else first_us
        self.repeated_by_key[stream_key] = max(
            time_us, self.repeated_by_key.get(stream_key, time_us)
        )
        return self._add_time(time_us)

    def _add_time(self, time_us: int) -> int:
        if self.last_us is not None:
            self.disorder_us = max(self.disorder_us, self.last_us - time_us)
        self.last_us = time_us
        return time_us


class StreamOrder:
    """Resolves the times of a live source. Batches must arrive in order."""

    def __init__(self, state: State | None = None) -> None:
        self.is_descending: bool = state["is_descending"] if state else False
        self._partitions = {
            int(partition): PartitionOrder(
                **(order | {"repeated_by_key": dict(order["repeated_by_key"])})
            )
            for partition, order in (state["partitions"] if state else {}).items()
        }

    def resolve_times(self, times: Occurrences, partition: int) -> Int64s:
        order = self._partitions.setdefault(partition, PartitionOrder())
        if not self.is_descending:
            return order.resolve_times(times)
        negated = times._replace(first_us=-times.second_us, second_us=-times.first_us)
        return -order.resolve_times(negated)

    def export_state(self) -> State:
        partitions = {str(index): order.export_state() for index, order in self._partitions.items()}
        return {"is_descending": self.is_descending, "partitions": partitions}
