"""The features of a source and a target at one time. Each is positive, for its logarithm."""

from typing import Any

import numpy as np

from streampred.native import Float32s, compile_inline, compile_kernel, to_signed
from streampred.ranking import transitions
from streampred.ranking.rows import (
    LINK_CONSTANTS,
    PARTNER_COUNT,
    SHARE_COUNT,
    SOURCE,
    SUM_COUNT,
    TARGET,
    TIME_CONSTANTS_S,
    Tables,
    get_age_index,
)
from streampred.ranking.updates import decay_tick_sum, get_phase

_SUM_IDS = [f"sum_{constant:.0f}s" for constant in TIME_CONSTANTS_S]
_PAIR_IDS = (
    *_SUM_IDS,
    *(f"share_{constant:.0f}" for constant in LINK_CONSTANTS),
    *("links", "idle", "age", "gap", "source_events_since", "target_events_since", "phase"),
)
_TICK_IDS = ("idle_ticks", "tick_sum")
_ROLE_IDS = (*_SUM_IDS[1::2], "links", "idle", "gap", "degree", "new_share")
_MAIN_ROLE_IDS = (*_ROLE_IDS, *_SUM_IDS[0::2], "age", "stream_links_since", "events")
FEATURE_IDS = (
    "baseline",
    *(f"pair.{name}" for name in _PAIR_IDS),
    *(f"reverse.{name}" for name in _PAIR_IDS),
    *(f"source.{name}" for name in _MAIN_ROLE_IDS),
    *(f"target.{name}" for name in _MAIN_ROLE_IDS),
    *(f"source_as_target.{name}" for name in _ROLE_IDS),
    *(f"target_as_source.{name}" for name in _ROLE_IDS),
    *(
        f"after_{context}.{name}"
        for context in transitions.CONTEXTS
        for name in ("fast", "slow", "links")
    ),
    *("partners.target_rank", "partners.source_rank", "partners.common", "partners.common_by_rank"),
    "is_self_loop",
    *(f"{row}.{name}" for row in ("pair", "reverse", "source", "target") for name in _TICK_IDS),
    *(f"stream.{name}" for name in (*_SUM_IDS[1::2], "targets", "pairs")),
)
(
    _REVERSE,
    _SOURCE,
    _TARGET,
    _SOURCE_AS_TARGET,
    _TARGET_AS_SOURCE,
    _TRANSITIONS,
    _STRUCTURE,
    _STREAM,
) = (
    next(column for column, feature_id in enumerate(FEATURE_IDS) if feature_id.startswith(prefix))
    for prefix in (
        "reverse.",
        "source.",
        "target.",
        "source_as",
        "target_as",
        "after_",
        "partners.",
        "stream.",
    )
)
_ROLE_COLUMNS, _TICKS = len(_ROLE_IDS), FEATURE_IDS.index("pair.idle_ticks")

_ZERO, _ONE, _SUM_FLOOR, _SHARE_FLOOR, _TRANSITION_FLOOR = np.array(
    [0, 1, 0.03, 0.001, 0.002], np.float32
)
# In seconds. The largest stands for "never".
_MIN_AGE, _MAX_AGE, _SECONDS_PER_US, _MAX_LINK_AGE = np.array([0.5, 1e9, 1e-6, 1e5], np.float32)
_MAX_TICK_AGE = 8
_LINK_CONSTANTS = LINK_CONSTANTS.astype(np.float32)
_RANK_WEIGHTS = (1 / np.arange(1, PARTNER_COUNT + 1) ** 0.5).astype(np.float32)


@compile_kernel
def compute_features(
    tables: Tables,
    slots: tuple[int, int, int, int],
    time_us: int,
    is_self_loop: bool,
    values: Float32s,
) -> None:
    """Fill `values`, except for the baseline.

    `slots` are those of the source, the target, their pair and its reverse, each -1 if absent.
    """
    u_slot, v_slot, pair_slot, reverse_slot = slots
    source = tables.nodes[u_slot] if u_slot >= 0 else tables.no_node[0]
    target = tables.nodes[v_slot] if v_slot >= 0 else tables.no_node[0]
    pair = tables.pairs[pair_slot] if pair_slot >= 0 else tables.no_pair[0]
    reverse = tables.pairs[reverse_slot] if reverse_slot >= 0 else tables.no_pair[0]
    _compute_pair_features(tables, pair, source, target, time_us, values[1:])
    _compute_pair_features(tables, reverse, target, source, time_us, values[_REVERSE:])
    _compute_main_role_features(tables, source, SOURCE, time_us, values[_SOURCE:])
    _compute_main_role_features(tables, target, TARGET, time_us, values[_TARGET:])
    _compute_role_features(tables, source, TARGET, time_us, values[_SOURCE_AS_TARGET:])
    _compute_role_features(tables, target, SOURCE, time_us, values[_TARGET_AS_SOURCE:])
    _compute_transition_features(tables, source, target, time_us, values[_TRANSITIONS:])
    _compute_structure_features(source, target, u_slot, v_slot, values[_STRUCTURE:])
    values[_TICKS - 1] = 1 + is_self_loop
    _compute_tick_features(tables, pair, values[_TICKS:])
    _compute_tick_features(tables, reverse, values[_TICKS + 2 :])
    _compute_tick_features(tables, source, values[_TICKS + 4 :])
    _compute_tick_features(tables, target, values[_TICKS + 6 :])
    stream = tables.stream[0]
    decays = tables.time_decays[get_age_index(time_us - stream.latest_us)]
    for i in range(SUM_COUNT // 2):
        values[_STREAM + i] = _ONE + stream.sums[2 * i + 1] * decays[2 * i + 1]
    values[-2], values[-1] = 1 + stream.target_count, 1 + stream.pair_count


@compile_inline
def _to_age(age_us: Any, exists: Any) -> Any:
    seconds = min(max(np.float32(age_us) * _SECONDS_PER_US, _ZERO), _MAX_AGE)
    return _MIN_AGE + seconds if exists else _MAX_AGE


@compile_inline
def _to_link_age(link_count: int, exists: Any) -> Any:
    return (
        _ONE + min(max(np.float32(link_count), _ZERO), _MAX_LINK_AGE) if exists else _MAX_LINK_AGE
    )


@compile_inline
def _compute_pair_features(
    tables: Tables, pair: Any, source: Any, target: Any, time_us: int, values: Float32s
) -> None:
    exists, source_count = pair.link_count > 0, source.event_count[SOURCE]
    decays = tables.time_decays[get_age_index(time_us - pair.latest_us)]
    for i in range(SUM_COUNT):
        values[i] = _SUM_FLOOR + pair.sums[i] * decays[i]
    decays = tables.link_decays[get_age_index(source_count - pair.source_count)]
    for i in range(SHARE_COUNT):
        total = _ONE + min(np.float32(source_count), _LINK_CONSTANTS[i])
        values[SUM_COUNT + i] = _SHARE_FLOOR + pair.shares[i] * decays[i] / total
    values, (x, y) = values[SUM_COUNT + SHARE_COUNT :], get_phase(time_us)
    values[0] = np.float32(0.25) + pair.link_count
    values[1] = _to_age(time_us - pair.latest_us, exists)
    values[2] = _to_age(time_us - pair.first_us, exists)
    values[3] = _to_age(pair.gap_us, pair.gap_us)
    values[4] = _to_link_age(source_count - pair.source_count, exists)
    values[5] = _to_link_age(target.event_count[TARGET] - pair.target_count, exists)
    values[6] = np.float32(2) + x * pair.phase[0] + y * pair.phase[1]


@compile_inline
def _compute_role_features(
    tables: Tables, node: Any, role: int, time_us: int, values: Float32s
) -> None:
    age_us = time_us - node.latest_us[role]
    decays = tables.time_decays[get_age_index(age_us)]
    for i in range(SUM_COUNT // 2):
        values[i] = _SUM_FLOOR + node.sums[role, 2 * i + 1] * decays[2 * i + 1]
    values = values[SUM_COUNT // 2 :]
    values[0] = np.float32(0.25) + np.float32(node.link_count[role])
    values[1] = _to_age(age_us, node.link_count[role])
    values[2] = _to_age(node.gap_us[role], node.gap_us[role])
    values[3] = np.float32(0.25) + node.degree[role]
    values[4] = _SUM_FLOOR + (node.new_share[role] if node.link_count[role] else _ONE)


@compile_inline
def _compute_main_role_features(
    tables: Tables, node: Any, role: int, time_us: int, values: Float32s
) -> None:
    _compute_role_features(tables, node, role, time_us, values)
    decays = tables.time_decays[get_age_index(time_us - node.latest_us[role])]
    for i in range(SUM_COUNT // 2):
        values[_ROLE_COLUMNS + i] = _SUM_FLOOR + node.sums[role, 2 * i] * decays[2 * i]
    values = values[_ROLE_COLUMNS + SUM_COUNT // 2 :]
    values[0] = _to_age(time_us - node.first_us, node.serial)
    values[1] = _to_link_age(tables.stream[0].link_count - node.latest_index, node.serial)
    values[2] = np.float32(0.25) + np.float32(node.event_count[role])


@compile_inline
def _compute_tick_features(tables: Tables, row: Any, values: Float32s) -> None:
    tick_age = tables.stream[0].tick_count - row.latest_tick
    values[0] = min(1 + tick_age, _MAX_TICK_AGE) if row.latest_index else 2 * _MAX_TICK_AGE
    values[1] = _SUM_FLOOR + decay_tick_sum(tables, row)


@compile_inline
def _compute_transition_features(
    tables: Tables, source: Any, target: Any, time_us: int, values: Float32s
) -> None:
    cache, mask = tables.transitions, len(tables.transitions) - 1
    for i, context in enumerate(transitions.hash_contexts(source, time_us)):
        tag = transitions.compute_tag(context, 0)
        way = transitions.find_way(cache[tag & mask], tag)
        context_count = to_signed(cache[tag & mask, way].stamp) if way >= 0 else 0
        tag = transitions.compute_tag(context, target.serial)
        way, fast, slow = transitions.find_way(cache[tag & mask], tag), _ZERO, _ZERO
        if way >= 0 and context_count and target.serial:
            fast, slow = transitions.decay_entry(
                cache[tag & mask, way], context_count, tables.link_decays
            )
        total = np.float32(context_count)
        values[3 * i] = 10 * _TRANSITION_FLOOR + fast / (
            _ONE + min(total, _LINK_CONSTANTS[transitions.FAST])
        )
        values[3 * i + 1] = _TRANSITION_FLOOR + slow / (
            _ONE + min(total, _LINK_CONSTANTS[transitions.SLOW])
        )
        values[3 * i + 2] = np.float32(0.5) + min(total, _LINK_CONSTANTS[transitions.SLOW])


@compile_inline
def _find_rank(partners: Any, slot: int) -> int:
    rank = 4 * PARTNER_COUNT
    for i in range(PARTNER_COUNT):
        rank = min(rank, i + 1 if partners[i] == slot + 1 else rank)
    return rank if slot >= 0 else 4 * PARTNER_COUNT


@compile_inline
def _compute_structure_features(
    source: Any, target: Any, u_slot: int, v_slot: int, values: Float32s
) -> None:
    values[0], values[1] = _find_rank(source.partners, v_slot), _find_rank(target.partners, u_slot)
    common_count = weighted_count = _ZERO
    for i in range(PARTNER_COUNT):
        partner, weight = source.partners[i], _ZERO
        for j in range(PARTNER_COUNT):
            weight += _RANK_WEIGHTS[j] if target.partners[j] == partner else _ZERO
        if partner:
            common_count += np.float32(weight > 0)
            weighted_count += weight * _RANK_WEIGHTS[i]
    values[2], values[3] = np.float32(0.5) + common_count, _SUM_FLOOR + weighted_count
