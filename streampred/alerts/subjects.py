"""The table of subjects. A subject is one measure of a pair, of a node or of the whole stream."""

import numpy as np

from streampred.data import State
from streampred.native import FIRST_VALUE, HashTable, Int64s, pad_rows

# The measures. Each one of a node is for its outgoing links, and the next for its incoming links.
PAIR_LINKS, NODE_LINKS, PARTNERS, NEW_PARTNERS, STREAM_LINKS = 0, 1, 3, 5, 7
MEASURE_COUNT = 8
MEASURE_KEY = -(2**63)  # plus a measure: the second key of a subject that is not a pair
STREAM_KEYS = MEASURE_KEY, MEASURE_KEY + STREAM_LINKS
MIN_NODE_KEY = MEASURE_KEY + MEASURE_COUNT  # a node with a lower key cannot be part of a subject
ACTIVITY_BITS = 384

# This layout is part of the checkpoint format. A level is the logarithm of a positive count.
SUBJECT = np.dtype(
    [
        ("u", np.int64),
        ("v", np.int64),
        ("measure", np.int64),
        # The current window.
        ("count", np.int64),
        ("first_link_us", np.int64),
        ("expected", np.float64),
        ("probability", np.float64),  # of a positive count
        ("baseline", np.float64),  # the level that is normal in this window
        ("scale", np.float64),  # of the amounts by which levels exceed the baseline
        ("carried_count", np.int64),  # from the previous window, if that was suspiciously high
        ("has_signalled", np.int32),
        ("is_duplicate", np.int32),  # of the evidence that opened its incident
        # The earlier windows in which it was active.
        ("active_count", np.int64),
        ("first_active_us", np.int64),
        ("last_active_us", np.int64),
        ("mean_count", np.float64),
        ("mean_level", np.float64),
        ("peak_level", np.float64),
        ("variance", np.float64),
        ("known_partner_count", np.int64),  # summed over the windows since the last new partner
        ("due_count", np.int64),  # of the windows in which it was forecast, since its last miss
        ("absence_score", np.float64),  # summed over the windows that it has missed since
        ("first_surprise", np.float64),  # the score of the first of those
        ("last_bucket", np.int64),
        ("activity", np.uint8, ACTIVITY_BITS // 8),  # a ring buffer with one bit per time bucket
        # Its latest series of evenly spaced arrivals.
        ("arrival_us", np.int64),
        ("period_us", np.int64),
        ("jitter_us", np.int64),
        ("period_count", np.int64),
        # Its incidents, by serial number.
        ("burst_serial", np.int64),
        ("missing_serial", np.int64),
        ("frozen_until_us", np.int64),  # until then, `peak_level` is fixed and caps the baseline
    ]
)
_MAX_SUBJECTS = 1 << 20


def list_nodes(u: int, v: int) -> tuple[int, ...]:
    """Return the node keys among a subject's two keys: none for the whole stream."""
    return tuple(key for key in (u, v) if key >= MIN_NODE_KEY)


class SubjectTable:
    """Holds a `SUBJECT` row for each subject, and lists those active in the current window."""

    active_slots: Int64s

    def __init__(self) -> None:
        self._set_table(HashTable.create_empty(SUBJECT.itemsize // 8 - FIRST_VALUE, capacity=64))
        self._set_active_slots(np.empty(0, np.int64))

    def __getstate__(self) -> State:
        return {name: value for name, value in vars(self).items() if name != "rows"}

    def __setstate__(self, state: State) -> None:
        vars(self).update(state)
        self._set_table(self.table)

    def get_active_slots(self) -> Int64s:
        return self.active_slots[: self.active_count]

    def find_slots(self, u: Int64s, v: Int64s) -> Int64s:
        """Return the slot of each subject, or -1 if it has none."""
        return self.table.find_slots(u, v).astype(np.int64)

    def find_slot(self, u: int, v: int) -> int:
        return int(self.find_slots(np.array([u]), np.array([v]))[0])

    def reserve_slots(self) -> None:
        """Ensure that the subjects of one more link fit."""
        while self.table.capacity - self.table.row_count < MEASURE_COUNT:
            self._set_table(self.table.double_capacity())
            self.active_slots = pad_rows(self.active_slots, self.table.capacity)

    def clear_window(self) -> None:
        slots, self.active_count = self.get_active_slots(), 0
        for name in ("count", "has_signalled", "is_duplicate"):
            self.rows[name][slots] = 0

    def evict_inactive(self, before_us: int) -> None:
        """Remove the subjects last active before `before_us`, and the oldest beyond a limit."""
        slots = self.table.get_live_slots()
        times_us = self.rows["last_active_us"][slots]
        if len(slots) > _MAX_SUBJECTS:
            before_us = max(before_us, np.partition(times_us, -_MAX_SUBJECTS)[-_MAX_SUBJECTS])
        self.table.remove_slots(slots[times_us < before_us])

    def get_node_keys(self) -> Int64s:
        slots = self.table.get_live_slots()
        keys = self.table.rows[slots, :FIRST_VALUE].ravel()
        return keys[keys >= MIN_NODE_KEY]

    def erase_nodes(self, node_keys: Int64s) -> None:
        slots, active_slots = self.table.scan_for_keys(node_keys), self.get_active_slots()
        self.table.remove_slots(slots)
        self._set_active_slots(active_slots[~np.isin(active_slots, slots)])

    def export_state(self) -> State:
        return {
            "rows": self.table.copy_live_rows(),
            "active_keys": self.table.rows[self.get_active_slots(), :FIRST_VALUE],
        }

    def import_state(self, state: State) -> None:
        self._set_table(HashTable.from_rows(state["rows"]))
        self._set_active_slots(self.find_slots(*np.array(state["active_keys"].T, order="C")))

    def _set_table(self, table: HashTable) -> None:
        self.table, self.rows = table, table.rows.view(SUBJECT)[:, 0]

    def _set_active_slots(self, slots: Int64s) -> None:
        self.active_slots, self.active_count = pad_rows(slots, self.table.capacity), len(slots)
