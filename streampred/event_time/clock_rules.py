"""The rules by which links move the clock of a partition.

A link within the tolerance of the clock, or at the time that the wall clock predicts, is on time
and moves the clock at once. A link further ahead is *pending*. A later link at an earlier time
*refutes* it, and enough later links at its time or after it *confirm* it. Links that are behind
the clock are votes for a *retreat* to their time.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampred.event_time.jumps import DOUBT_LINK_COUNT
from streampred.event_time.limits import EventTimeLimits
from streampred.native import Int64s, compile_inline, compile_kernel
from streampred.times import SECOND_US

# The flags of a link. ACCEPTED and REJECTED are set by the call that decides.
PENDING, HELD, ACCEPTED, REJECTED = 1, 2, 4, 8

CONFIRMING_LINK_COUNT = 4  # pending links that confirm the first of them, if none was ever refuted
MAX_PENDING_LINK_COUNT = 1024
MAX_SILENCE_US = 15 * SECOND_US  # counts as the end of the input; a longer one adds no evidence
_VOTES_PER_LINK = 3  # an on-time link cancels one, so a quarter of the links can prevail
RETREAT_REFUTED_COUNT = 8  # a retreat counts as this many refuted links
STRAY_VOTE_COUNT = 2 * _VOTES_PER_LINK  # up to here, the links behind are isolated ones

_LINKS_PER_REFUTATION = 16  # each refuted link raises the number of confirming links by this
_REFUTATION_HALF_LIFE = 4096  # on-time links
_REJECTING_LINK_COUNT = 2  # links near the clock that reject the held ones; one may be out of order
_RETREAT_VOTE_COUNT = 16 * _VOTES_PER_LINK
_HUB_STREAK = 64  # consecutive on-time links of one node that make the stream star-shaped
_NEW_STREAM_LINK_COUNT = 16  # below it, a stream's usual advance is unknown
_MAX_USUAL_STEP_COUNT = 10
_AGED_US, _AGED_LINK_COUNT = 5 * SECOND_US, 16  # so that a slow stream never waits for 1,024 links
_REAL_TIME_US = 10 * SECOND_US  # of following the wall clock, and then of contradicting it
_SYSTEM_TIME_US = 3 * SECOND_US  # of following it, if the links' times equal the system time

# A streak counts the consecutive links that have shared a node of the latest link.
CLOCK_STATE = np.dtype(
    [
        (name, np.int64)
        for name in (
            "clock_us",  # the latest confirmed time
            "current_us",  # the time of the on-time links; below `clock_us` after a retreat
            "wall_offset_us",  # event time minus wall time, when event time last gained on it
            "anchored_at_us",  # like the next two, a wall time
            "advanced_at_us",
            "pending_since_us",
            "is_real_time",
            "on_time_count",
            "usual_advance_us",  # the largest recent advance of `current_us`
            "refuted_count",  # decays
            "refuted_in_streak",  # since the longest streak of the on-time links began
            "rejecting_count",
            "vote_count",  # for a retreat
            "is_vote_far",  # then it needs a majority, because the losers' links are rejected
            *("on_time_u", "on_time_v", "on_time_u_streak", "on_time_v_streak"),
            *("voter_u", "voter_v", "voter_u_streak", "voter_v_streak"),
            *("queue_start", "queue_stop", "held_count", "jump_count"),  # valid during one call
        )
    ]
)


class LinkTable(NamedTuple):
    """The links to classify, the columns of the result, and two lists of row indices."""

    t_us: Int64s
    u: Int64s
    v: Int64s
    arrivals_us: Int64s  # wall times, or 0 where unknown
    flags: Int64s
    release_times_us: Int64s  # of the accepted links
    offsets_us: Int64s  # how far a link was refuted by or is behind the clock; otherwise 0
    jumps_us: Int64s  # start and end of each confirmed jump that the wall clock does not explain
    pending_rows: Int64s
    held_rows: Int64s


class Context(NamedTuple):
    limits: EventTimeLimits
    watermark_us: int
    wall_us: int  # when the latest links arrived, or 0 if that is unknown
    silence_us: int  # since then, if that is long enough for fewer links to confirm a time; else 0


@compile_kernel
def compute_link_flags(table: LinkTable, start: int, states: NDArray[Any], context: Context) -> int:
    """Classify the rows from `start`. The rows before it are pending or held from earlier calls.

    Return the number of rows, or the first unclassified one if the clock retreated there.
    """
    state, limits = states[0], context.limits
    state.queue_start = state.queue_stop = state.held_count = state.jump_count = 0
    for row in range(start):
        if table.flags[row] & PENDING:
            _append_pending(table, row, state)
        if table.flags[row] & HELD:
            table.held_rows[state.held_count] = row
            state.held_count += 1
    _confirm_pending(table, state, context)
    _resolve_held(table, state, context)
    for row in range(start, len(table.t_us)):
        time_us, clock_us, is_ignored = table.t_us[row], state.clock_us, False
        table.release_times_us[row] = max(
            time_us, clock_us - limits.lateness_us, context.watermark_us
        )
        if time_us < state.current_us - limits.tolerance_us:
            if _add_vote(table, row, state, context):
                return row
        else:
            is_ignored = _is_outvoted(table, row, state, limits)
            if not is_ignored:
                _refute_pending(table, time_us, state, context)
            if _is_on_time(time_us, table.arrivals_us[row], state, context):
                _advance_clock(table, row, state, context)
            elif not is_ignored:
                if state.queue_start == state.queue_stop:
                    state.pending_since_us = context.wall_us
                _append_pending(table, row, state)
            _confirm_pending(table, state, context)
        if _is_in_range(time_us, state, context):
            table.flags[row] |= ACCEPTED
            state.rejecting_count += state.held_count > 0 and not is_ignored
        else:
            table.flags[row] |= HELD
            table.held_rows[state.held_count] = row
            state.held_count += 1
        if state.held_count and (state.clock_us > clock_us or table.flags[row] & ACCEPTED):
            _resolve_held(table, state, context)
    return len(table.t_us)


@compile_kernel
def has_jump(times_us: Int64s, clock_us: int, limit_us: int) -> bool:
    """Return whether any time is further than `limit_us` from the latest time before it."""
    for time_us in times_us:
        if abs(time_us - clock_us) > limit_us:
            return True
        clock_us = max(clock_us, time_us)
    return False


@compile_inline
def _get_wall_slack_us(context: Context) -> int:
    return max(context.limits.lateness_us, SECOND_US)  # kernels cannot read `wall_slack_us`


@compile_inline
def _get_gain_us(time_us: int, wall_us: int, state: Any) -> int:
    """Return how far `time_us` is ahead of the event time that `wall_us` predicts."""
    return int(time_us - wall_us - state.wall_offset_us)


@compile_inline
def _is_wall_time(time_us: int, context: Context) -> bool:
    return context.wall_us > 0 and abs(time_us - context.wall_us) <= _get_wall_slack_us(context)


@compile_inline
def _is_on_time(time_us: int, wall_us: int, state: Any, context: Context) -> bool:
    jump_us, slack_us = time_us - state.current_us, _get_wall_slack_us(context)
    gain_us, excess_us = (
        _get_gain_us(time_us, wall_us, state),
        jump_us - wall_us + state.advanced_at_us,
    )
    # It must keep pace with the anchor or with the previous link, and outrun neither.
    keeps_pace = wall_us > 0 and abs(max(gain_us, excess_us)) <= slack_us
    return bool(jump_us <= context.limits.tolerance_us or keeps_pace)


@compile_inline
def _is_in_range(time_us: int, state: Any, context: Context) -> bool:
    limits, expected_us = context.limits, context.wall_us + state.wall_offset_us
    return bool(
        state.clock_us - limits.max_behind_us
        <= time_us
        <= max(state.clock_us, expected_us) + limits.max_ahead_us
    )


@compile_inline
def _extend_streak(node: int, u: int, v: int, u_streak: int, v_streak: int) -> int:
    """Return the streak of `node`, given the nodes and streaks of the previous link."""
    return 1 + (u_streak if node == u else v_streak if node == v else 0)


@compile_inline
def _get_on_time_streak(node: int, state: Any) -> int:
    u_streak, v_streak = state.on_time_u_streak, state.on_time_v_streak
    return _extend_streak(node, state.on_time_u, state.on_time_v, u_streak, v_streak) - 1


@compile_inline
def _has_node(table: LinkTable, row: int, node: int) -> bool:
    return bool(node == table.u[row] or node == table.v[row])


@compile_inline
def _append_pending(table: LinkTable, row: int, state: Any) -> None:
    if state.queue_stop - state.queue_start == MAX_PENDING_LINK_COUNT:
        _pop_first_pending(table, state)
    table.flags[row] |= PENDING
    table.pending_rows[state.queue_stop] = row
    state.queue_stop += 1


@compile_inline
def _pop_first_pending(table: LinkTable, state: Any) -> int:
    row = table.pending_rows[state.queue_start]
    table.flags[row] &= ~PENDING
    state.queue_start += 1
    return int(row)


@compile_inline
def _advance_clock(table: LinkTable, row: int, state: Any, context: Context) -> None:
    time_us, u, v = table.t_us[row], table.u[row], table.v[row]
    u_streak, v_streak = _get_on_time_streak(u, state) + 1, _get_on_time_streak(v, state) + 1
    previous_streak = max(state.on_time_u_streak, state.on_time_v_streak)
    state.refuted_in_streak *= max(u_streak, v_streak) > previous_streak
    state.on_time_u, state.on_time_u_streak = u, u_streak
    state.on_time_v, state.on_time_v_streak = v, v_streak
    state.on_time_count += 1
    state.refuted_count >>= state.on_time_count % _REFUTATION_HALF_LIFE == 0
    state.vote_count = max(state.vote_count - (_VOTES_PER_LINK if state.is_vote_far else 1), 0)
    if time_us <= state.current_us:
        return
    wall_us = table.arrivals_us[row]
    gain_us, age_us = _get_gain_us(time_us, wall_us, state), wall_us - state.anchored_at_us
    min_age_us = _SYSTEM_TIME_US if _is_wall_time(time_us, context) else _REAL_TIME_US
    if gain_us > _get_wall_slack_us(context):
        _anchor_clock(time_us, wall_us, state)
        is_long = time_us - state.clock_us >= context.limits.step_us
        if is_long and not _is_wall_time(time_us, context):
            table.jumps_us[2 * state.jump_count] = state.clock_us
            table.jumps_us[2 * state.jump_count + 1] = time_us
            state.jump_count += 1
    elif age_us >= min_age_us and 4 * abs(gain_us) <= age_us:
        state.is_real_time = 1
    state.usual_advance_us = max(time_us - state.current_us, state.usual_advance_us // 8 * 7)
    state.current_us, state.advanced_at_us = time_us, wall_us
    state.clock_us = max(state.clock_us, time_us)


@compile_inline
def _anchor_clock(time_us: int, wall_us: int, state: Any) -> None:
    state.wall_offset_us, state.anchored_at_us, state.is_real_time = time_us - wall_us, wall_us, 0


@compile_inline
def _is_outvoted(table: LinkTable, row: int, state: Any, limits: EventTimeLimits) -> bool:
    """Return whether a node of `row` alone keeps the clock behind the links of the other nodes."""
    if state.queue_start == state.queue_stop:
        return False
    last_pending = table.pending_rows[state.queue_stop - 1]
    if table.t_us[last_pending] - table.t_us[row] <= limits.tolerance_us:
        return False
    for node in (table.u[row], table.v[row]):
        streak = _get_on_time_streak(node, state)
        is_alone = streak == state.on_time_count or (
            streak >= CONFIRMING_LINK_COUNT and state.refuted_in_streak >= _HUB_STREAK
        )
        if streak and is_alone and not _has_node(table, last_pending, node):
            return True
    return False


@compile_inline
def _refute_pending(table: LinkTable, time_us: int, state: Any, context: Context) -> None:
    while state.queue_start < state.queue_stop:
        row = table.pending_rows[state.queue_stop - 1]
        offset_us = table.t_us[row] - time_us
        if offset_us <= context.limits.tolerance_us or _is_wall_time(table.t_us[row], context):
            return
        table.flags[row] &= ~PENDING
        table.offsets_us[row] = offset_us
        state.queue_stop -= 1
        state.refuted_count = min(state.refuted_count + 1, MAX_PENDING_LINK_COUNT)
        state.refuted_in_streak += 1
        state.pending_since_us = context.wall_us


@compile_inline
def _confirm_pending(table: LinkTable, state: Any, context: Context) -> None:
    while state.queue_start < state.queue_stop:
        first_us = table.t_us[table.pending_rows[state.queue_start]]
        is_near = first_us <= state.current_us + context.limits.tolerance_us
        if not (is_near or _is_first_confirmed(table, first_us, state, context)):
            return
        _advance_clock(table, _pop_first_pending(table, state), state, context)


@compile_inline
def _is_first_confirmed(table: LinkTable, first_us: int, state: Any, context: Context) -> bool:
    link_count = state.queue_stop - state.queue_start
    is_covered = _get_gain_us(first_us, context.wall_us, state) <= _get_wall_slack_us(context)
    if context.silence_us and is_covered:
        return True
    is_unexpected = state.is_real_time and not is_covered
    refuted_count = max(state.refuted_count - 1, 0)  # one link may just have been out of order
    required_count = CONFIRMING_LINK_COUNT + _LINKS_PER_REFUTATION * refuted_count
    first_arrival_us = table.arrivals_us[table.pending_rows[state.queue_start]]
    if not is_unexpected and context.wall_us - first_arrival_us >= _AGED_US:
        required_count = min(required_count, _AGED_LINK_COUNT)
    if context.silence_us and not is_unexpected and _is_in_range(first_us, state, context):
        if not state.refuted_count and _is_usual_advance(first_us, state, context):
            return True
        required_count = 2 + refuted_count // _LINKS_PER_REFUTATION
    if link_count < min(required_count, MAX_PENDING_LINK_COUNT):
        return False
    if is_unexpected:
        has_lasted = context.wall_us + context.silence_us - state.pending_since_us >= _REAL_TIME_US
        return bool(has_lasted and not _is_one_node_pending(table, state))
    # In a replay, one node's links are believed once they span two steps or fill the queue.
    span_us = table.t_us[table.pending_rows[state.queue_stop - 1]] - first_us
    return bool(
        span_us // 2 >= max(context.limits.step_us, context.wall_us - first_arrival_us)
        or link_count == MAX_PENDING_LINK_COUNT
        or not _is_one_node_pending(table, state)
    )


@compile_inline
def _is_usual_advance(time_us: int, state: Any, context: Context) -> bool:
    """Return whether the advance is short, or plausible in a sparse, new or ended stream."""
    advance_us = time_us - state.current_us
    is_new = state.on_time_count < _NEW_STREAM_LINK_COUNT
    has_ended = context.silence_us >= MAX_SILENCE_US and state.queue_stop - state.queue_start > 1
    return bool(
        advance_us < context.limits.step_us
        or advance_us // 2 <= state.usual_advance_us
        or ((is_new or has_ended) and advance_us // _MAX_USUAL_STEP_COUNT <= context.limits.step_us)
    )


@compile_inline
def _is_one_node_pending(table: LinkTable, state: Any) -> bool:
    """Return whether the pending links share a node, other than the hub of a star-shaped stream."""
    first_row = table.pending_rows[state.queue_start]
    for node in (table.u[first_row], table.v[first_row]):
        if _get_on_time_streak(node, state) < min(state.on_time_count, _HUB_STREAK):
            index = state.queue_start
            while index < state.queue_stop and _has_node(table, table.pending_rows[index], node):
                index += 1
            if index == state.queue_stop:
                return True
    return False


@compile_inline
def _add_vote(table: LinkTable, row: int, state: Any, context: Context) -> bool:
    """Count a link that is behind the clock, and return whether the clock retreats to its time."""
    time_us, u, v = table.t_us[row], table.u[row], table.v[row]
    if context.wall_us > 0 and abs(state.wall_offset_us) <= 2 * _get_wall_slack_us(context):
        table.offsets_us[row] = time_us - state.current_us  # the wall clock outweighs any vote
        state.rejecting_count = _REJECTING_LINK_COUNT
        return False
    has_voters = state.vote_count > 0
    previous = state.voter_u, state.voter_v, state.voter_u_streak, state.voter_v_streak
    state.voter_u_streak = _extend_streak(u, *previous) if has_voters else _HUB_STREAK
    state.voter_v_streak = _extend_streak(v, *previous) if has_voters else _HUB_STREAK
    state.voter_u, state.voter_v = u, v
    state.vote_count += _VOTES_PER_LINK
    state.is_vote_far = state.current_us - time_us > context.limits.max_ahead_us
    is_one_voter = max(state.voter_u_streak, state.voter_v_streak) >= _HUB_STREAK
    is_star = max(state.on_time_u_streak, state.on_time_v_streak) == state.on_time_count
    is_credible = is_star or not is_one_voter or _is_wall_time(time_us, context)
    if state.vote_count < (_RETREAT_VOTE_COUNT if is_credible else MAX_PENDING_LINK_COUNT):
        table.offsets_us[row] = time_us - state.current_us
        return False
    _anchor_clock(time_us, table.arrivals_us[row], state)
    state.current_us, state.vote_count, state.is_vote_far = time_us, 0, 0
    state.refuted_count = max(state.refuted_count, RETREAT_REFUTED_COUNT)
    return True


@compile_inline
def _resolve_held(table: LinkTable, state: Any, context: Context) -> None:
    """Accept the held links that are now in range, and reject the rest if the clock is certain."""
    is_certain = state.rejecting_count >= _REJECTING_LINK_COUNT and not state.vote_count
    # Soon after its start, the clock may still lose a vote that has been tied several times.
    is_certain &= not state.is_vote_far or state.on_time_count >= DOUBT_LINK_COUNT
    held_count = 0
    for row in table.held_rows[: state.held_count]:
        if _is_in_range(table.t_us[row], state, context):
            table.flags[row] ^= HELD | ACCEPTED
            table.release_times_us[row] = max(table.t_us[row], context.watermark_us)
        elif is_certain and not table.flags[row] & PENDING:
            table.flags[row] ^= HELD | REJECTED
        else:
            table.held_rows[held_count] = row
            held_count += 1
    state.held_count = held_count
    state.rejecting_count *= held_count > 0 and not is_certain
