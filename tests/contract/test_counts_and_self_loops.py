"""A row with a count equals that many rows, and kept self-loops are pairs like any other."""

import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import streampred
from streampred import Engine, InputError, KeyedEngine, Model, Prediction

MODELS = ["adaptive", "linear", "classes", "community", "persistence", "ewma"]
METRICS = "cn,ji,si,aa,ra,wcn,wsi,waa,wra,pae,pae20s,pae3l"


def generate_rows(seed=1, row_count=240, max_delay=0):
    """Return t, u, v and count. Node 9 has only self-loops, and some counts are 0."""
    rng = np.random.default_rng(seed)
    t = np.sort(rng.integers(0, 600, row_count)) + rng.integers(0, max_delay + 1, row_count)
    u, v = rng.integers(0, 8, (2, row_count))
    u[::13] = v[::13] = 9
    u[::17], v[::17] = 10, 11
    return t, u, v, rng.choice([0, 1, 1, 2, 7], row_count)


def repeat_rows(t, u, v, count):
    return [np.repeat(column, count) for column in (t, u, v)]


def to_frame(forecasts):
    return pl.concat([forecast.to_polars() for forecast in forecasts]).sort("start", "u", "v")


def get_counters(engine):
    return engine.links, engine.late_links, engine.self_loops, engine.scores.overall.appeared


def format_csv(*columns, header="t,u,v,n"):
    return (
        header
        + "\n"
        + "".join(",".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))
    )


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "options",
    [{}, {"self_loops": "keep", "directed": True, "step": 30, "observe": 90, "lateness": 5}],
)
def test_counts_give_the_forecasts_of_repeated_rows(model, options):
    rows = generate_rows(max_delay=20)
    options = options | ({"metrics": METRICS} if model in ("linear", "classes") else {})
    counted, repeated = (Engine(60, model=model, **options) for _ in range(2))
    actual = counted.update_many(*rows[:3], count=rows[3]) + counted.finish()
    expected = repeated.update_many(*repeat_rows(*rows)) + repeated.finish()
    assert get_counters(counted) == get_counters(repeated)
    assert counted.links + counted.self_loops == rows[3].sum()
    assert_frame_equal(to_frame(actual), to_frame(expected), abs_tol=0.02, rel_tol=0.02)


@pytest.mark.parametrize("convert_id", [int, str])
@pytest.mark.parametrize("self_loops", ["drop", "keep"])
def test_update_takes_a_count(convert_id, self_loops):
    rows = generate_rows()
    single, batch = (Engine(60, model="ewma", self_loops=self_loops) for _ in range(2))
    actual = [
        *single.update(t, convert_id(u), convert_id(v), count=count)
        for t, u, v, count in zip(*(column.tolist() for column in rows), strict=True)
    ]
    t, u, v, count = rows
    expected = batch.update_many(t, [*map(convert_id, u)], [*map(convert_id, v)], count)
    assert_frame_equal(to_frame(actual), to_frame(expected))
    assert get_counters(single) == get_counters(batch)


@pytest.mark.parametrize("model", MODELS)
def test_a_huge_count_is_not_expanded(model):
    engine = Engine(60, model=model, lateness=1)
    for t in range(0, 400, 30):
        engine.update(t, "a", "b", count=10**12)
        engine.update_many([t, t], ["a", "c"], ["c", "d"], count=3)
    forecasts = engine.finish()
    assert engine.links == 14 * (10**12 + 6)
    assert np.isfinite(forecasts[-1].to_polars()["links"].to_numpy()).all()
    assert forecasts[-1].top(1)[0][:2] == ("a", "b")


@pytest.mark.parametrize("count", [-1, 1.5, float("nan"), None, "2", 10**12 + 1, 10**30, [1, 2]])
def test_an_invalid_count_is_refused_and_loses_nothing(count):
    engine = Engine(60, model="persistence")
    for node in (1, "a"):
        engine.update(1, node, 2)
        with pytest.raises(InputError, match="count"):
            engine.update(2, node, 2, count=count)
    with pytest.raises(InputError, match="count"):
        engine.update_many([2, 3], [1, 1], [2, 2], count=[1, count])
    assert engine.links == 2


@pytest.mark.parametrize("node", ["", None, float("nan")])
def test_a_missing_node_is_refused_and_loses_nothing(node):
    engine = Engine(60, model="persistence")
    engine.update(1, "a", 0)
    engine.update(2, "a", 0)
    with pytest.raises(InputError, match="missing"):
        engine.update(3, "a", node)
    assert engine.links == 2


def test_counts_and_self_loops_survive_a_checkpoint_and_an_erasure(tmp_path):
    rows = generate_rows(max_delay=20)
    counted, repeated = (
        Engine(60, model="linear", metrics=METRICS, lateness=30, self_loops="keep")
        for _ in range(2)
    )
    counted.update_many(*(column[:100] for column in rows))
    repeated.update_many(*repeat_rows(*(column[:100] for column in rows)))
    counted.save(tmp_path)
    counted = Engine.load(tmp_path)
    assert [counted.forget(9), repeated.forget(9)] == [True, True]
    assert_frame_equal(
        to_frame(counted.update_many(*(column[100:] for column in rows))),
        to_frame(repeated.update_many(*repeat_rows(*(column[100:] for column in rows)))),
    )
    with pytest.raises(InputError, match="self-loops was keep, not drop"):
        Engine.load(tmp_path, self_loops="drop")


@pytest.mark.parametrize("timezones", [None, {"1": "Asia/Tokyo"}])
def test_keyed_engine_takes_counts_and_keeps_self_loops(timezones):
    t, u, v, count = generate_rows()
    engine = KeyedEngine(60, model="persistence", self_loops="keep", timezones=timezones)
    engine.update_many(t % 2, t, u, v, count=count)
    assert [engine[key].links for key in "01"] == [count[t % 2 == key].sum() for key in (0, 1)]


@pytest.mark.parametrize(("accepts_counts", "expected"), [(False, [1, 1, 1, 1]), (True, [3, 1])])
def test_a_user_model_gets_a_row_per_link_unless_it_accepts_counts(accepts_counts, expected):
    class Recorder(Model):
        def observe(self, links):
            self.counts = [1] * len(links.u) if links.counts is None else links.counts.tolist()

        def predict(self, observation):
            return Prediction(observation.linked.pairs, observation.linked.counts * 1.0)

    Recorder.accepts_counts = accepts_counts
    engine = Engine(60, model=Recorder())
    engine.update_many([1, 2], [1, 1], [2, 3], count=[3, 1])
    assert engine.model.counts == expected


@pytest.mark.parametrize(
    "arguments",
    [
        "inspect --json",
        "backtest --window 60 --model ewma --json",
        "run --window 60 --model ewma",
        "metrics --start 0 --end 100",
        "experiment --start 0 --window 100 --model linear --json",
        "communities --window 60 --json",
        "replay --speed max",
    ],
)
def test_each_command_reads_counts_as_repeated_rows(arguments, run_command, write_file):
    rows = generate_rows(max_delay=20)
    command, *options = [*arguments.split(), "--self-loops", "keep"]
    path = write_file(format_csv(*rows))
    actual = run_command(command, path, *options, "--count", "n")
    path.write_text(format_csv(*repeat_rows(*rows), header="t,u,v"))
    expected = run_command(command, path, *options)
    assert actual.stdout.replace("t,u,v,count", "t,u,v") == expected.stdout


@pytest.mark.parametrize("key_options", [[], ["--key", "site"]])
def test_a_trace_resumes_within_a_counted_row(key_options, run_command, write_file, tmp_path):
    def run_trace(text, *options):
        arguments = ["--window", 60, "--model", "persistence", "--state", tmp_path / "state"]
        return run_command("run", write_file(text), *arguments, *key_options, *options).stderr

    assert "3 links" in run_trace("t,u,v,site\n1,a,b,x\n2,a,c,x\n2,a,c,x\n")
    assert "10 links" in run_trace(
        "t,u,v,site,n\n1,a,b,x,1\n2,a,c,x,5\n3,a,b,x,4\n", "--count", "n"
    )


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("max_candidates", [10**6, 30])
def test_self_loops_change_no_metric_of_another_pair(directed, max_candidates):
    links = list(zip(*generate_rows()[:3], strict=True))
    dropped, kept = (
        streampred.measure(
            links, 0, 60, metrics=METRICS, directed=directed, self_loops=rule, max_candidates=budget
        )
        for rule, budget in [("drop", 10**6), ("keep", max_candidates)]
    )
    is_self_loop = pl.col("u") == pl.col("v")
    others = kept.filter(~is_self_loop)
    assert len(others) == len(dropped) or max_candidates == 30
    assert_frame_equal(others, dropped.join(others, on=["u", "v"], how="semi"))
    assert kept.filter(is_self_loop)["pae"].sum() == sum(u == v for t, u, v in links if t < 60)
    assert kept.filter(is_self_loop)["cn"].sum() == 0


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        *({"model": model} for model in MODELS),
        *({"model": "community", "detector": name} for name in ("demon", "infomap")),
    ],
)
def test_every_model_forecasts_and_scores_self_loops(options, directed):
    engine = Engine(60, self_loops="keep", directed=directed, **options)
    forecasts = []
    for t in range(0, 1800, 10):  # the first windows have no other links
        forecasts += engine.update_many(
            [t, t], ["dock", "pier"], ["dock", "quay" if t > 200 else "pier"]
        )
    forecast = forecasts[-1]
    assert (engine.links, engine.self_loops) == (360, 0)
    assert forecast["dock", "dock"] == pytest.approx(6, abs=2)
    assert ("dock", "dock") in forecast.to_polars().select("u", "v").rows()
    assert engine.scores.overall.appeared == 12 * 28
    assert engine.scores.overall.f_score > 0.7


@pytest.mark.parametrize("self_loops", ["drop", "keep"])
def test_an_unlisted_self_loop_is_possible_only_if_kept(self_loops):
    engine = Engine(60, self_loops=self_loops)
    engine.update_many(*generate_rows()[:3])
    assert (engine.forecast().chance(10, 10) > 0) == (self_loops == "keep")


@pytest.mark.parametrize(("options", "link_count"), [([], 1), (["--directed"], 2)])
def test_dedupe_keeps_directions_apart(options, link_count, run_command, write_file):
    path = write_file("t,u,v\n1,a,b\n1,b,a\n1,a,b\n")
    summary = json.loads(run_command("inspect", path, "--dedupe", "--json", *options).stdout)
    assert (summary["links"], summary["duplicates"]) == (link_count, 3 - link_count)
    assert run_command("replay", path, "--dedupe", *options).stdout.count("\n") == 1 + link_count


def test_dropped_self_loops_are_weighted_by_their_counts(write_file):
    summary = streampred.inspect(write_file("t,u,v,n\n1,a,a,5\n2,a,,3\n3,a,b,2\n"), count="n")
    assert (summary.links, summary.self_loops) == (2, 5)
