"""Training examples: an observed link, and sampled links to contrast it with.

The target output is trained by noise-contrastive estimation. Each example's baseline cancels the
probability with which its target was sampled, so the output estimates `log(P(v | u) * targets)`
although likely targets are sampled far more often than the others.
"""

from typing import Any, NamedTuple

import numpy as np

from streampred.features.quantization import Features, quantize_float_bits
from streampred.models.neural.contrast import OBSERVED, PAIR_NOISE, TARGET_NOISE
from streampred.native import (
    Float32s,
    Int32s,
    Int64s,
    compile_inline,
    compile_kernel,
    find_slot,
    mix_bits,
    to_signed,
)
from streampred.ranking.features import FEATURE_IDS, compute_features
from streampred.ranking.rows import NO_SLOT, PARTNER_COUNT, RECENT_COUNT, SOURCE, TARGET, Tables
from streampred.ranking.updates import IndexedLinks

# Where the sampled target or pair of each row of a link's examples comes from.
_OBSERVED, _ANY_TARGET, _ANY_NODE, _PARTNER, _RECENT_TARGET, _ANY_PAIR, _NEW_PAIR = range(7)
_PLAN, _LABELS = np.array(
    [
        (_OBSERVED, OBSERVED),
        (_ANY_TARGET, TARGET_NOISE | PAIR_NOISE),
        (_ANY_NODE, TARGET_NOISE | PAIR_NOISE),
        *[(_ANY_TARGET, TARGET_NOISE), (_PARTNER, TARGET_NOISE)] * 2,
        (_RECENT_TARGET, TARGET_NOISE),
        *[(_ANY_PAIR, PAIR_NOISE), (_ANY_PAIR, PAIR_NOISE), (_NEW_PAIR, PAIR_NOISE)] * 2,
    ]
).T.copy()
_ROW_COUNTS = np.bincount(_PLAN).astype(np.float64)
EXAMPLES_PER_LINK = len(_PLAN)

# `_ANY_NODE` draws an unseen node this often. There are assumed to be `_UNSEEN_SHARE` of those for
# each known target.
_UNSEEN_PROBABILITY, _UNSEEN_SHARE = 0.3, 0.1


class ExampleBuffer(NamedTuple):
    link_indices: Int64s  # ascending; each link gets `EXAMPLES_PER_LINK` consecutive rows
    features: Features
    labels: Float32s
    node_keys: Int64s  # of each row's source and target
    seed: int


class Scratch(NamedTuple):
    values: Float32s  # one row of features before quantization
    bits: Int32s  # a view of `values`

    @staticmethod
    def allocate_row() -> Scratch:
        values = np.empty(len(FEATURE_IDS), np.float32)
        return Scratch(values, values.view(np.int32))


@compile_kernel
def sample_examples(
    tables: Tables, links: IndexedLinks, examples: ExampleBuffer, index: int, scratch: Scratch
) -> None:
    """Fill the rows of `examples.link_indices[index]`. That link must not have been applied."""
    link, stream, nodes = examples.link_indices[index], tables.stream[0], tables.nodes
    source_slot = to_signed(links.node_slots[link, SOURCE])
    partner_count = 0
    for partner in nodes[source_slot].partners:
        partner_count += partner > 0
    for i in range(EXAMPLES_PER_LINK):
        row, kind, u_slot = index * EXAMPLES_PER_LINK + i, _PLAN[i], source_slot
        bits = mix_bits(examples.seed + link * EXAMPLES_PER_LINK + i) >> 11 & (1 << 53) - 1
        fraction = bits / (1 << 53)
        if kind == _PARTNER and not partner_count:
            kind = _ANY_TARGET
        if kind == _OBSERVED:
            v_slot = to_signed(links.node_slots[link, TARGET])
        elif not (stream.target_count and stream.pair_count):
            v_slot = NO_SLOT
        elif kind in (_ANY_PAIR, _NEW_PAIR):
            age = fraction if kind == _ANY_PAIR else fraction**2 / 5
            pair = tables.pairs[
                tables.pair_table.slots[stream.pair_count - 1 - int(age * stream.pair_count)]
            ]
            u_slot = find_slot(tables.node_table, pair.first_key, 0)
            v_slot = find_slot(tables.node_table, pair.second_key, 0)
        else:
            v_slot = _sample_target(tables, nodes[u_slot], partner_count, kind, fraction)
        u_key, v_key = nodes[u_slot].first_key, nodes[v_slot if v_slot >= 0 else u_slot].first_key
        pair_slot = find_slot(tables.pair_table, u_key, v_key) if v_slot >= 0 else NO_SLOT
        reverse_slot = find_slot(tables.pair_table, v_key, u_key) if v_slot >= 0 else NO_SLOT
        slots = u_slot, v_slot, pair_slot, reverse_slot
        compute_features(tables, slots, links.t_us[link], u_slot == v_slot, scratch.values)
        scratch.values[0] = 1 / _compute_noise(tables, nodes[u_slot], partner_count, v_slot)
        quantize_float_bits(scratch.bits, examples.features[row])
        examples.labels[row] = _LABELS[i]
        examples.node_keys[row, SOURCE], examples.node_keys[row, TARGET] = u_key, v_key


@compile_inline
def _sample_target(
    tables: Tables, source: Any, partner_count: int, kind: int, fraction: float
) -> int:
    stream = tables.stream[0]
    if kind == _ANY_TARGET:
        return to_signed(tables.target_slots[int(fraction * stream.target_count)])
    if kind == _PARTNER:
        return to_signed(source.partners[int(fraction * partner_count)]) - 1
    if kind == _RECENT_TARGET:
        return to_signed(stream.recent[TARGET, int(fraction * RECENT_COUNT)]) - 1
    index = int(fraction / (1 - _UNSEEN_PROBABILITY) * stream.node_count)
    return to_signed(tables.node_table.slots[index]) if index < stream.node_count else NO_SLOT


@compile_inline
def _compute_noise(tables: Tables, source: Any, partner_count: int, v_slot: int) -> float:
    """Return the expected number of rows that sample `v_slot`, times the number of targets."""
    stream = tables.stream[0]
    if v_slot < 0 or not tables.nodes[v_slot].serial:
        return float(_ROW_COUNTS[_ANY_NODE] * _UNSEEN_PROBABILITY / _UNSEEN_SHARE)
    recent_count = partner_matches = 0
    for i in range(RECENT_COUNT):
        recent_count += stream.recent[TARGET, i] == v_slot + 1
    for i in range(PARTNER_COUNT):
        partner_matches += source.partners[i] == v_slot + 1
    row_count = (
        _ROW_COUNTS[_ANY_NODE] * (1 - _UNSEEN_PROBABILITY) / stream.node_count
        + _ROW_COUNTS[_RECENT_TARGET] * recent_count / RECENT_COUNT
        + _ROW_COUNTS[_PARTNER] * partner_matches / max(partner_count, 1)
    )
    uniform_count = _ROW_COUNTS[_ANY_TARGET] + (0 if partner_count else _ROW_COUNTS[_PARTNER])
    is_target = tables.nodes[v_slot].link_count[TARGET] > 0
    return float(row_count * max(stream.target_count, 1) + uniform_count * is_target)
