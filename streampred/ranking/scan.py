"""One pass over links and queries in time order, in which nothing sees a link of its own time."""

from typing import NamedTuple

from streampred.features.quantization import Features, quantize_float_bits
from streampred.native import (
    NEAR_DISTANCE,
    Int32s,
    Int64s,
    Mask,
    compile_inline,
    compile_kernel,
    find_lower_bound,
    prefetch_item,
    to_signed,
)
from streampred.ranking import transitions
from streampred.ranking.features import compute_features
from streampred.ranking.rows import Tables
from streampred.ranking.sampling import ExampleBuffer, Scratch, sample_examples
from streampred.ranking.updates import (
    IndexedLinks,
    prefetch_rows,
    update_rows,
)


class IndexedQueries(NamedTuple):
    t_us: Int64s  # ascending
    slots: Int32s  # four rows: the sources, the targets, their pairs and the reverse pairs
    is_self_loop: Mask


@compile_inline
def compute_query_row(
    tables: Tables,
    slots: tuple[int, int, int, int],
    time_us: int,
    is_self_loop: bool,
    scratch: Scratch,
    row: Features,
) -> None:
    compute_features(tables, slots, time_us, is_self_loop, scratch.values)
    scratch.values[0] = 1 / max(tables.stream[0].target_count, 1)
    quantize_float_bits(scratch.bits, row)


@compile_kernel
def compute_query_features(
    tables: Tables,
    queries: IndexedQueries,
    start: int,
    stop: int,
    features: Features,
    scratch: Scratch,
) -> None:
    """Fill `features[start:stop]` from the current state."""
    slots, nodes, last = queries.slots, tables.nodes, len(queries.t_us) - 1
    for i in range(start, stop):
        far, near = min(i + NEAR_DISTANCE // 2, last), min(i + 2, last)
        prefetch_rows(tables, slots[0, far], slots[1, far], slots[2, far])
        prefetch_item(tables.pairs, slots[3, far], 0)
        transitions.prefetch_entries(
            tables.transitions, nodes[slots[0, near]], nodes[slots[1, near]], queries.t_us[near]
        )
        row_slots = (
            to_signed(slots[0, i]),
            to_signed(slots[1, i]),
            to_signed(slots[2, i]),
            to_signed(slots[3, i]),
        )
        compute_query_row(
            tables, row_slots, queries.t_us[i], queries.is_self_loop[i], scratch, features[i]
        )


@compile_kernel
def scan_links(
    tables: Tables,
    links: IndexedLinks,
    start: int,
    stop: int,
    examples: ExampleBuffer,
    queries: IndexedQueries,
    features: Features,
    scratch: Scratch,
    no_undo_log: transitions.UndoLog,
) -> None:
    """Apply `links[start:stop]`, and compute `features` and the examples of those links.

    `start` and `stop` must not split a run of equal times. If there are queries, the links must
    be sorted.
    """
    times_us, indices, query_count = links.t_us, examples.link_indices, len(queries.t_us)
    query, example = 0, find_lower_bound(indices, 0, len(indices), start)
    while start < stop or query < query_count:
        query_start = query
        while query < query_count and (start == stop or queries.t_us[query] <= times_us[start]):
            query += 1
        if query > query_start:
            compute_query_features(tables, queries, query_start, query, features, scratch)
        end = start
        while end < stop and times_us[end] == times_us[start]:
            end += 1
        while example < len(indices) and indices[example] < end:
            sample_examples(tables, links, examples, example, scratch)
            example += 1
        # Continue to the next run that has an example or follows a query.
        limit = min(indices[example], stop) if example < len(indices) else stop
        if query < query_count:
            limit = find_lower_bound(times_us, end, limit, queries.t_us[query])
        while end < limit < stop and times_us[limit - 1] == times_us[limit]:
            limit -= 1
        update_rows(tables, links, start, limit)
        transitions.count_transitions(
            tables.transitions, links.tags[start:limit], tables.link_decays, no_undo_log
        )
        start = limit
