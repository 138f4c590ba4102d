"""The kernels that count each subject's links in a window, and learn from them when it closes."""

import math
from typing import Any, NamedTuple

import numpy as np

from streampred.alerts.arrivals import record_arrival, record_bucket
from streampred.alerts.expectations import Expectations, look_up_expectation
from streampred.alerts.levels import compute_burst_score, learn_level, set_baseline
from streampred.alerts.subjects import (
    MEASURE_COUNT,
    MEASURE_KEY,
    MIN_NODE_KEY,
    NEW_PARTNERS,
    NODE_LINKS,
    PAIR_LINKS,
    PARTNERS,
    STREAM_LINKS,
)
from streampred.data import get_count, orient_pair
from streampred.native import (
    Float64s,
    HashTable,
    Int64s,
    Mask,
    Records,
    Slots,
    compile_inline,
    compile_kernel,
    find_slot,
    insert_key_block,
    to_signed,
)
from streampred.times import DAY_US

MIN_DUE_PROBABILITY = 0.5
MIN_NOVELTY_SCORE = math.log(10**4)
NO_SLOT = -1
MIN_STREAM_PAIRS = 3  # fewer do not show whether the whole stream is up


class Window(NamedTuple):
    """The window that is being counted."""

    start_us: int
    end_us: int
    directed: bool
    expectations: Expectations
    priors: Float64s
    thresholds: Float64s  # of the burst score by measure, and then of the novelty score


class LinkColumns(NamedTuple):
    t_us: Int64s
    release_times_us: Int64s
    u: Int64s
    v: Int64s
    counts: Int64s


class LinkBuffers(NamedTuple):
    """What `count_links` reports about the link at which it stops, and its scratch space."""

    slots: Int64s  # of the link's subjects, by measure
    signals: Mask  # by measure, whether the score has reached its threshold; last, for a new pair
    keys: Int64s
    inserted_slot: Slots

    @staticmethod
    def create_empty() -> LinkBuffers:
        slots, signals = np.empty(MEASURE_COUNT, np.int64), np.zeros(MEASURE_COUNT + 1, bool)
        return LinkBuffers(slots, signals, np.empty(3, np.int64), np.empty(1, np.uint32))


@compile_kernel
def count_links(
    table: HashTable,
    rows: Records,
    active_slots: Int64s,
    active_count: int,
    window: Window,
    links: LinkColumns,
    start: int,
    until_us: int,
    buffers: LinkBuffers,
) -> tuple[int, int]:
    """Count the links from index `start` on, and return the next index and `active_count`.

    It stops before `until_us`, when `table` is full, or after a link that sets a signal in
    `buffers`. Late links are skipped.
    """
    link_slots, signals, keys, slots = buffers
    for i in range(start, len(links.t_us)):
        is_full = len(table.slots) - table.live_count[0] < MEASURE_COUNT
        if is_full or links.release_times_us[i] >= until_us:
            return i, active_count
        if links.t_us[i] < window.start_us:
            continue
        pair = orient_pair(links.u[i], links.v[i], window.directed)
        is_first = is_new = has_signal = False
        for measure in range(MEASURE_COUNT):
            is_partner, role = PARTNERS <= measure < STREAM_LINKS, (measure - NODE_LINKS) % 2
            link_slots[measure] = NO_SLOT
            if is_partner and not (is_first if measure < NEW_PARTNERS else is_new):
                continue
            if measure != STREAM_LINKS and min(pair) < MIN_NODE_KEY:
                continue
            stored_measure = measure
            if measure == PAIR_LINKS:
                keys[0], keys[1] = pair
            elif measure == STREAM_LINKS:
                keys[0], keys[1] = MEASURE_KEY, MEASURE_KEY + measure
            else:
                stored_measure -= 0 if window.directed else role
                keys[0], keys[1] = pair[role], MEASURE_KEY + stored_measure
            slot = find_slot(table, keys[0], keys[1])
            if slot < 0:
                insert_key_block(table, keys[:1], keys[1:2], keys[2:], slots)
                slot = to_signed(slots[0])
            row, link_slots[measure] = rows[slot], slot
            if measure == PAIR_LINKS:
                is_first, is_new = not row.count, not (row.count or row.active_count)
            if not row.count:
                active_slots[active_count], row.measure = slot, stored_measure
                active_count += 1
                _start_subject(row, window, links.t_us[i])
            row.count += 1 if is_partner else get_count(links.counts, i)
            threshold = window.thresholds[stored_measure]
            if not row.has_signalled and compute_burst_score(row) >= threshold:
                row.has_signalled = signals[measure] = has_signal = True
        if is_new and compute_novelty_score(rows, link_slots) >= MIN_NOVELTY_SCORE:
            signals[MEASURE_COUNT] = has_signal = True
        if has_signal:
            return i + 1, active_count
    return len(links.t_us), active_count


@compile_inline
def _start_subject(row: Any, window: Window, time_us: int) -> None:
    row.first_link_us = time_us
    row.expected, row.probability = look_up_expectation(
        window.expectations, row.measure, row.u, row.v
    )
    set_baseline(row, window.priors, window.start_us, window.end_us)


@compile_kernel
def compute_novelty_score(rows: Records, link_slots: Int64s) -> float:
    """Score a new pair by how many known partners each node has had since its last new one.

    A node has at least the count of the whole stream, which is all that an unseen node has.
    """
    stream_count = rows[link_slots[STREAM_LINKS]].known_partner_count
    u_count = max(rows[link_slots[PARTNERS]].known_partner_count, stream_count)
    v_count = max(rows[link_slots[PARTNERS + 1]].known_partner_count, stream_count)
    return math.log1p(u_count) + math.log1p(v_count)


@compile_kernel
def compute_burst_scores(rows: Records, slots: Int64s, scores: Float64s) -> None:
    for i in range(len(slots)):
        scores[i] = compute_burst_score(rows[slots[i]])


@compile_kernel
def learn_window(
    table: HashTable,
    rows: Records,
    slots: Int64s,
    is_incident: Mask,
    priors: Float64s,
    start_us: int,
    end_us: int,
    bucket: int,
    unobserved_until_us: int,
    learns_new_partners: bool,
) -> None:
    """Add the window's counts to the history of the subjects in `slots`."""
    pair_count, aperiodic_count, has_new_pair = 0, 0, False
    for i in range(len(slots)):
        row = rows[slots[i]]
        if row.measure == PAIR_LINKS:
            pair_count += 1
            aperiodic_count += row.period_count < 2 or row.period_us * row.period_count < DAY_US
            has_new_pair |= not row.active_count
        elif PARTNERS <= row.measure < NEW_PARTNERS:
            slot = find_slot(table, row.u, row.v + NEW_PARTNERS - PARTNERS)
            has_new_partner = slot >= 0 and rows[slot].count > 0
            row.known_partner_count = 0 if has_new_partner else row.known_partner_count + row.count
    for i in range(len(slots)):
        row = rows[slots[i]]
        if row.measure == STREAM_LINKS:
            row.known_partner_count = 0 if has_new_pair else row.known_partner_count + pair_count
        if not row.active_count:
            row.first_active_us, row.last_bucket = start_us, bucket
        row.last_active_us = start_us
        if NEW_PARTNERS <= row.measure < STREAM_LINKS and not learns_new_partners:
            continue
        if row.absence_score:  # a reported miss may have been a real fault, so it counts less
            row.due_count = row.due_count // 2 if row.missing_serial else 0
        row.due_count += row.probability >= MIN_DUE_PROBABILITY and not is_incident[i]
        was_unobserved = row.arrival_us + row.period_us < unobserved_until_us
        record_arrival(
            row, end_us - start_us, is_incident[i] or row.missing_serial or was_unobserved
        )
        # Heartbeats are watched one by one, and must not make the whole stream due at night.
        if row.measure != STREAM_LINKS or aperiodic_count >= MIN_STREAM_PAIRS:
            record_bucket(row, bucket)
        learn_level(row, priors, is_incident[i])
        row.absence_score, row.missing_serial = 0.0, 0
        row.active_count += 1
