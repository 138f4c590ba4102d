"""Horizons through the Python API and the run command."""

import io
import logging
import pickle

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import streampred
from streampred import Engine, Horizon, InputError, KeyedEngine
from streampred.api.prediction import predict_keys
from support.streams import find_files_with_node, simulate_school, to_columns, to_csv, to_plain

LINKS = simulate_school(nodes=12, days=2, group_size=4)
GROUPS = {node: node // 4 for node in range(12)}
PERSISTENCE = {"window": 10, "model": "persistence"}
DATED_LINKS = [(f"2024-12-{day:02}T08:00", "ann", "bob") for day in range(1, 21)]


def to_frame(forecasts):
    return Horizon(forecasts).to_polars()


def test_forecast_horizon_needs_no_option_and_changes_nothing():
    engine, reference = Engine("1h"), Engine("1h")
    for each in (engine, reference):
        each.update_many(*to_columns(LINKS[:-100]))
    horizon = engine.forecast_horizon("150m")
    assert [forecast.lead for forecast in horizon] == [0, 3600, 7200]
    assert horizon.issued_at == horizon.start == horizon.end - 10800 == LINKS[-101][0] + 1
    assert_frame_equal(horizon[0].to_polars(), engine.forecast().to_polars())
    assert horizon[1:].to_polars(top=1).select("issued_at", "start").rows() == [
        (horizon.start, horizon.start + lead) for lead in (3600, 7200)
    ]
    actual, expected = (each.update_many(*to_columns(LINKS[-100:])) for each in (engine, reference))
    assert_frame_equal(to_frame(actual), to_frame(expected), check_exact=True)
    with pytest.raises(InputError, match="has no horizon"):
        engine.forecast_horizon()


def test_a_horizon_may_start_at_a_later_time():
    engine = Engine(**PERSISTENCE, lead=5)
    engine.update(12, 1, 2)
    for at, start in (("next", 25), (13, 18), (1000, 1005)):
        forecast = engine.forecast_horizon(20, at=at)[0]
        assert (forecast.issued_at, forecast.start, forecast.lead) == (13, start, start - 13)
        assert forecast[1, 2] == 1
    with pytest.raises(InputError, match="current event time, 13, but is 12"):
        engine.forecast_horizon(20, at=12)


def test_a_horizon_before_the_first_link_is_empty():
    horizon = Engine("1h", horizon="2h").forecast_horizon()
    assert repr(horizon) == "<Horizon [0, 7200): 0.0 links expected over 2 windows>"
    assert horizon.to_polars().is_empty()
    assert horizon.to_polars().columns[:5] == ["issued_at", "start", "end", "u", "v"]


def test_a_key_has_a_horizon_with_a_notebook_view():
    sites = KeyedEngine(**PERSISTENCE, horizon=20)
    forecasts = sites.update_many("x", [1, 2, 11], ["ann"] * 3, ["bob"] * 3)
    assert [(f.key, f.issued_at, f.start) for f in forecasts] == [("x", 10, 10), ("x", 10, 20)]
    horizon = sites["x"].forecast_horizon(30)
    assert horizon.to_polars().rows() == [(12, t, t + 10, "ann", "bob", 2.0) for t in (12, 22, 32)]
    assert "<tr><td>0 d 00:00:32</td><td>1</td><td>2</td></tr>" in horizon._repr_html_()


def test_a_restored_engine_continues_every_lead(tmp_path):
    engine = Engine("1h", horizon="8h", groups=GROUPS)
    engine.update_many(*to_columns(LINKS[:-400]))
    engine.save(tmp_path)
    copies = Engine.load(tmp_path, groups=GROUPS), pickle.loads(pickle.dumps(engine))
    expected = to_frame(engine.update_many(*to_columns(LINKS[-400:])))
    for restored in copies:
        actual = to_frame(restored.update_many(*to_columns(LINKS[-400:])))
        assert_frame_equal(actual, expected, check_exact=True)
        assert restored.scores_by_lead[25200].to_dict() == engine.scores_by_lead[25200].to_dict()
    with pytest.raises(InputError, match="horizon was 8h, not 9h"):
        Engine.load(tmp_path, horizon="9h", groups=GROUPS)


def test_a_checkpoint_stores_the_observed_pairs_of_a_boundary_once(tmp_path):
    engine = Engine(**PERSISTENCE, horizon=200)
    engine.update_many([1] * 5000 + [10], range(5001), range(1, 5002))
    engine.save(tmp_path)
    column_bytes = 5000 * 8  # each of the 20 leads has several such arrays, which they all share
    assert column_bytes < max(tmp_path.glob("checkpoint-*")).stat().st_size < 20 * column_bytes


@pytest.mark.parametrize("options", [{}, {"retain": "2h"}])
def test_an_erased_node_leaves_every_pending_lead(tmp_path, options):
    engine = Engine("1h", horizon="24h", **options)
    engine.update_many([0, 60, 3600], ["secret", "ann", "ann"], ["ann", "bob", "bob"])
    if not options:
        assert engine.forget("secret")
    engine.update_many([7200, 10800, 14400], ["ann"] * 3, ["bob"] * 3)
    engine.save(tmp_path)
    assert not find_files_with_node("secret", tmp_path)


def test_groups_may_be_added_or_replaced_but_not_omitted(tmp_path):
    Engine("1h").save(tmp_path)
    Engine.load(tmp_path, groups=GROUPS).save(tmp_path)
    assert Engine.load(tmp_path, groups={1: "a"}).model.groups == {1: "a"}
    with pytest.raises(InputError, match="groups was your own dict"):
        Engine.load(tmp_path)


@pytest.mark.parametrize("engine_type", [Engine, KeyedEngine])
def test_a_calendar_is_saved_and_may_be_extended(tmp_path, write_file, caplog, engine_type):
    path = write_file("date,day_type\n2024-12-10,closure\n", "calendar.csv")
    engine = engine_type("1d", model="ewma", holidays="us", calendar=path)
    engine.update_many(*["x"] * (engine_type is KeyedEngine), *to_columns(DATED_LINKS))
    engine.save(tmp_path / "state")
    path.unlink()

    def load_days(**changes):
        engine = engine_type.load(tmp_path / "state", **changes)
        state = (engine if engine_type is Engine else engine["x"]).schedule.calendar.export_state()
        return state["holidays"], state["days"]

    assert load_days() == ("US", [20067])
    extended = {"2024-12-10": "closure", "2024-12-23": "closure"}
    assert load_days(calendar=extended) == ("US", [20067, 20080])
    assert not caplog.records
    load_days(calendar={"2024-12-23": "closure"})
    assert "1 past day(s), most recently 2024-12-10" in caplog.text
    with pytest.raises(InputError, match="holidays was US, not FR"):
        load_days(holidays="FR")


def test_a_resumed_run_inherits_the_calendar(run_command, write_file):
    arguments = ["run", write_file(to_csv(DATED_LINKS)), "--window", "1d", "--state", "state"]
    arguments += ["--model", "ewma"]
    run_command(*arguments, "--calendar", write_file("2024-12-10,closure\n", "first.csv"))
    extended = write_file("2024-12-10,closure\n2024-12-23,closure\n", "second.csv")
    assert "past day" not in run_command(*arguments, "--calendar", extended).stderr
    assert "--calendar is as saved, with 2 day(s)" in run_command(*arguments).stderr


@pytest.mark.parametrize(
    ("times", "at", "issued_at", "link_count"),
    [
        ([3, 4, 12], 1000, 13, 3),
        ([3, 4, 12], 20, 13, 3),  # the boundary is long after the last link
        ([3, 12.2, 19.5], 1000, 20, 2),  # it is within a tenth of a window
        ([0, 10, 10], 1000, 20, 2),  # or within one tick
        ([3, 4, 12, 50], 20, 20, 1),  # inside the data, a gap is idle
    ],
)
def test_time_past_the_end_of_a_trace_is_unobserved(times, at, issued_at, link_count):
    links = [(t, 1, 2) for t in times]
    horizon = streampred.predict(links, **PERSISTENCE, at=at, horizon=20)
    assert horizon.to_polars().rows() == [
        (issued_at, start, start + 10, 1, 2, link_count) for start in (at, at + 10)
    ]
    forecast = streampred.predict(links, **PERSISTENCE, at=at)
    assert (to_plain(forecast), forecast.lead) == (to_plain(horizon[0]), at - issued_at)


@pytest.mark.parametrize("model", ["adaptive", "linear", "community"])
def test_predict_trains_the_same_model_as_an_engine_that_computes_every_lead(model):
    engine = Engine("1h", model=model, horizon="24h")
    engine.update_many(*to_columns(LINKS))
    horizon = streampred.predict(LINKS, "1h", model=model, horizon="24h")
    assert_frame_equal(horizon.to_polars(), engine.forecast_horizon().to_polars())


def test_a_key_is_idle_until_the_end_of_the_whole_trace():
    frame = pl.DataFrame({"t": [1, 2, 33], "u": 1, "v": 2, "site": ["x", "y", "y"]})
    horizons = predict_keys(frame, **PERSISTENCE, key="site", at=1000, horizon=20)
    assert [(h.key, h.issued_at, h.start, h[1][1, 2]) for h in horizons] == [
        ("x", 34, 1000, 0),
        ("y", 34, 1000, 1),
    ]


@pytest.mark.parametrize("model", ["adaptive", "linear", "classes", "community", "ewma"])
def test_every_model_forecasts_past_the_end_of_a_trace(model, caplog):
    links = [(t, *pair) for t in range(0, 43200, 900) for pair in ((1, 2), (2, 3), (1, 3))]
    horizon = streampred.predict(links, "1h", model=model, at=10 * 86400, horizon="2h")
    assert [2 <= forecast[1, 2] <= 8 for forecast in horizon] == [True, True]  # the rate is 4
    assert all(record.levelno < logging.WARNING for record in caplog.records)


@pytest.mark.parametrize("keys", [[], ["--key", "site"]])
def test_run_publishes_every_lead_once_across_resumes(run_command, write_file, tmp_path, keys):
    rows = [f"{t},{u},{v},{'xy'[u % 2]}\n" for t, u, v in LINKS]
    options = ["--window", "1h", "--horizon", "3h", "--model", "persistence", *keys]
    options += ["--time", "t", "--source", "u", "--target", "v"]
    for row_count in (300, len(rows)):
        path = write_file("".join(["t,u,v,site\n", *rows[:row_count]]))
        run_command("run", path, *options, "--state", "state", "--to", "resumed.csv")
    actual = pl.read_csv(tmp_path / "resumed.csv")
    expected = pl.read_csv(io.StringIO(run_command("run", path, *options).stdout))
    row_key = ["key"] * bool(keys) + ["issued_at", "start", "end", "u", "v"]
    assert actual.columns == [*row_key, "links"]
    assert not actual.select(row_key).is_duplicated().any()
    assert set(actual["start"] - actual["issued_at"]) == {0, 3600, 7200}
    # The first run's last horizon was issued from a partial window.
    is_comparable = pl.col("issued_at") != (LINKS[299][0] // 3600 + 1) * 3600
    assert_frame_equal(*(frame.filter(is_comparable).sort(row_key) for frame in (actual, expected)))


def test_all_pairs_are_limited_over_the_whole_horizon(run_command, write_file):
    links = [(1, 1, 2), (2, 3, 4)]
    horizon = streampred.predict(links, **PERSISTENCE, horizon=30, max_candidates=12)
    assert horizon[:2].to_polars(all_pairs=True)["expected"].to_list() == [1, 1, 0, 0, 0, 0] * 2
    with pytest.raises(InputError, match=r"horizon's 3 windows, .* 6 pairs, .* limit of 4"):
        horizon.to_polars(all_pairs=True)
    options = "--window", 10, "--horizon", 20, "--model", "persistence", "--all-pairs"
    output = run_command("run", write_file(to_csv(links)), *options).stdout
    assert pl.read_csv(io.StringIO(output))["start"].to_list() == [10] * 6 + [20] * 6
