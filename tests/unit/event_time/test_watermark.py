"""The watermark, partition clocks and reorder buffer. Times are in seconds."""

import pickle
from itertools import batched

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streampred.data.source_batch import SourceBatch
from streampred.event_time.clock_rules import HELD
from streampred.event_time.event_clock import MAX_TIME_US
from streampred.event_time.limits import EventTimeLimits
from streampred.event_time.watermark import Watermark
from streampred.times.durations import SECOND_US
from support.streams import draw_sorted_links, make_links

OUTLIER_TIMES = [10**9, -(10**9)]


class WatermarkDriver:
    """Adds batches to a watermark, and records each released link as `(release time, t, u, v)`."""

    def __init__(self, lateness=0, max_jump=1000, retain=10**12):
        self.watermark = Watermark()
        limits_us = [limit * SECOND_US for limit in (lateness, max_jump, max_jump, retain)]
        self.watermark.clock.limits = EventTimeLimits(
            *limits_us, tolerance_us=lateness * SECOND_US, step_us=100 * SECOND_US
        )
        self.released = []

    @property
    def rejected_records(self):
        return [reject.record for reject in self.watermark.clock.rejects]

    def add_batch(self, links_by_partition, active=(0,), idle=0, silence=0):
        links = {partition: make_links(rows) for partition, rows in links_by_partition.items()}
        batch = SourceBatch(links, active_partitions=list(active), idle_us=idle * SECOND_US)
        batch.drained_us = silence * SECOND_US
        previous_us = self.watermark.time_us
        list(self.watermark.add_batch(batch))
        self.release_links(previous_us, self.watermark.time_us)

    def finish_stream(self):
        self.watermark.clock.end_source()
        self.release_links(self.watermark.time_us, MAX_TIME_US - 1)
        return self.released

    def release_links(self, previous_us, until_us):
        while part := self.watermark.clock.buffer.release_links(until_us):
            assert (
                part.release_times_us.min() >= previous_us
            )  # an earlier window may already be closed
            links = part.links
            columns = part.release_times_us // SECOND_US, links.t_us // SECOND_US, links.u, links.v
            self.released += zip(*(column.tolist() for column in columns), strict=True)


def create_links(*times):
    return [(t, 1, 2) for t in times]


def release_on_time(links):
    """Return the expected record of `links` if none of them is late."""
    return [(link[0], *link) for link in sorted(links, key=lambda link: link[0])]


@settings(max_examples=60)
@given(sorted_links=draw_sorted_links(), data=st.data())
def test_output_is_independent_of_partition_interleaving(sorted_links, data):
    sorted_links = [link for link in sorted_links if link[1] != link[2]] or create_links(0)
    link_count = len(sorted_links)
    delays, partitions = (
        data.draw(st.lists(st.integers(0, maximum), min_size=link_count, max_size=link_count))
        for maximum in (40, 2)
    )
    arrival_order = sorted(range(link_count), key=lambda i: sorted_links[i][0] + delays[i])
    delayed_links = [sorted_links[i] for i in arrival_order]

    def read_partitions(links, read_order):
        queues = {partition: [] for partition in range(3)}
        for link, partition in zip(links, partitions, strict=True):
            queues[partition].append(link)
        driver = WatermarkDriver(lateness=3, max_jump=10**6)
        for partition in read_order:
            link = queues[partition].pop(0)
            driver.add_batch({partition: [link]}, [index for index in queues if queues[index]])
        return driver.finish_stream()

    shuffled = data.draw(st.permutations(partitions))
    expected = read_partitions(delayed_links, sorted(partitions))
    assert read_partitions(delayed_links, shuffled) == expected
    by_partition = [sorted_links[i] for i in sorted(range(link_count), key=partitions.__getitem__)]
    assert read_partitions(sorted_links, shuffled) == release_on_time(by_partition)


@pytest.mark.parametrize("outlier_time", OUTLIER_TIMES)
@pytest.mark.parametrize("batch_size", [1, 3, 100])
@pytest.mark.parametrize("index", [0, 1, 2, 9, 19, 20])
def test_a_single_outlier_is_rejected(outlier_time, index, batch_size):
    valid_links = [(5 * i, i % 3, 3) for i in range(20)]
    links = [*valid_links[:index], (outlier_time, 8, 9), *valid_links[index:]]
    driver = WatermarkDriver(lateness=1)
    for batch in batched(links, batch_size, strict=False):
        driver.add_batch({0: batch})
    assert driver.finish_stream() == release_on_time(valid_links)
    assert driver.rejected_records == [f'{{"t": {outlier_time}, "u": 8, "v": 9}}']


@pytest.mark.parametrize("outlier_time", OUTLIER_TIMES)
def test_an_outlier_at_the_start_of_a_later_partition_is_rejected(outlier_time):
    driver = WatermarkDriver()
    driver.add_batch({0: create_links(1, 15, 25)}, [0, 1])
    driver.add_batch({1: create_links(outlier_time)}, [0, 1])
    driver.add_batch({1: create_links(2, 16, 26)}, [0, 1])
    assert driver.finish_stream() == release_on_time(create_links(1, 2, 15, 16, 25, 26))


@pytest.mark.parametrize("batch_size", [1, 100])
@pytest.mark.parametrize(
    ("times", "rejected_times"),
    [
        ([1, 2, 5000, 5001, 5002, 5003], []),
        ([1, 2, 5000, 5001, 5002], [5000, 5001, 5002]),
        ([1, 2, 5000, 3, 5001, 5002, 5003, 5004], []),
        ([1, 2, 9**9, 5000, 5001, 5002, 5003, 5004], [9**9]),
        ([1, 2, 9**9, 3, 9**9, 4, 9**9, 5, 9**9, 6], [9**9] * 4),
        ([7], []),
        ([9**9, 9**9 + 1, 0, 0, 9**9 + 2], [0, 0]),
    ],
)
def test_a_jump_is_accepted_only_if_later_links_confirm_it(times, rejected_times, batch_size):
    driver = WatermarkDriver()
    for batch in batched(create_links(*times), batch_size, strict=False):
        driver.add_batch({0: batch})
    expected = create_links(*(t for t in times if t not in rejected_times))
    assert driver.finish_stream() == release_on_time(expected)
    assert len(driver.rejected_records) == len(rejected_times)


def test_a_jump_in_a_sparse_partition_is_confirmed_by_another_partition():
    driver = WatermarkDriver()
    dense, sparse = create_links(1, 2, 5000, 5001, 5002, 5020), create_links(3, 5005)
    driver.add_batch({0: dense, 1: sparse}, [0, 1])
    driver.add_batch({}, [0, 1], silence=2)
    assert driver.finish_stream() == release_on_time(dense + sparse)


def test_a_held_link_is_accepted_when_idle_time_reaches_it():
    driver = WatermarkDriver(max_jump=100)
    driver.add_batch({0: create_links(2, 2, 150)})
    driver.add_batch({}, [], idle=147)
    assert driver.watermark.clock.partitions[0].select_undecided(HELD).any()
    driver.add_batch({}, [], idle=1)
    assert (len(driver.finish_stream()), driver.rejected_records) == (3, [])


def test_a_held_link_is_rejected_after_the_retention_time():
    driver = WatermarkDriver(retain=50)
    driver.add_batch({0: create_links(2, 2, 9**9)})
    driver.add_batch({}, [], idle=50)
    assert not driver.rejected_records
    driver.add_batch({}, [], idle=1)
    assert len(driver.rejected_records) == 1


def test_a_full_buffer_pauses_all_but_the_slowest_partition(monkeypatch):
    monkeypatch.setattr("streampred.event_time.watermark.MAX_BUFFERED_LINKS", 10)
    driver = WatermarkDriver()
    driver.add_batch({0: create_links(1, 1), 1: create_links(*range(5))}, [0, 1])
    assert driver.watermark.get_paused_partitions() == set()
    driver.add_batch({1: create_links(*range(5, 50))}, [0, 1])
    assert driver.watermark.get_paused_partitions() == {1}


def copy_by_pickle(watermark):
    return pickle.loads(pickle.dumps(watermark))


def copy_by_state(watermark):
    copy = Watermark()
    copy.import_state(watermark.export_state())
    return copy


@pytest.mark.parametrize("copy_watermark", [copy_by_pickle, copy_by_state])
def test_a_copy_retains_buffered_and_held_links(copy_watermark):
    driver, times = WatermarkDriver(lateness=5), [1, 8, 6, 5000, 5001, 5002, 5003]
    for link in create_links(*times):
        driver.add_batch({0: [link]})
        driver.watermark = copy_watermark(driver.watermark)
    assert driver.finish_stream() == release_on_time(create_links(*times))
