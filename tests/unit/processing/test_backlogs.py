"""Idle time publishes forecasts, and links that arrive for that period still count in it."""

import random

import pytest

from streampred import Engine
from streampred.checkpoint.codec import decode_frame, encode_frame
from support.processors import LiveDriver
from support.streams import find_files_with_node, to_csv, to_plain

LINKS = [(t, *random.Random(t).sample(range(8), 2)) for t in range(200)]


def create_driver(partition_count=1, model="linear", **options):
    return LiveDriver(partition_count, window=10, lateness=1, model=model, **options)


def assert_same_state(driver, **options):
    """Compare with a run without an outage, whose last forecasts depend on all that it learned."""
    expected = create_driver(**options)
    expected.replay_links(LINKS)
    driver.finish_stream(), expected.finish_stream()
    assert driver.stats == expected.stats
    assert (driver.starts, driver.scored_starts) == (expected.starts, expected.scored_starts)
    assert driver.forecasts[-5:] == expected.forecasts[-5:]


@pytest.mark.parametrize("model", ["linear", "adaptive"])
def test_a_stalled_writers_backlog_counts_in_its_own_windows(model):
    driver = create_driver(model=model)
    driver.replay_links(LINKS[:35])
    for _ in range(5):
        driver.wait_idly(15)
    assert (driver.starts[-1], driver.scored_starts[-1]) == (100, 20)
    driver.replay_links(LINKS[35:], batch_size=20)
    assert_same_state(driver, model=model)


def test_an_idle_partitions_backlog_counts_in_its_own_windows():
    driver = create_driver(partition_count=2)
    driver.replay_links(LINKS[:36])
    driver.add_batch({0: LINKS[36:110:2]}, active_partitions=[0])
    assert driver.starts[-1] == 100
    assert driver.scored_starts[-1] <= 20
    driver.add_batch({1: LINKS[37:110:2]})
    driver.replay_links(LINKS[110:])
    assert_same_state(driver)


def test_a_checkpoint_during_an_outage_changes_nothing():
    drivers = create_driver(), create_driver()
    for driver in drivers:
        driver.replay_links(LINKS[:35])
        driver.wait_idly(30)
    restored = create_driver().processor
    restored.import_state(decode_frame(encode_frame(drivers[1].processor.export_state())))
    drivers[1].processor = restored
    for driver in drivers:
        driver.wait_idly(30)
        driver.replay_links(LINKS[35:])
    assert drivers[0].forecasts == drivers[1].forecasts


def test_a_partition_that_stays_idle_is_given_up():
    driver = create_driver(partition_count=2, model="persistence")
    driver.replay_links(LINKS[:36])
    later = [(t + 8 * 86400, u, v) for t, u, v in LINKS]
    driver.add_batch({0: later}, active_partitions=[0])
    assert driver.scored_starts[-1] > 8 * 86400


def test_idle_time_still_erases_inactive_nodes(tmp_path):
    driver = create_driver(retain=60)
    driver.replay_links([(t, "ann", f"n{v}") for t, _, v in LINKS[:35]])
    for _ in range(8):
        driver.wait_idly(10)
    (tmp_path / "state").write_bytes(encode_frame(driver.processor.export_state()))
    assert not find_files_with_node("ann", tmp_path)


def test_an_erased_node_leaves_the_provisional_state(tmp_path):
    driver = create_driver()
    driver.replay_links([(t, "ann", f"n{v}") for t, _, v in LINKS[:35]])
    driver.wait_idly(20)
    assert driver.processor.erase_node("ann")
    (tmp_path / "state").write_bytes(encode_frame(driver.processor.export_state()))
    assert not find_files_with_node("ann", tmp_path)


def test_a_gap_starts_at_its_own_partitions_clock():
    driver = create_driver(partition_count=2)
    driver.add_batch({0: LINKS[:55]})
    driver.add_batch(gaps=[0])
    driver.wait_silently(60)
    driver.add_batch({0: LINKS[75:], 1: LINKS})
    unscored = set(range(10, 200, 10)) - set(driver.finish_stream().scored_starts)
    assert unscored == {50, 60, 70}


def test_erasing_a_node_keeps_the_other_nodes_deduplicated():
    driver = create_driver()
    driver.processor.clock.limits = driver.processor.clock.limits._replace(allows_duplicates=False)
    driver.replay_links([(5, 1, 2), (5, 3, 4)])
    driver.processor.erase_node(1)
    driver.replay_links([(5, 2, 1), (5, 4, 3)])
    assert driver.stats.link_count == 2


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize("method", ["file", "list", "update"])
def test_links_after_the_end_of_a_run_continue_its_last_window(method, is_saved, tmp_path):
    engine, expected, path = Engine(10, model="linear"), Engine(10, model="linear"), tmp_path / "a"
    path.write_text(to_csv(LINKS[:35]))
    forecasts = list(engine.run(path if method == "file" else LINKS[:35]))
    if is_saved:
        engine.save(tmp_path / "state")
        engine = Engine.load(tmp_path / "state")
    path.write_text(to_csv(LINKS))
    if method == "update":
        forecasts += [*engine.update(*link) for link in LINKS[35:]] + engine.finish()
    else:
        forecasts += engine.run(path if method == "file" else LINKS[35:])
    expected_forecasts = list(map(to_plain, expected.run(LINKS)))
    assert [forecast.start for forecast in forecasts] == list(range(10, 210, 10))
    assert list(map(to_plain, forecasts[4:])) == expected_forecasts[4:]
    assert (engine.late_links, engine.scores.to_dict()) == (0, expected.scores.to_dict())
