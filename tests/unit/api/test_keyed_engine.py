"""Keyed streams in one process."""

import gc
import json
import pickle
import random
import tracemalloc
from datetime import datetime, timedelta
from itertools import islice

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streampred
from streampred import Engine, InputError, KeyedEngine
from streampred.checkpoint.directory import CheckpointDirectory
from streampred.processing import keyed_processor, processor_cache
from support.sites import (
    EVERY_10S,
    HOURLY,
    KEYED_LINKS,
    SITES,
    assert_keys_independent,
    to_json_lines,
    to_keyed_csv,
)
from support.streams import find_files_with_node, to_plain

FRAME = pl.DataFrame(KEYED_LINKS, ["site", "t", "u", "v"], orient="row")


def group_by_key(forecasts):
    return {
        key: [to_plain(forecast) for forecast in forecasts if forecast.key == key] for key in SITES
    }


@pytest.fixture
def evict_always(monkeypatch):
    """Evicts each key after each of its batches."""
    monkeypatch.setattr(processor_cache, "EVICTION_TIMEOUT_S", 0)
    monkeypatch.setattr(keyed_processor, "_EVICTION_INTERVAL_S", 0)


@pytest.mark.parametrize("model", ["adaptive", "linear"])
def test_a_file_in_any_order_gives_each_key_its_own_forecasts(run_command, write_file, model):
    by_site = sorted(KEYED_LINKS, key=lambda row: row[0])
    assert_keys_independent(
        run_command("run", write_file(to_keyed_csv(by_site)), *HOURLY, "--model", model).stdout,
        model,
    )


@pytest.mark.parametrize("model", ["adaptive", "classes", "community", "ewma"])
def test_eviction_and_a_backlog_change_nothing(evict_always, model):
    late = [row for row in KEYED_LINKS if row[0] == "oslo"]
    rows, rng = [row for row in KEYED_LINKS if row[0] != "oslo"] + late, random.Random(0)
    keys, forecasts, options = KeyedEngine("1h", model=model, step="30m"), [], {"step": "30m"}
    while rows:
        size = rng.choice([1, 100, 900])
        forecasts += keys.update_many(*zip(*rows[:size], strict=True))
        rows = rows[size:]
    assert not keys._processor.cache.loaded
    expected = {
        key: Engine("1h", model=model, **options).run(links) for key, links in SITES.items()
    }
    assert group_by_key(forecasts + keys.finish()) == {
        key: list(map(to_plain, run)) for key, run in expected.items()
    }
    assert keys["oslo"].late_links == 0


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 900), st.integers(0, 2)), min_size=1),
    st.integers(1, 400),
)
def test_a_key_that_retires_restarts_wherever_batches_end(rows, speed):
    frame = pl.DataFrame(rows, ["key", "t", "u"], orient="row").with_columns(v=9).sort("t")
    forecasts = [
        [
            (forecast.key, to_plain(forecast))
            for forecast in KeyedEngine(10, model="ewma", retire=100).run(
                frame, key="key", speed=factor
            )
        ]
        for factor in (None, speed * 1000)
    ]
    for key, times in frame.group_by("key"):
        runs = [[forecast for name, forecast in run if name == key[0]] for run in forecasts]
        assert runs[0] == runs[1]
        since_retirement = times.filter(
            (pl.col("t").diff().fill_null(0) >= 100).cum_sum().pipe(lambda n: n == n.max())
        )
        fresh = list(map(to_plain, Engine(10, model="ewma").run(since_retirement.drop("key"))))
        assert runs[0][runs[0].index(fresh[0]) :][: len(fresh)] == fresh


def test_each_key_keeps_its_own_zone(run_command, write_file):
    start = datetime(2024, 3, 8)
    rows = [
        (key, (start + timedelta(hours=5 * n)).isoformat(), "a", f"p{n % 3}")
        for n in range(24)
        for key in ("ny", "tokyo", "other")
    ]
    rows = [row for row in rows if row[1] != "2024-03-10T02:00:00" or row[0] != "ny"]
    zones = {"ny": "America/New_York", "tokyo": "Asia/Tokyo"}
    arguments = "--window", "1d", "--model", "ewma"
    zone_arguments = [
        argument for key, zone in zones.items() for argument in ("--key-timezone", f"{key}={zone}")
    ]
    keyed = run_command(
        "run",
        write_file(to_keyed_csv(rows)),
        *arguments,
        "--key",
        "site",
        "--timezone",
        "UTC",
        *zone_arguments,
    )
    for key, zone in (zones | {"other": "UTC"}).items():
        frame = pl.DataFrame([row[1:] for row in rows if row[0] == key], list("tuv"), orient="row")
        expected = [
            forecast.to_polars()
            for forecast in Engine("1d", model="ewma", timezone=zone).run(frame)
        ]
        actual = pl.read_csv(keyed.stdout.encode(), try_parse_dates=True).filter(key=key)
        expected = pl.concat(expected).filter(pl.col("links") >= 0.01)
        assert actual["start"].to_list()[: len(expected)] == expected["start"].to_list()
        assert actual["links"][: len(expected)].to_list() == pytest.approx(
            expected["links"].to_list()
        )


def test_duplicates_and_intervals_belong_to_their_key(write_file):
    path = write_file("key,u,v,start,end\nx,a,b,0,40\nx,b,a,0,20\ny,a,b,0,20\nx,a,a,0,20\n")
    forecasts = KeyedEngine(60, model="persistence").run(path, key="key", every=20, dedupe=True)
    assert {forecast.key: forecast.allocated for forecast in forecasts} == {"x": 2, "y": 1}


def test_retention_that_is_added_later_reaches_an_evicted_key(run_command, write_file, tmp_path):
    arguments = *EVERY_10S, "--state", "state", "--to", "out.csv"
    rows = [("old", 1, "secret-name", "b"), ("old", 2, "secret-name", "b"), ("new", 9000, "c", "d")]
    run_command("run", write_file(to_keyed_csv(rows)), *arguments, "--model", "adaptive")
    assert b"secret-name" in (tmp_path / "state" / "keys.sqlite").read_bytes()
    run_command(
        "run",
        write_file(to_keyed_csv([("new", 20_000, "c", "d")])),
        *arguments,
        "--model",
        "adaptive",
        "--retain",
        60,
    )
    assert b"secret-name" not in (tmp_path / "state" / "keys.sqlite").read_bytes()


def test_too_many_keys_and_missing_ones(run_command, write_file, tmp_path):
    arguments = *EVERY_10S, "--max-keys", 2
    assert (
        "at least 5 keys"
        in run_command("run", write_file(to_keyed_csv(KEYED_LINKS)), *arguments, status=2).stderr
    )
    rows = to_json_lines(*[(key, t, "a", "b") for key in ("x", "y", "z", None) for t in (1, 2)])
    result = run_command("run", "-", *arguments, "--rejects", "bad.jsonl", input=rows)
    assert [line[0] for line in result.stdout.splitlines()[1:]] == ["x", "y"]
    assert "4 links, 0 self-loops dropped, 0 late, 4 rejected" in result.stderr
    records = pl.read_ndjson(tmp_path / "bad.jsonl")["record"].to_list()
    assert records[-2:] == [f'{{"key": "z", "t": {t}, "u": "a", "v": "b"}}' for t in (1, 2)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run --window 1h --workers 2", "give --key too"),
        ("run --window 1h --key nope", "nope"),
        ("run --window 1h --key @record", "kafka://"),
        ("run --window 1h --key site --key-timezone Europe/Paris", "KEY=ZONE"),
        ("run --window 1h --key site --key-timezone lyon=Mars", "unknown timezone"),
        (f"run --window 1h --timezone {'a/' * 500}b", "unknown timezone"),
        ("run --window 1h --key site --retire 10m", "at least 1h"),
        ("experiment --window 1h --start 0 --key site", "takes one stream"),
    ],
)
def test_mistakes_are_named(run_command, write_file, arguments, cause):
    assert (
        cause
        in run_command(
            *arguments.split(), write_file(to_keyed_csv(KEYED_LINKS[:50])), status=2
        ).stderr
    )


@pytest.mark.parametrize(("model", "max_bytes"), [("linear", 200_000), ("adaptive", 1_000_000)])
def test_an_idle_key_costs_little_memory(evict_always, model, max_bytes):
    keys = KeyedEngine("1h", model=model)

    def add_keys(names):
        for name in names:
            keys.update_many([name] * len(SITES["7"]), *zip(*SITES["7"], strict=True))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    add_keys(["warm"])
    tracemalloc.start()
    try:
        assert add_keys(range(10)) / 10 < max_bytes / 10
    finally:
        tracemalloc.stop()


def test_backtest_predict_and_inspect_by_key(run_command, write_file):
    path, arguments = (
        write_file(to_keyed_csv(KEYED_LINKS)),
        ("--window", "1h", "--model", "ewma", "--json"),
    )
    rows = run_command("backtest", path, *arguments, "--columns", "key,t,u,v").stdout.splitlines()
    scores = {row["key"]: row["f_score"] for row in map(json.loads, rows)}
    expected = {
        key: streampred.backtest(links, "1h", model="ewma").f_score for key, links in SITES.items()
    }
    assert scores == pytest.approx(expected)
    rows = run_command("predict", path, *arguments, "--key", "site", "--top", 1).stdout.splitlines()
    for row in map(json.loads, rows):
        forecast = streampred.predict(SITES[row["key"]], "1h", model="ewma")
        assert (row["start"], row["u"], row["v"]) == (forecast.start, *forecast.top(1)[0][:2])
    assert len(rows) == len(SITES)
    summary = streampred.inspect(FRAME, key="site")
    assert (summary.keys, summary.nodes) == (5, 60)


def test_two_keys_at_a_time_alternate_after_each_scored_window():
    keys = []
    sites = KeyedEngine(60, on_score=lambda forecast, _: keys.append(forecast.key))
    times = [time for time in range(0, 300, 60) for _ in "abc"]
    sites.update_many(list("abc") * 5, times, [1] * 15, [2] * 15)
    assert "".join(keys) == "abababccc"


def test_bad_columns_in_python_add_nothing():
    keys = KeyedEngine(60, max_keys=1)
    for columns in (
        (["x"], [1, 2], [1], [2]),
        (["x", None], [1, 2], [1, 1], [2, 2]),
        (["x", "y"], [1, 2], [1, 1], [2, 2]),
    ):
        with pytest.raises(InputError):
            keys.update_many(*columns)
    assert not keys.keys


def test_a_backtest_names_a_key_that_is_too_short_to_score(caplog):
    links = {"t": [0, 70, 75, 80], "u": [1] * 4, "v": [2] * 4, "site": ["a", "a", "b", "c"]}
    reports = streampred.sweep([pl.DataFrame(links)], [60], ["persistence"], key="site")
    assert [report.windows for report in reports] == [1, 0, 0]
    assert caplog.text.count("no window of 1m was scored for key 'b' and 1 more") == 1


def test_run_resumes_from_its_position_in_a_file(write_file):
    path = write_file(to_keyed_csv([(key, t, "a", "b") for t in (1, 70) for key in "xy"]))
    engine = KeyedEngine(60, model="persistence")
    for _ in range(2):
        list(engine.run(path, key="site", finish=False))
    assert (engine["x"].links, engine["y"].links) == (2, 2)


def test_frames_have_no_position():
    engine = KeyedEngine("1h", model="persistence")
    for key in ("lyon", "oslo"):
        list(engine.run(FRAME.filter(site=key), key="site", finish=False))
        assert engine[key].links == len(SITES[key])


@pytest.mark.parametrize("restore", ["load", "pickle"])
def test_a_run_that_is_interrupted_resumes_to_the_same_forecasts(write_file, tmp_path, restore):
    path, settings = write_file(to_keyed_csv(KEYED_LINKS)), {"timezones": {"oslo": "Europe/Oslo"}}
    engine = KeyedEngine("1h", model="linear", **settings)
    forecasts = list(islice(engine.run(path, key="site"), 45))
    if restore == "load":
        engine.save(tmp_path / "state")
        engine = KeyedEngine.load(tmp_path / "state")
    else:
        engine = pickle.loads(pickle.dumps(engine))
    forecasts += engine.run(path, key="site")
    expected = list(KeyedEngine("1h", model="linear", **settings).run(path, key="site"))
    assert group_by_key(forecasts) == group_by_key(expected)


def test_the_command_and_the_engine_open_each_others_states(run_command, write_file, tmp_path):
    def write_hours(first, stop):
        rows = [row for row in KEYED_LINKS if first * 3600 <= row[1] < stop * 3600]
        return write_file(to_keyed_csv(rows))

    arguments = *HOURLY, "--model", "ewma", "--state", "state", "--to", "out.csv"
    run_command("run", write_hours(0, 5), *arguments)
    engine = KeyedEngine.load(tmp_path / "state")
    list(engine.run(write_hours(5, 12), key="site", finish=False))
    engine.save(tmp_path / "state")
    log = run_command("run", write_hours(12, 99), *arguments).stderr
    assert f"{len(KEYED_LINKS):,} links, 0 self-loops dropped, 0 late" in log
    with pytest.raises(InputError, match=r"KeyedEngine\.load"):
        Engine.load(tmp_path / "state")


def test_an_unkeyed_state_is_refused(tmp_path):
    Engine("1h", model="ewma").save(tmp_path)
    with pytest.raises(InputError, match=r"without keys.*Engine\.load"):
        KeyedEngine.load(tmp_path)


def test_forget_erases_a_node_from_one_key_or_from_all(tmp_path):
    engine = KeyedEngine(60, model="ewma")
    engine.update_many(["x", "y"], [1, 1], ["secret-name"] * 2, ["b", "b"])
    assert engine.forget("secret-name", key="x")
    assert [len(engine[key].forecast()) for key in "xy"] == [0, 1]
    engine.save(tmp_path)
    assert engine.forget("secret-name")
    assert not engine.forget("secret-name")
    engine.save(tmp_path)
    assert not find_files_with_node("secret-name", tmp_path)


@pytest.mark.parametrize(
    "time",
    [
        5,
        5.5,
        "5",
        "2024-03-01T09:05",
        datetime(2024, 3, 1),
        "01/02/2024 10:00",
        "1,5",
        1.7e12,
        None,
    ],
)
@pytest.mark.parametrize("timezones", [None, {"x": "Asia/Tokyo"}])
def test_both_engines_accept_the_same_times(time, timezones):
    def get_start(engine, *keys):
        try:
            engine.update_many(*keys, [time] * 2, [1, 1], [2, 2])
        except InputError:
            return None
        return min(forecast.start_us for forecast in engine.finish() if forecast.key != "y")

    keyed = KeyedEngine("1h", model="persistence", timezones=timezones)
    single = Engine("1h", model="persistence", timezone=timezones and timezones["x"])
    assert get_start(keyed, ["x", "y"]) == get_start(single)


@pytest.mark.parametrize(
    "times",
    [
        {},
        {"origin": "2024-01-01T06:00", "score_from": datetime(2024, 1, 3)},
        {"origin": 3600, "exclude": [("2024-01-02", datetime(2024, 1, 3))]},
    ],
)
def test_times_without_an_offset_keep_each_keys_zone_after_a_load(run_command, tmp_path, times):
    zones = {"lyon": "Europe/Paris", "tokyo": "Asia/Tokyo"}
    engine = KeyedEngine("1d", model="ewma", timezones=zones, **times)
    engine.update_many("lyon", ["2024-01-01T12:00"], ["a"], ["b"])
    engine.save(tmp_path / "state")
    assert "erased 0 node" in run_command("forget", "c", "--state", "state").stderr
    loaded, days = KeyedEngine.load(tmp_path / "state"), [f"2024-01-0{n}T12:00" for n in (2, 4, 6)]
    for key in zones:
        actual, expected = (
            [*map(to_plain, each.update_many(key, days, ["a"] * 3, ["b"] * 3))]
            for each in (loaded, engine)
        )
        assert expected
        assert (actual, loaded[key].scores.windows) == (expected, engine[key].scores.windows)


def test_a_format_1_state_gives_each_key_its_default_origin(tmp_path):
    engine = KeyedEngine("1d", model="ewma", timezones={"lyon": "Europe/Paris"})
    engine.update_many("lyon", [10], ["a"], ["b"])
    engine.save(tmp_path)
    with CheckpointDirectory(tmp_path) as directory:
        state = directory.read_checkpoint()
        del state["time_options"]
        directory.replace_checkpoints(state)
    assert KeyedEngine.load(tmp_path)["lyon"].links == 1


def test_forget_refuses_a_list():
    with pytest.raises(InputError, match="one node at a time"):
        KeyedEngine(60).forget(["ann", "bob"])


def test_an_unkeyed_save_deletes_the_keys_that_it_replaces(tmp_path):
    engine = KeyedEngine(60, model="ewma")
    engine.update_many("x", [1], ["secret-name"], ["b"])
    engine.save(tmp_path)
    Engine(60, model="ewma").save(tmp_path)
    assert not find_files_with_node("secret-name", tmp_path)
