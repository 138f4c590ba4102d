"""The update of the ranker's rows by one link."""

from typing import Any, NamedTuple

import numpy as np

from streampred.data import get_count
from streampred.native import (
    NEAR_DISTANCE,
    Float32s,
    Int64s,
    Slots,
    compile_inline,
    compile_kernel,
    prefetch_item,
    to_signed,
)
from streampred.ranking import transitions
from streampred.ranking.popularity import record_popularity
from streampred.ranking.rows import (
    HISTORY_LENGTH,
    NODE,
    PAIR,
    PARTNER_COUNT,
    RECENT_COUNT,
    SHARE_COUNT,
    SOURCE,
    SUM_COUNT,
    TARGET,
    Tables,
    get_age_index,
)
from streampred.times import DAY_US

_ONE, _NEW_SHARE_RATE, _PHASE_RATE = np.array([1, 0.1, 0.2], np.float32)
_NODE_COLUMNS, _PAIR_COLUMNS = NODE.itemsize // 8, PAIR.itemsize // 8
_PHASES = np.exp(2j * np.pi * np.arange(96) / 96).astype(np.complex64)
_PHASE_US = DAY_US // len(_PHASES)


class IndexedLinks(NamedTuple):
    """Directed links whose keys have been inserted into the tables."""

    t_us: Int64s
    counts: Int64s
    node_slots: Slots  # a source and a target in each row
    pair_slots: Slots
    tags: Slots  # of each link's transitions, which `update_rows` writes


@compile_inline
def get_phase(time_us: int) -> tuple[Any, Any]:
    phase = _PHASES[time_us // _PHASE_US % len(_PHASES)]
    return phase.real, phase.imag


@compile_inline
def prefetch_rows(tables: Tables, u_slot: int, v_slot: int, pair_slot: int) -> None:
    for column in range(0, _NODE_COLUMNS + 7, 8):
        prefetch_item(tables.node_table.rows, u_slot, column)
        prefetch_item(tables.node_table.rows, v_slot, column)
    for column in range(0, _PAIR_COLUMNS + 7, 8):
        prefetch_item(tables.pair_table.rows, pair_slot, column)


@compile_kernel
def update_rows(tables: Tables, links: IndexedLinks, start: int, stop: int) -> None:
    """Apply `links[start:stop]`, except that their transitions are left in `links.tags`."""
    slots, last = links.node_slots, len(links.t_us) - 1
    for i in range(start, stop):
        ahead = min(i + NEAR_DISTANCE // 2, last)
        prefetch_rows(tables, slots[ahead, SOURCE], slots[ahead, TARGET], links.pair_slots[ahead])
        u_slot, v_slot, time_us = (
            to_signed(slots[i, SOURCE]),
            to_signed(slots[i, TARGET]),
            links.t_us[i],
        )
        _assign_serials(tables, u_slot, v_slot, time_us)
        for j, context in enumerate(transitions.hash_contexts(tables.nodes[u_slot], time_us)):
            links.tags[i, 2 * j] = transitions.compute_tag(context, 0)
            links.tags[i, 2 * j + 1] = transitions.compute_tag(context, tables.nodes[v_slot].serial)
        count = np.float32(get_count(links.counts, i))
        _apply_link(tables, u_slot, v_slot, tables.pairs[links.pair_slots[i]], time_us, count)


@compile_inline
def _assign_serials(tables: Tables, u_slot: int, v_slot: int, time_us: int) -> None:
    stream = tables.stream[0]
    for role, slot in enumerate((u_slot, v_slot)):
        node = tables.nodes[slot]
        if not node.serial:
            node.serial, node.first_us = 2 * stream.link_count + role + 1, time_us
            stream.node_count += 1


@compile_inline
def _apply_link(
    tables: Tables, u_slot: int, v_slot: int, pair: Any, time_us: int, count: np.float32
) -> None:
    stream, source, target = tables.stream[0], tables.nodes[u_slot], tables.nodes[v_slot]
    is_new = pair.link_count == 0
    if not target.link_count[TARGET]:
        tables.target_slots[stream.target_count] = v_slot
        stream.target_count += 1
    for role, slot in enumerate((u_slot, v_slot)):
        stream.recent[role, stream.link_count & (RECENT_COUNT - 1)] = slot + 1
    stream.link_count += 1
    stream.pair_count += is_new
    _add_to_sums(tables, stream.sums, time_us - stream.latest_us, count)
    stream.tick_count += time_us != stream.latest_us
    stream.latest_us = time_us
    _add_to_tick_sum(tables, pair, count)
    _add_to_tick_sum(tables, source, count)
    _add_to_tick_sum(tables, target, count)
    pair.latest_index = source.latest_index = target.latest_index = stream.link_count
    if time_us != source.latest_us[SOURCE]:
        for i in range(HISTORY_LENGTH - 1, 0, -1):
            source.history[i] = source.history[i - 1]
    source.history[0] = target.serial
    _update_node(tables, source, SOURCE, time_us, count, is_new)
    _update_node(tables, target, TARGET, time_us, count, is_new)
    _update_pair(tables, pair, source, target, time_us, count)
    record_popularity(tables, u_slot, SOURCE)
    record_popularity(tables, v_slot, TARGET)
    _move_to_front(source.partners, v_slot + 1)
    _move_to_front(target.partners, u_slot + 1)


@compile_inline
def _add_to_sums(tables: Tables, sums: Float32s, age_us: int, count: np.float32) -> None:
    decays = tables.time_decays[get_age_index(age_us)]
    for i in range(SUM_COUNT):
        sums[i] = sums[i] * decays[i] + count


@compile_inline
def decay_tick_sum(tables: Tables, row: Any) -> Any:
    tick_age = tables.stream[0].tick_count - row.latest_tick
    return row.tick_sum * tables.link_decays[get_age_index(tick_age), 0]


@compile_inline
def _add_to_tick_sum(tables: Tables, row: Any, count: np.float32) -> None:
    row.tick_sum, row.latest_tick = decay_tick_sum(tables, row) + count, tables.stream[0].tick_count


@compile_inline
def _update_node(
    tables: Tables, node: Any, role: int, time_us: int, count: np.float32, is_new: bool
) -> None:
    age_us = time_us - node.latest_us[role]
    _add_to_sums(tables, node.sums[role], age_us, count)
    if node.link_count[role] and age_us > 0:
        node.gap_us[role] = age_us
    node.event_count[role] += age_us != 0 or not node.link_count[role]
    node.latest_us[role] = time_us
    node.link_count[role] += 1
    node.degree[role] += is_new
    rate = max(_ONE / np.float32(node.link_count[role]), _NEW_SHARE_RATE)
    node.new_share[role] += rate * (np.float32(is_new) - node.new_share[role])


@compile_inline
def _update_pair(
    tables: Tables, pair: Any, source: Any, target: Any, time_us: int, count: np.float32
) -> None:
    age_us = time_us - pair.latest_us
    _add_to_sums(tables, pair.sums, age_us, count)
    if not pair.link_count:
        pair.first_us = time_us
    elif age_us > 0:
        pair.gap_us = age_us
    pair.latest_us = time_us
    pair.link_count += 1
    decays = tables.link_decays[get_age_index(source.event_count[SOURCE] - pair.source_count)]
    is_new_event = np.float32(source.event_count[SOURCE] != pair.source_count)
    for i in range(SHARE_COUNT):
        pair.shares[i] = pair.shares[i] * decays[i] + is_new_event
    pair.source_count, pair.target_count = source.event_count[SOURCE], target.event_count[TARGET]
    rate = max(_ONE / pair.link_count, _PHASE_RATE)
    for i, coordinate in enumerate(get_phase(time_us)):
        pair.phase[i] += rate * (coordinate - pair.phase[i])


@compile_inline
def _move_to_front(partners: Any, partner: int) -> None:
    carried = partner
    for i in range(PARTNER_COUNT):
        partners[i], carried = carried, partners[i]
        if carried == partner:
            break
