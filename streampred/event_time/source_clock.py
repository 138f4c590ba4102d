"""The clocks of all partitions of a source, which accept, hold or reject each link."""

import json
from collections import defaultdict
from collections.abc import Container, Iterator
from copy import deepcopy

import numpy as np

from streampred.data import Links, RejectedRecord, SourceBatch, State
from streampred.event_time import clock_rules as rules
from streampred.event_time.event_clock import MAX_TIME_US, MIN_TIME_US
from streampred.event_time.jumps import Jump, Retreat, select_doubtful_jumps
from streampred.event_time.limits import UNLIMITED_US, EventTimeLimits
from streampred.event_time.partition_clock import PartitionClock, find_start_time
from streampred.event_time.rejection import (
    NEVER_REACHED,
    TOO_FAR_AHEAD,
    TOO_FAR_BEHIND,
    reject_links,
)
from streampred.event_time.reorder_buffer import BufferedLinks, ReorderBuffer
from streampred.event_time.skew import SkewSample
from streampred.native import Int64s, Mask
from streampred.times import SECOND_US

# A part that was added to the buffer, or a retreat that the caller may follow with `undo_jump`.
type ClockEvents = Iterator[BufferedLinks | Retreat]

_MIN_SILENCE_US, _MIN_SKEWED_SILENCE_US = SECOND_US, 5 * SECOND_US


class SourceClock:
    """Accepted links go to `buffer`, and rejected ones to `rejects`, which the caller empties."""

    def __init__(self) -> None:
        self.limits = EventTimeLimits()
        self.partitions: defaultdict[int, PartitionClock] = defaultdict(PartitionClock)
        self.buffer, self.skew = ReorderBuffer(), SkewSample()
        self.rejects: list[RejectedRecord] = []
        self.jumps: list[Jump] = []
        self.latest_us = MIN_TIME_US  # of all clocks
        self.watermark_us = MIN_TIME_US  # the committed one: no link is released before it
        self.wall_us = 0  # of the latest batch with a link
        self._link_count = 0
        self._start_us: int | None = None  # for new clocks, if an earlier source has set the time

    @property
    def has_undecided_links(self) -> bool:
        return any(clock.undecided for clock in self.partitions.values())

    def list_held_links(self) -> list[Links]:
        """Return the links that are neither in `buffer` nor rejected yet."""
        return [
            clock.undecided[is_held]
            for clock in self.partitions.values()
            if clock.undecided and (is_held := clock.select_undecided(rules.HELD)).any()
        ]

    @property
    def earliest_us(self) -> int:
        """The watermark or, before it has a time, the earliest link; MAX_TIME_US without either."""
        has_time = self.watermark_us > MIN_TIME_US
        return self.watermark_us if has_time else self.buffer.first_release_us

    def start_source(self, latest_us: int) -> None:
        """Reset the partitions for a new source. `latest_us` is the stream's latest link time."""
        self.end_source()
        self.partitions.clear()
        self.latest_us, self.jumps = max(self.latest_us, latest_us), []
        self._start_us = None if self.latest_us == MIN_TIME_US else self.latest_us

    def add_batch(self, batch: SourceBatch) -> ClockEvents:
        if batch.links:
            self.wall_us = max(self.wall_us, batch.wall_us)
        for partition, links in batch.links.items():
            if links:
                yield from self._add_links(partition, links)
        if self.has_undecided_links:
            yield from self._reconsider_links(batch)
        if self.jumps:
            self.jumps = select_doubtful_jumps(self.jumps, self.latest_us, self._link_count)

    def record_start(self, start_us: int) -> None:
        """Note that the stream's first links may all have had a wrong time."""
        is_checked = self.limits.max_ahead_us < UNLIMITED_US
        if is_checked and abs(start_us - self.wall_us) > self.limits.wall_slack_us:
            self.jumps.append(Jump(MIN_TIME_US, start_us, self._link_count))

    def undo_jump(self, retreat: Retreat, watermark_us: int) -> None:
        """Move the clocks back to the time of `retreat`, and let the buffered links wait again.

        If the watermark stays where it is, only the partition of `retreat` is affected.
        """
        is_local, time_us = watermark_us == self.watermark_us, retreat.time_us
        self.watermark_us, self._start_us = watermark_us, None
        for partition, clock in self.partitions.items():
            if clock.clock_us > time_us and (partition == retreat.partition or not is_local):
                refuted_count = max(clock.state["refuted_count"], rules.RETREAT_REFUTED_COUNT)
                # The watermark must wait for the held links, which the next call accepts.
                held_us = clock.undecided.t_us if clock.undecided else np.zeros(0, np.int64)
                is_near = held_us >= max(watermark_us, time_us - self.limits.max_behind_us)
                clock.start_at(int(held_us[is_near].min(initial=time_us)), self.wall_us)
                clock.state["refuted_count"] = refuted_count
        self.latest_us = max(clock.clock_us for clock in self.partitions.values())
        self.jumps = [jump for jump in self.jumps if jump.end_us <= self.latest_us]
        self.skew.clear_links()
        for part in self.buffer.pop_parts():
            if is_local and part.partition != retreat.partition:
                self.buffer.insert_part(part)
                continue
            links, release_us = part.links, part.release_times_us
            is_far = links.t_us > time_us + self.limits.max_ahead_us
            self.rejects += reject_links(part.partition, links[is_far], TOO_FAR_AHEAD)
            is_after_jump = release_us > max(retreat.jump.start_us, watermark_us)
            release_us = np.where(is_after_jump, np.maximum(links.t_us, watermark_us), release_us)
            self.buffer.add_links(part.partition, links[~is_far], release_us[~is_far])

    def expire_held_links(self, time_us: int) -> Iterator[BufferedLinks]:
        """Accept the held links that idle time has reached, and reject those held for too long."""
        for partition, clock in self.partitions.items():
            if clock.flags is not None:
                yield from self._accept_held_links(partition, time_us)
                if time_us - clock.clock_us > self.limits.retain_us:
                    self._reject_held_links(partition)

    def end_source(self) -> None:
        """Accept or reject every link that is undecided, or that the clocks are far from."""
        lone_links = self._get_lone_links().values()
        first_us = min((int(links.t_us.min()) for links in lone_links), default=MIN_TIME_US)
        list(self._start_lone_clocks(first_us if self.latest_us == MIN_TIME_US else self.latest_us))
        for partition, clock in self.partitions.items():
            if clock.undecided and clock.values is not None:  # gaps may be usual in this stream
                reach_us = 2 * int(clock.state["usual_advance_us"]) * len(clock.undecided)
                list(
                    self._accept_held_links(partition, min(clock.clock_us + reach_us, MAX_TIME_US))
                )
            self._reject_held_links(partition)
            if clock.undecided and not clock.is_real_time:
                self.latest_us = max(self.latest_us, int(clock.undecided.t_us.max()))
            clock.clear_undecided()
        # The links of one fast clock would otherwise close windows that only they have reached.
        end_us = min(self.latest_us + 2 * self.limits.step_us, MAX_TIME_US)
        ahead = self.buffer.create_copy()
        ahead.pop_parts(end_us)
        if (part := ahead.release_links(MAX_TIME_US)) and self._has_one_offender(part.links):
            self.reject_links_from(end_us)

    def reject_links_from(self, time_us: int) -> None:
        """Reject the held links, and the buffered ones with a release time from `time_us` on."""
        for partition in self.partitions:
            self._reject_held_links(partition)
        retained = self.buffer.pop_parts(time_us)
        for part in self.buffer.pop_parts():
            self.rejects += reject_links(part.partition, part.links, NEVER_REACHED)
        for part in retained:
            self.buffer.insert_part(part)

    def reject_links_until(self, time_us: int) -> None:
        """Reject the buffered links with a release time up to `time_us`."""
        for part in self.buffer.pop_parts(time_us + 1):
            self.rejects += reject_links(part.partition, part.links, TOO_FAR_BEHIND)

    def shows_progress(self, partition: int, links: Links, wall_us: int) -> bool:
        """Return whether any of `links` is ahead of the partition's clock, and not implausibly."""
        clock, times_us = self.partitions.get(partition) or PartitionClock(), links.t_us
        if clock.is_real_time:
            limit_us = clock.compute_expected_us(wall_us) + self.limits.wall_slack_us
            times_us = times_us[times_us <= limit_us]
        threshold_us = max(clock.clock_us, self.watermark_us - self.limits.max_behind_us)
        return int(times_us.max(initial=MIN_TIME_US)) > threshold_us

    def has_no_links(self, partition: int) -> bool:
        clock = self.partitions.get(partition)
        return clock is None or (clock.clock_us == MIN_TIME_US and not clock.undecided)

    def erase_evidence(self, before_us: int) -> None:
        """Erase the node keys that were kept as evidence about times before `before_us`."""
        self.skew.drop_links_before(before_us)
        for clock in self.partitions.values():
            clock.erase_streaks(voters_only=clock.clock_us >= before_us)

    def erase_nodes(self, keys: Int64s, name: str) -> bool:
        """Erase the links of the nodes `keys`, and the rejected records that contain `name`.

        Return whether any link was erased.
        """
        encodings = (name, json.dumps(name)[1:-1], name.replace('"', '""'))  # raw, JSON, CSV
        for index, reject in enumerate(self.rejects):
            if any(encoded in reject.record + reject.reason for encoded in encodings):
                self.rejects[index] = reject._replace(reason="erased", record="")
        self.skew.clear_links()
        erased = [clock.erase_nodes(keys) for clock in self.partitions.values()]
        return self.buffer.erase_nodes(keys) or any(erased)

    def export_state(self) -> State:
        return {
            "limits": self.limits,
            "partitions": dict(self.partitions),
            "buffer": self.buffer.export_state(),
            "skewed_link_count": self.skew.link_count,
            "rejects": self.rejects,
            "jumps": self.jumps,
            "latest_us": self.latest_us,
            "time_us": self.watermark_us,
            "wall_us": self.wall_us,
            "link_count": self._link_count,
            "start_us": self._start_us,
        }

    def import_state(self, state: State) -> None:
        self.limits, self.rejects, self.jumps = state["limits"], state["rejects"], state["jumps"]
        self.partitions.update(state["partitions"])
        self.buffer.import_state(state["buffer"])
        self.latest_us, self.watermark_us = state["latest_us"], state["time_us"]
        self.wall_us, self._start_us = state["wall_us"], state["start_us"]
        self._link_count, self.skew.link_count = state["link_count"], state["skewed_link_count"]

    def _add_links(self, partition: int, links: Links) -> ClockEvents:
        clock = self.partitions[partition]
        if clock.clock_us > MIN_TIME_US:
            return self._classify_links(partition, links)
        times_us = clock.append_unclassified(links, self.wall_us).t_us
        if self._start_us is not None:
            return self._start_clock(partition, self._start_us)
        is_trusted = self.limits.trusts_first_link
        start_us = int(times_us[0]) if is_trusted else find_start_time(times_us, self.limits)
        if start_us is None:
            return iter(())
        self.record_start(start_us)
        return self._start_clock(partition, start_us)

    def _start_clock(self, partition: int, start_us: int) -> ClockEvents:
        """Start at `start_us`, or at an earlier first link that another partition agrees with."""
        clock = self.partitions[partition]
        assert clock.undecided is not None
        times_us, arrivals_us = clock.undecided.t_us, clock.arrivals_us
        first_us = int(times_us[0])
        if self._start_us is None and first_us >= self.earliest_us - self.limits.max_behind_us:
            start_us = min(start_us, first_us)
        row = np.argmax(times_us == start_us)
        clock.start_at(start_us, self.wall_us if arrivals_us is None else int(arrivals_us[row]))
        return self._classify_links(partition, None)

    def _classify_links(
        self, partition: int, links: Links | None, silence_us: int = 0
    ) -> ClockEvents:
        clock = self.partitions[partition]
        if clock.values is None or (self.wall_us and not clock.state["anchored_at_us"]):
            clock.start_at(clock.clock_us, self.wall_us)  # it has had no wall time so far
        while links or clock.undecided:
            context = rules.Context(self.limits, self.watermark_us, self.wall_us, silence_us)
            update = clock.classify_links(links, context)
            self._link_count += update.classified_count
            self.jumps += [
                Jump(start_us, end_us, self._link_count) for start_us, end_us in update.jumps_us
            ]
            self.latest_us = max(self.latest_us, clock.clock_us)
            self.skew.add_links(*update.decided)
            if update.rejected:
                self._reject_outliers(partition, update.rejected)
            if update.accepted[0]:
                yield self.buffer.add_links(partition, *update.accepted)
            if (links := update.unread) is None:
                return
            time_us = int(links.t_us[0])
            if jump := self._find_wrong_jump(time_us, clock.clock_us):
                yield Retreat(jump, time_us, clock.clock_us - time_us, partition)

    def _find_wrong_jump(self, time_us: int, clock_us: int) -> Jump | None:
        """Return the jump that has put `clock_us` ahead of the links at `time_us`, if any has."""
        for jump in select_doubtful_jumps(self.jumps, clock_us, self._link_count):
            if jump.explains_time(time_us, clock_us, self._link_count, self.limits):
                return jump
        limit_us = clock_us - self.limits.max_behind_us
        is_in_future = self.wall_us and max(self.wall_us, time_us) < limit_us
        return Jump(time_us, clock_us, self._link_count) if is_in_future else None

    def _reconsider_links(self, batch: SourceBatch) -> ClockEvents:
        """Apply the evidence that comes from other partitions, and from a silent source."""
        started = {index: c for index, c in self.partitions.items() if c.values is not None}
        is_skewed = any(clock.state["refuted_count"] > 1 for clock in started.values())
        silence_us = batch.drained_us - self.wall_us
        is_silent = silence_us >= (_MIN_SKEWED_SILENCE_US if is_skewed else _MIN_SILENCE_US)
        is_current = is_silent or any(clock.is_real_time for clock in started.values())
        yield from self._start_lone_clocks(
            self.latest_us, () if is_current else batch.active_partitions
        )
        if is_silent:
            for partition in started:
                yield from self._classify_links(partition, None, silence_us)
                self._reject_stray_links(partition)
            yield from self._pool_pending_links(silence_us)

    def _reject_stray_links(self, partition: int) -> None:
        """Reject isolated links far behind the clock, unless they continue from before a jump."""
        clock = self.partitions[partition]
        if clock.undecided and clock.state["vote_count"] <= rules.STRAY_VOTE_COUNT:
            starts_us = (jump.start_us for jump in self.jumps if jump.start_us > MIN_TIME_US)
            limit_us = min([clock.clock_us, *starts_us]) - self.limits.lateness_us
            self._reject_held_links(partition, clock.undecided.t_us < limit_us)

    def _get_lone_links(self) -> dict[int, Links]:
        """Return the links of each partition that has too few to start its clock."""
        return {
            partition: clock.undecided
            for partition, clock in self.partitions.items()
            if clock.undecided and clock.clock_us == MIN_TIME_US
        }

    def _start_lone_clocks(self, reference_us: int, excluded: Container[int] = ()) -> ClockEvents:
        """Start the clocks whose few links agree with `reference_us`, or else with each other."""
        lone_links = {p: links for p, links in self._get_lone_links().items() if p not in excluded}
        if lone_links and reference_us == MIN_TIME_US:
            times_us = np.sort(Links.concatenate_columns(list(lone_links.values())).t_us)
            if (start_us := find_start_time(times_us, self.limits)) is None:
                return
            self.record_start(reference_us := start_us)
        for partition, links in lone_links.items():
            is_near = links.t_us >= min(self.earliest_us, reference_us) - self.limits.max_behind_us
            is_near &= links.t_us <= reference_us + self.limits.max_ahead_us
            if is_near.any():
                start_us = min(int(links.t_us[is_near].min()), reference_us)
                yield from self._start_clock(partition, start_us)

    def _pool_pending_links(self, silence_us: int) -> ClockEvents:
        """Let the pending links of all partitions of a silent source confirm a time together."""
        pending = {
            partition: clock.undecided[is_pending]
            for partition, clock in self.partitions.items()
            if clock.undecided and (is_pending := clock.select_undecided(rules.PENDING)).any()
        }
        if not pending or len(self.partitions) < 2:
            return
        pool = deepcopy(max(self.partitions.values(), key=lambda clock: clock.clock_us))
        pool.clear_undecided()
        links = Links.concatenate_columns(list(pending.values())).sort_by_time()
        if pool.values is not None and (links := links[links.t_us > pool.clock_us]):
            context = rules.Context(self.limits, self.watermark_us, self.wall_us, silence_us)
            for start_us, end_us in pool.classify_links(links, context).jumps_us:
                self.jumps.append(Jump(start_us, end_us, self._link_count))
        for partition, links in pending.items():
            clock, time_us = self.partitions[partition], min(pool.clock_us, int(links.t_us.max()))
            if time_us > clock.clock_us:
                clock.move_to(time_us)
                yield from self._classify_links(partition, None)

    def _has_one_offender(self, links: Links) -> bool:
        """Return whether `links` share a node that the latest on-time links do not all have."""
        hubs = [*clock.get_hubs() for clock in self.partitions.values()]
        nodes = (key for key in (links.u[0], links.v[0]) if key not in hubs)
        return any(((links.u == key) | (links.v == key)).all() for key in nodes)

    def _accept_held_links(self, partition: int, until_us: int) -> Iterator[BufferedLinks]:
        clock = self.partitions[partition]
        if (links := clock.undecided) and clock.flags is not None:
            is_ahead = clock.select_undecided(rules.HELD) & (clock.clock_us < links.t_us)
            if reached := links[is_reached := is_ahead & (links.t_us <= until_us)]:
                clock.flags[is_reached] &= ~rules.HELD
                clock.filter_undecided(clock.flags > 0)
                release_us = np.maximum(reached.t_us, self.watermark_us)
                yield self.buffer.add_links(partition, reached, release_us)

    def _reject_held_links(self, partition: int, is_selected: Mask | bool = True) -> None:
        clock = self.partitions[partition]
        is_rejected = clock.select_undecided(rules.HELD) & is_selected
        if clock.undecided and is_rejected.any():
            self._reject_outliers(partition, clock.undecided[is_rejected])
            clock.filter_undecided(~is_rejected)

    def _reject_outliers(self, partition: int, links: Links) -> None:
        is_ahead = links.t_us > self.partitions[partition].clock_us
        self.rejects += reject_links(partition, links[is_ahead], TOO_FAR_AHEAD)
        self.rejects += reject_links(partition, links[~is_ahead], TOO_FAR_BEHIND)
