"""Links from wrong clocks, on a live source. Times are in seconds."""

import random
from datetime import UTC, datetime
from itertools import batched, islice

import pytest

from streampred import Engine
from streampred.checkpoint.codec import decode_frame, encode_frame
from support.processors import WALL_START_S, LiveDriver
from support.streams import to_plain

HOUR, DAY, YEAR = 3600, 86400, 365 * 86400
FIFTH = {0, 5, 10, 15}


def create_links(hours=12, start=0, interval=20, seed=0):
    """Return links among 20 nodes, with no link in the sixth and seventh hour."""
    choose = random.Random(seed).sample
    times = (t for t in range(0, hours * HOUR, interval) if not 5 * HOUR <= t < 7 * HOUR)
    return [(start + t, *choose(range(20), 2)) for t in times]


LINKS = create_links()


def shift_links(links, nodes, offset):
    return [(t + offset * (u in nodes or v in nodes), u, v) for t, u, v in links]


def forecast_sorted(links):
    return list(map(to_plain, Engine("1h", model="ewma").run(links)))


def replay_links(links, partition_count=1, batch_size=200, **options):
    driver = LiveDriver(partition_count, **options)
    driver.replay_links(links, batch_size)
    return driver


@pytest.mark.parametrize("partition_count", [1, 3])
@pytest.mark.parametrize("nodes", [{LINKS[0][1]}, FIFTH], ids=["one", "fifth"])
@pytest.mark.parametrize("offset", [300, HOUR, 3 * HOUR])
def test_links_that_are_ahead_count_in_their_own_windows(offset, nodes, partition_count):
    links = shift_links(LINKS, nodes, offset)
    driver = replay_links(links, partition_count).finish_stream()
    assert driver.stats.late_link_count == 0
    assert driver.forecasts[:12] == forecast_sorted(links)[:12]
    assert driver.stats.link_count + len(driver.rejects) == len(links)


@pytest.mark.parametrize("batch_size", [7, 5000])
@pytest.mark.parametrize("nodes", [{LINKS[0][1]}, FIFTH], ids=["one", "fifth"])
@pytest.mark.parametrize("offset", [YEAR, -YEAR])
def test_links_that_are_far_off_are_rejected_alone(offset, nodes, batch_size):
    links = [*LINKS[:20], *shift_links(LINKS[20:], nodes, offset)]
    driver = replay_links(links, batch_size=batch_size).finish_stream()
    assert driver.forecasts == forecast_sorted([link for link in links if 0 <= link[0] < DAY])
    assert driver.stats.link_count + len(driver.rejects) == len(links)


@pytest.mark.parametrize("batch_size", [3, 10_000])
@pytest.mark.parametrize("offset", [YEAR, -YEAR])
def test_a_wrong_clock_that_sends_the_first_links_does_not_win(offset, batch_size):
    wrong_links = [(offset + t, 99, t) for t in range(6)]
    links = create_links(interval=6 if batch_size > 3 else 200)
    driver = replay_links([*wrong_links, *links], batch_size=batch_size).finish_stream()
    assert driver.forecasts == forecast_sorted(links)
    assert len(driver.rejects) == len(wrong_links)


def test_one_link_days_ahead_closes_no_window():
    driver = replay_links([*LINKS[:50], (6 * DAY, 1, 2)])
    driver.wait_silently(30)
    assert not driver.forecasts
    driver.replay_links(LINKS[50:])
    assert driver.finish_stream().forecasts == forecast_sorted(LINKS)
    assert [reject.record for reject in driver.rejects] == [f'{{"t": {6 * DAY}, "u": 1, "v": 2}}']


@pytest.mark.parametrize("offset", [HOUR, -3 * HOUR, YEAR])
@pytest.mark.parametrize("nodes", [{3}, FIFTH], ids=["one", "fifth"])
def test_in_real_time_skew_neither_hastens_nor_delays_a_forecast(nodes, offset):
    links = create_links(hours=8, start=WALL_START_S, interval=50)
    driver, shifted = LiveDriver(), shift_links(links, nodes, offset)
    driver.deliver_live(shifted[:100], [link[0] for link in links[:100]])
    assert driver.starts[-1:] == [WALL_START_S + HOUR]
    driver.wall_s += 50
    driver.deliver_live(shifted[100:], [link[0] for link in links[100:]])
    assert driver.starts[-7:] == list(range(WALL_START_S + HOUR, WALL_START_S + 8 * HOUR, HOUR))


@pytest.mark.parametrize("backlog_count", [1, 30])
@pytest.mark.parametrize("start", [0, WALL_START_S])
def test_a_fast_clock_in_the_first_link_does_not_stall_a_slow_stream(start, backlog_count):
    links = create_links(hours=1, start=start, interval=2)[:150]
    shifted = shift_links(links, {links[0][1], links[3][1]}, HOUR)
    driver, true_times = LiveDriver(window=10, lateness=0), [link[0] for link in links]
    driver.wall_s += true_times[backlog_count] - start
    driver.deliver_live(shifted, [max(t, true_times[backlog_count - 1]) for t in true_times])
    assert driver.starts[-1] >= start + 280


def test_one_node_at_the_pace_of_the_wall_clock_never_moves_the_clock():
    driver = LiveDriver(window=2, lateness=0)
    driver.replay_links([(0, u, u + 1) for u in range(20)])
    driver.deliver_live([(HOUR + t, 0, 1 + t % 9) for t in range(60)], range(60))
    assert not driver.forecasts


def test_a_stream_of_long_gaps_keeps_its_last_links():
    links = [(10 * DAY * index, index, index + 1) for index in range(10)]
    assert replay_links(links).finish_stream().stats.link_count == 10


def test_in_real_time_a_burst_from_a_wrong_gateway_closes_no_window():
    driver = LiveDriver()
    driver.deliver_live(LINKS[:10], [link[0] for link in LINKS[:10]])
    driver.replay_links(create_links(hours=1, start=DAY, interval=2))
    driver.wait_silently(5)
    assert not driver.forecasts


@pytest.mark.parametrize(("offset", "expected_text"), [(HOUR, "ahead"), (-3 * HOUR, "behind")])
@pytest.mark.parametrize("nodes", [{3}, FIFTH], ids=["one", "fifth"])
def test_the_offset_and_the_nodes_are_reported(nodes, offset, expected_text):
    driver = replay_links(shift_links(create_links(hours=5, interval=5), nodes, offset))
    skew = driver.processor.clock.skew.describe_skew()
    assert set(skew.nodes) == nodes
    assert skew.offset_us / 1e6 == pytest.approx(offset, rel=0.02)
    assert expected_text in driver.finish_stream().warnings[-1]


@pytest.mark.parametrize(
    "choose_pair",
    [lambda i: (i % 7, 7 + i % 5), lambda i: (0, 1 + i % 5), lambda i: (0, 1)],
    ids=["diverse", "star", "one pair"],
)
@pytest.mark.parametrize("interval", [10, HOUR, 30 * DAY])
def test_a_replay_advances_within_four_links(choose_pair, interval):
    driver, times = LiveDriver(), range(0, 400 * interval, interval)
    for index, t in enumerate(times[: 400 if interval < HOUR else 8]):
        driver.replay_links([(t, *choose_pair(index))])
        assert index < 3 or driver.processor.clock.latest_us >= times[index - 3] * 10**6


def test_two_links_and_a_silence_confirm_a_gap():
    driver = replay_links([*LINKS[:10], (2 * HOUR + 70, 1, 2), (2 * HOUR + 80, 3, 4)])
    assert not driver.forecasts
    driver.wait_silently(1)
    assert driver.starts == [HOUR, 2 * HOUR]


@pytest.mark.parametrize(("interval", "is_confirmed"), [(20, False), (HOUR, True)])
def test_a_silence_confirms_one_link_only_in_a_sparse_stream(interval, is_confirmed):
    links = create_links(hours=30, interval=interval)[:20]
    driver = replay_links([*links, (links[-1][0] + HOUR, 1, 2)])
    driver.wait_silently(1)
    assert (driver.processor.clock.latest_us > links[-1][0] * 10**6) == is_confirmed


def test_in_real_time_a_sparse_stream_advances_with_each_link():
    driver, links = LiveDriver(), [(100 + hour * HOUR, hour, hour + 1) for hour in range(4)]
    driver.deliver_live(links, [link[0] for link in links])
    assert driver.starts == [HOUR, 2 * HOUR, 3 * HOUR]


@pytest.mark.parametrize("offset", [6 * DAY, YEAR])
@pytest.mark.parametrize("batch_size", [1, 50])
def test_sustained_links_at_the_old_time_set_the_clock_back(offset, batch_size):
    wrong_links = [(t + offset, u, v) for t, u, v in LINKS[400:500]]
    driver = replay_links([*LINKS[:400], *wrong_links], batch_size=50)
    assert driver.starts[-1] > 10 * HOUR
    published_count = len(driver.forecasts)
    driver.replay_links(LINKS[500:560], batch_size)
    driver.replay_links(LINKS[560:])
    expected = forecast_sorted([*LINKS[:400], *LINKS[500:]])
    assert driver.forecasts[:2] + driver.forecasts[published_count:] == expected[:-1]
    assert driver.stats.late_link_count == 0
    assert driver.stats.link_count + len(driver.rejects) == len(LINKS)
    assert any("set back" in warning for warning in driver.warnings)


@pytest.mark.parametrize("retain", [None, "30d"])
def test_a_short_retreat_publishes_no_window_twice(retain):
    wrong_links = [(t + 2 * HOUR, u, v) for t, u, v in LINKS[200:220]]
    driver = replay_links([*LINKS[:200], *wrong_links], batch_size=20, retain=retain)
    driver.replay_links(LINKS[220:])
    driver.finish_stream()
    assert driver.starts == list(range(HOUR, 13 * HOUR, HOUR))
    assert driver.stats.late_link_count == 0


def test_with_retention_a_far_jump_is_undone_by_starting_again():
    wrong_links = [(t + YEAR, u, v) for t, u, v in LINKS[400:500]]
    driver = replay_links([*LINKS[:400], *wrong_links], batch_size=50, retain="30d")
    driver.replay_links(LINKS[500:])
    assert driver.starts[-9:] == list(range(3 * HOUR, 12 * HOUR, HOUR))
    assert driver.stats.link_count + len(driver.rejects) == len(LINKS)


@pytest.mark.parametrize("seed", range(3))
def test_a_journal_reproduces_results_that_depend_on_arrival_times(seed):
    generator, driver, journal = random.Random(seed), LiveDriver(2, model="linear"), []
    add_batch = driver.processor.add_batch
    driver.processor.add_batch = lambda batch: (
        journal.append(encode_frame(batch)) or add_batch(batch)
    )
    links = sorted(LINKS, key=lambda link: link[0] + 900 * (generator.random() < 0.05))
    for batch in batched(shift_links(links, {3}, HOUR), 20, strict=False):
        driver.replay_links(batch)
        driver.wait_silently(generator.choice([0, 0, 2, 20]))
    replayed = LiveDriver(2, model="linear")
    for frame in journal:
        replayed.processor.add_batch(decode_frame(frame))
    assert replayed.finish_stream().forecasts == driver.finish_stream().forecasts
    assert replayed.stats == driver.stats
    assert driver.stats.late_link_count > 0


def test_resent_old_links_do_not_set_the_clock_back():
    links = create_links(hours=5, interval=4)
    driver = replay_links([*links, *links[:300], *create_links(hours=1, start=5 * HOUR)])
    assert driver.finish_stream().starts == list(range(HOUR, 7 * HOUR, HOUR))
    assert driver.stats.late_link_count == 300


def test_an_iterator_follows_the_same_rules():
    links, engine = shift_links(LINKS, {3}, HOUR), Engine("1h", model="ewma")
    assert list(map(to_plain, engine.run(iter(links)))) == forecast_sorted(links)
    assert engine.late_links == 0


def test_an_iterator_is_read_only_a_few_links_ahead():
    iterator = iter(LINKS)
    assert next(Engine("1h", model="ewma").run(iterator)).start == HOUR
    assert next(iterator)[0] <= HOUR + 160


def test_a_real_time_iterator_closes_a_window_with_its_first_link(monkeypatch):
    read_times = []

    def generate_links():
        for hour in range(100):
            read_times.append(hour * HOUR + 5)
            yield datetime.fromtimestamp(read_times[-1], UTC), hour, hour + 1

    monkeypatch.setattr("time.time", lambda: WALL_START_S + max(read_times, default=0))
    for forecast in islice(Engine("1h", model="ewma").run(generate_links()), 5):
        assert read_times[-1] == forecast.start.timestamp() + 5


def test_the_links_before_an_error_in_an_iterator_are_kept():
    engine = Engine("1h", model="ewma")
    with pytest.raises(ValueError, match="missing"):
        list(engine.run(iter([*LINKS[:10], (300, None, 1)])))
    assert engine.links == 10


@pytest.mark.parametrize("lateness", [0, 60])
@pytest.mark.parametrize("index", [0, 1, 300])
def test_update_holds_a_link_beyond_the_maximum_jump(index, lateness):
    engine = Engine("1h", model="ewma", lateness=lateness)
    links = [*LINKS[:index], (YEAR, 1, 2), *LINKS[index:]]
    forecasts = [*engine.update(*link) for link in links]
    assert len(forecasts) >= 11
    assert [forecast.start for forecast in forecasts][-11:] == list(range(HOUR, 12 * HOUR, HOUR))
    assert engine.links + engine.rejected_links == len(links)
    assert index == 0 or (engine.rejected_links, engine.late_links) == (1, 0)


def test_update_accepts_a_long_gap_once_it_is_confirmed():
    engine, later = Engine("1h", model="ewma", max_jump="1d"), create_links(1, start=2 * DAY)
    engine.update_many(*zip(*LINKS[:10], strict=True))
    assert [bool(engine.update(*link)) for link in later[:4]] == [False, False, False, True]
    assert engine.links == 14
