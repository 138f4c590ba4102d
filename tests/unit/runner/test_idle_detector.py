"""Idle detection against a simulated wall clock."""

import pytest

from streampred.data.source_batch import SourceBatch
from streampred.event_time.limits import EventTimeLimits
from streampred.event_time.watermark import Watermark
from streampred.runner.idle_detector import PartitionIdleDetector
from support.streams import make_links

SECOND = 10**6


def links_at(*times):
    return [(t, 1, 2) for t in times]


class FakeSource:
    """Has two partitions, and a wall clock that the test advances."""

    source_id, is_bounded = "fake", False

    def __init__(self, advances_when_idle=True):
        self.partitions, self.drained, self.seconds = [0, 1], [0, 1], 0.0
        self.advances_when_idle, self._watermark = advances_when_idle, Watermark()
        limit_us = 1000 * SECOND  # up to which a jump needs no confirmation
        self._watermark.clock.limits = EventTimeLimits(0, limit_us, limit_us, tolerance_us=limit_us)
        self._detector = PartitionIdleDetector(
            self, 60 * SECOND, lambda: self.seconds, self._watermark
        )

    def find_drained_partitions(self):
        return self.drained

    def advance_clock(self, seconds, links=None):
        """Poll once a second, then deliver `links`, and return the provisional watermark."""
        for step in [*[{}] * seconds, links or {}]:
            self.seconds += step is not links and not step
            batch = SourceBatch({partition: make_links(part) for partition, part in step.items()})
            self._detector.annotate_batch(batch)
            list(self._watermark.add_batch(batch))
        self.seconds -= not links
        return self._watermark.provisional_us / SECOND


def test_after_the_idle_time_the_clock_advances_from_the_last_link():
    source = FakeSource()
    assert source.advance_clock(0, {0: links_at(100, 105), 1: links_at(101)}) == 101
    assert source.advance_clock(58) == 101
    assert source.advance_clock(1) == 165
    assert source.advance_clock(9) == 174


def test_an_empty_partition_is_waited_for_briefly_and_an_idle_one_for_the_idle_time():
    source = FakeSource()
    assert source.advance_clock(500, {0: links_at(100, 105)}) < 0
    assert source.advance_clock(11, {0: links_at(110)}) == 110
    assert source.advance_clock(1, {1: links_at(111)}) == 110
    assert source.advance_clock(30, {0: links_at(140)}) == 111
    assert source.advance_clock(31, {0: links_at(170)}) == 170


@pytest.mark.parametrize(
    "noise", [[(500, 1, 1)], links_at(0), links_at(101)], ids=["loop", "dead", "stuck"]
)
def test_a_partition_whose_links_do_not_advance_its_clock_becomes_idle(noise):
    source = FakeSource()
    source.advance_clock(0, {0: links_at(100, 105), 1: links_at(101)})
    assert [source.advance_clock(20, {0: links_at(t), 1: noise}) for t in (120, 140, 160, 180)][
        -1
    ] == 180


def test_a_backlog_or_an_outage_is_not_an_idle_period():
    source = FakeSource()
    source.advance_clock(0, {0: links_at(100, 105), 1: links_at(101)})
    source.drained = [0]
    assert source.advance_clock(200) == 101
    source.drained = None
    assert source.advance_clock(1000) == 101
    source.drained = [0, 1]
    assert source.advance_clock(50) == 101
    assert 165 <= source.advance_clock(11) <= 168


def test_when_links_return_every_partition_has_a_grace_period():
    source = FakeSource()
    source.advance_clock(0, {0: links_at(100, 105), 1: links_at(101)})
    assert source.advance_clock(70) > 170
    assert source.advance_clock(0, {0: links_at(200, 900)}) == 101
    assert source.advance_clock(2, {1: links_at(201)}) == 201


def test_time_stands_still_unless_the_source_advances_when_idle():
    source = FakeSource(advances_when_idle=False)
    source.partitions = source.drained = [0]
    source.advance_clock(0, {0: links_at(100, 105)})
    assert source.advance_clock(500) == 105
