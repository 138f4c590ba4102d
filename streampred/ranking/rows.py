"""The stored rows of the ranker, and their decay. The layouts are part of the checkpoint format.

A row of zeros has no links, so it also stands for a node or a pair that is not stored.
"""

from typing import NamedTuple

import numpy as np

from streampred.native import (
    Float32s,
    HashTable,
    Int32s,
    Records,
    compile_inline,
    count_leading_zeros,
)
from streampred.times import SECOND_US

SOURCE, TARGET = range(2)  # the roles of a node in a link
PARTNER_COUNT, RECENT_COUNT, HISTORY_LENGTH = 16, 64, 3
POPULAR_COUNT = 64
NO_SLOT = -1

TIME_CONSTANTS_S = 8.0 ** np.arange(1, 9)  # 8 seconds to 194 days
LINK_CONSTANTS = np.array(
    [2.0, 8, 64, 1024]
)  # for ages that are measured in links, events or ticks
SUM_COUNT, SHARE_COUNT = len(TIME_CONSTANTS_S), len(LINK_CONSTANTS)

_MANTISSA_BITS = 5  # an age is rounded to this many bits after its leading one


def _define_row(**fields: str | tuple[str, object]) -> np.dtype[np.void]:
    """Return the dtype of a hash table's row, which is a whole number of integer columns."""
    return np.dtype([("first_key", "i8"), ("second_key", "i8"), *fields.items()], align=True)


# A *tick* is a distinct time of the stream, and an *event* one of a node in a role, such as a
# message to several recipients. Ages in those suit any time scale. Each `link_count` counts rows.
NODE = _define_row(
    serial="i8",  # unique among all nodes that were ever stored
    latest_index="i8",  # the stream's link count at its latest link
    first_us="i8",
    latest_tick="i8",
    tick_sum="f8",  # its links, decayed by ticks
    latest_us=("i8", 2),  # this and the following have an element for each role
    link_count=("i8", 2),
    event_count=("i8", 2),
    degree=("f4", 2),
    new_share=("f4", 2),  # of its recent links, those that created a pair
    gap_us=("f4", 2),  # between its two latest links
    sums=("f4", (2, SUM_COUNT)),  # link counts by time constant, as of `latest_us`
    history=("i8", HISTORY_LENGTH),  # the serial of the last target of each latest event
    partners=("i4", PARTNER_COUNT),  # slot + 1 of its latest distinct partners, the latest first
)
PAIR = _define_row(
    latest_index="i8",
    first_us="i8",
    latest_us="i8",
    latest_tick="i8",
    tick_sum="f8",
    source_count="i8",  # the event counts of its nodes at its latest link
    target_count="i8",
    link_count="f4",
    gap_us="f4",
    phase=("f4", 2),  # the moving average of its links' times of day, as points on a unit circle
    sums=("f4", SUM_COUNT),
    shares=("f4", SHARE_COUNT),  # its shares of the source's recent events, as of `source_count`
)
STREAM = _define_row(
    link_count="i8",
    tick_count="i8",
    node_count="i8",  # of the stored nodes and pairs, those that have had a link
    pair_count="i8",
    target_count="i8",
    latest_us="i8",
    sums=("f4", SUM_COUNT),
    recent=("i4", (2, RECENT_COUNT)),  # by role: a ring buffer of slot + 1, by `link_count`
    popular=("i4", (2, POPULAR_COUNT)),  # by role: a two-way cache of slot + 1
)


class Tables(NamedTuple):
    """The state that kernels read and update. The record arrays are views of the tables' rows."""

    node_table: HashTable
    pair_table: HashTable
    nodes: Records
    pairs: Records
    stream: Records  # one row
    target_slots: Int32s  # of the nodes that have been a target, in order of their first link
    transitions: Records
    no_node: Records  # one row of zeros each
    no_pair: Records
    time_decays: Float32s  # by `get_age_index`, then by time constant
    link_decays: Float32s


def _tabulate_decays(constants: np.ndarray) -> Float32s:
    shifts, mantissas = np.divmod(np.arange(60 << _MANTISSA_BITS), 1 << _MANTISSA_BITS)
    scales = 2.0 ** np.maximum(shifts - 1, 0)
    ages = (mantissas + (shifts > 0) * (1 << _MANTISSA_BITS)) * scales + (scales - 1) / 2
    decays = np.exp(-ages[:, None] / constants)
    return np.where(decays < 1e-12, 0, decays).astype(np.float32)  # subnormal numbers are slow


TIME_DECAYS = _tabulate_decays(TIME_CONSTANTS_S * SECOND_US)
LINK_DECAYS = _tabulate_decays(LINK_CONSTANTS)


@compile_inline
def get_age_index(age: int) -> int:
    """Return the row of a decay table for `age`, to within 2%. A negative age counts as 0."""
    age = max(age, 0)
    shift = max(63 - _MANTISSA_BITS - count_leading_zeros(age), 0)
    return int(((shift << _MANTISSA_BITS) + (age >> shift)) & 0xFFFF)
