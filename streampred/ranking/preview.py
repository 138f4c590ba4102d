"""A kernel that answers a few queries from the tables and from links that they do not hold yet."""

from typing import NamedTuple

import numpy as np

from streampred.features.quantization import Features
from streampred.models.neural.contrast import OUTPUT_COUNT, PAIR_LOGIT, TARGET_LOGIT
from streampred.models.neural.network import Network, allocate_activations
from streampred.models.neural.passes import Activations, Layers, compute_output_blocks
from streampred.native import (
    Float32s,
    Int64s,
    compile_inline,
    compile_kernel,
    count_free_slots,
    find_slot,
    insert_key_block,
)
from streampred.ranking.features import FEATURE_IDS
from streampred.ranking.rows import TARGET, Tables
from streampred.ranking.sampling import Scratch
from streampred.ranking.scan import compute_query_row
from streampred.ranking.undo import UndoStack, get_depth, pop_links, push_links
from streampred.ranking.updates import IndexedLinks

MAX_QUERY_COUNT = 64

# A query's *summary* has these columns, and then the network's last hidden layer.
SUMMARY_IDS = (
    *("bias", "target_logit", "log_targets", "pair_logit", "is_new_pair", "is_new_target"),
    "log_rejections",  # which is 0 unless the caller sets it
)
_BIAS, _TARGET_LOGIT, _LOG_TARGETS, _PAIR_LOGIT, _IS_NEW_PAIR, _IS_NEW_TARGET = range(6)
LOG_REJECTIONS = SUMMARY_IDS.index("log_rejections")
_HIDDEN_START = len(SUMMARY_IDS)


class QueryBlock(NamedTuple):
    """Each array except `scratch` and `key_scratch` has a row for each query."""

    keys: Int64s  # of the source and the target
    features: Features
    activations: Activations
    summaries: Float32s
    scratch: Scratch
    key_scratch: Int64s  # a row of zeros, which are the second keys of nodes, and a row of hashes

    @staticmethod
    def allocate_rows(network: Network) -> QueryBlock:
        sizes = len(network.centre), *network.hidden_sizes, OUTPUT_COUNT
        return QueryBlock(
            np.zeros((MAX_QUERY_COUNT, 2), np.int64),
            np.zeros((MAX_QUERY_COUNT, len(FEATURE_IDS)), np.int16),
            allocate_activations(MAX_QUERY_COUNT, *sizes),
            np.zeros((MAX_QUERY_COUNT, _HIDDEN_START + network.hidden_sizes[-1]), np.float32),
            Scratch.allocate_row(),
            np.zeros((2, 2), np.int64),
        )


@compile_kernel
def answer_query_block(
    tables: Tables,
    stack: UndoStack,
    links: IndexedLinks,
    link_keys: Int64s,
    layers: Layers,
    centre: Float32s,
    scale: Float32s,
    block: QueryBlock,
    link_count: int,
    time_us: int,
    query_count: int,
) -> bool:
    """Fill the first `query_count` rows of `block`, with `links[:link_count]` on `stack`.

    Return False, without any answer, if a table must grow first.
    """
    pop_links(tables, stack, link_count)
    zeros, hashes = block.key_scratch[0], block.key_scratch[1]
    for i in range(get_depth(stack), link_count):
        if not (count_free_slots(tables.node_table) and count_free_slots(tables.pair_table)):
            return False
        keys = link_keys[i]
        insert_key_block(tables.node_table, keys, zeros, hashes, links.node_slots[i])
        insert_key_block(tables.pair_table, keys[:1], keys[1:], hashes, links.pair_slots[i:])
        push_links(tables, stack, links, i, i + 1)
    for i in range(query_count):
        u, v = block.keys[i, 0], block.keys[i, 1]
        slots = (
            find_slot(tables.node_table, u, 0),
            find_slot(tables.node_table, v, 0),
            find_slot(tables.pair_table, u, v),
            find_slot(tables.pair_table, v, u),
        )
        compute_query_row(tables, slots, time_us, u == v, block.scratch, block.features[i])
        summary = block.summaries[i]
        summary[_IS_NEW_PAIR] = slots[2] < 0 or not tables.pairs[slots[2]].link_count
        summary[_IS_NEW_TARGET] = slots[1] < 0 or not tables.nodes[slots[1]].link_count[TARGET]
    outputs = block.activations.outputs[:query_count]
    features = block.features[:query_count]
    compute_output_blocks(layers, centre, scale, features, block.activations, outputs)
    for i in range(query_count):
        _summarize_outputs(tables, outputs[i], block.activations.second[i], block.summaries[i])
    return True


@compile_inline
def _summarize_outputs(
    tables: Tables, outputs: Float32s, hidden: Float32s, summary: Float32s
) -> None:
    summary[_TARGET_LOGIT], summary[_PAIR_LOGIT] = outputs[TARGET_LOGIT], outputs[PAIR_LOGIT]
    summary[_BIAS], summary[_LOG_TARGETS] = 1, np.log(max(tables.stream[0].target_count, 1))
    for i in range(len(hidden)):
        summary[_HIDDEN_START + i] = hidden[i]
