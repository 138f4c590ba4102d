"""The `community` model, and the `classes` model with classes defined by communities."""

import io
import json
import random
from itertools import combinations

import polars as pl
import pytest
from river import linear_model, preprocessing, tree
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

from streampred import Detector, Engine, InputError, backtest, predict
from support.streams import find_files_with_node, simulate_school, to_columns, to_csv, to_plain

LINKS = simulate_school(turnover=0)
GROUPS = {node: f"class {node // 10}" for node in range(40)}
A, B, C = frozenset(range(18)), frozenset(range(20, 32)), frozenset(range(40, 55))


def generate_planted_partition(*windows):
    """Return links where each group of a window is dense and has one link to the next group."""
    rng, links = random.Random(0), []
    for t, groups in enumerate(windows):
        for group, next_group in zip(groups, [*groups[1:], groups[0]], strict=True):
            links += [(t, u, v) for u, v in combinations(group, 2) if rng.random() < 0.9]
            links.append((t, min(group), max(next_group)))
    return links


def get_ids_by_members(forecast):
    rows = forecast.communities().group_by("community").agg("node").rows()
    return {frozenset(nodes): community_id for community_id, nodes in rows}


@pytest.mark.parametrize("detector", ["louvain", "demon", "infomap"])
def test_community_ids_are_tracked_through_a_merge_and_a_split(detector, capfd):
    if detector == "infomap":
        pytest.importorskip("infomap")
    larger, smaller = frozenset(range(40, 49)), frozenset(range(49, 55))
    windows = [[A, B, C], [A, B, C], [A | B, C], [A | B, C], [A, B, C], [A, B, larger, smaller]]
    random_state, links = random.getstate(), generate_planted_partition(*windows)
    ids = list(map(get_ids_by_members, Engine(1, model="community", detector=detector).run(links)))
    assert list(map(set, ids)) == list(map(set, windows))
    assert ids[1] == ids[4] == ids[0]
    assert ids[2] == ids[3] == {A | B: ids[0][A], C: ids[0][C]}
    assert ids[5] == {A: ids[0][A], B: ids[0][B], larger: ids[0][C], smaller: 3}
    assert random.getstate() == random_state
    assert not capfd.readouterr().out


def test_the_detector_receives_the_stream_seed():
    class LabelBySeed(Detector):
        def detect(self, snapshot, seed):
            return snapshot.nodes % seed, range(len(snapshot.nodes))

    forecast = predict(LINKS, "1d", model="community", detector=LabelBySeed(), seed=7)
    assert len(get_ids_by_members(forecast)) == 7


def test_community_ids_are_stable_across_idle_periods_and_overlapping_snapshots():
    links = [(100 * t, u, v) for t, u, v in generate_planted_partition([A, B], [B, A], [A, B])]
    forecasts = Engine(4, step=1, model="community").run(links)
    ids = list(filter(None, map(get_ids_by_members, forecasts)))
    assert ids == [ids[0]] * 9


def test_links_between_communities_are_learned():
    stars = [(hub, hub + leaf) for hub in range(0, 40, 10) for leaf in range(1, 9)]
    links = [(t, u, v) for t in range(40) for u, v in [*stars, (0, 10), (20, 30)]]
    forecast = predict(links, 1, model="community", groups=GROUPS)
    assert forecast.communities().filter("core")["node"].sort().to_list() == [0, 10, 20, 30]
    between = forecast.between()
    likely = set(map(frozenset, between.filter(pl.col("probability") > 0.9)["u", "v"].rows()))
    assert likely == {frozenset(("class 0", "class 1")), frozenset(("class 2", "class 3"))}
    assert between["probability"].sort()[:4].max() < 0.1


@pytest.mark.parametrize(
    "classifier",
    [
        RandomForestClassifier(10, min_samples_leaf=10),
        KNeighborsClassifier(30),
        LinearSVC(),
        tree.HoeffdingTreeClassifier(),
        preprocessing.StandardScaler() | linear_model.LogisticRegression(),
    ],
    ids=lambda classifier: type(classifier).__name__,
)
def test_a_custom_classifier_sets_the_probabilities_and_is_restored(classifier, tmp_path):
    links = [(t, f"pupil {u}!", f"pupil {v}!") for t, u, v in simulate_school(nodes=20, days=1)]
    options = {"model": "community", "features": "counts"}
    default, custom = Engine("2h", **options), Engine("2h", **options, classifier=classifier)
    for engine in (default, custom):
        engine.update_many(*to_columns(links))
    table = custom.forecast().to_polars()
    assert not table.equals(default.forecast().to_polars())
    assert table["probability"].is_between(0, 1).all()
    assert custom.forget("pupil 7!")
    custom.save(tmp_path)
    assert not find_files_with_node("pupil 7!", tmp_path)
    with pytest.raises(InputError, match="classifier was your own"):
        Engine.load(tmp_path)
    restored = Engine.load(tmp_path, classifier=classifier)
    assert to_plain(restored.forecast()) == to_plain(custom.forecast())


def test_a_checkpoint_loads_with_the_default_detector_named_explicitly(tmp_path):
    engine = Engine("1h", model="community")
    engine.update_many(*to_columns(LINKS[:2000]))
    engine.save(tmp_path)
    restored = Engine.load(tmp_path, detector="louvain")
    assert to_plain(restored.forecast()) == to_plain(engine.forecast())
    with pytest.raises(InputError, match="detector was the default, not demon"):
        Engine.load(tmp_path, detector="demon")


def test_a_custom_detector_matches_equivalent_groups_and_is_validated():
    class TensDigit(Detector):
        def detect(self, snapshot, seed):
            return snapshot.nodes // 10, range(len(snapshot.nodes))

    class Invalid(Detector):
        def detect(self, snapshot, seed):
            return snapshot.nodes, snapshot.nodes + 1

    actual = predict(LINKS, "1d", model="community", detector=TensDigit()).to_polars()
    assert actual.equals(predict(LINKS, "1d", model="community", groups=GROUPS).to_polars())
    with pytest.raises(InputError, match="invalid detector must return two columns"):
        predict(LINKS, "1d", model="community", detector=Invalid())


def test_distant_pairs_are_omitted_from_large_detected_communities_but_not_from_groups():
    class OneCommunity(Detector):
        def detect(self, snapshot, seed):
            return snapshot.nodes * 0, range(len(snapshot.nodes))

    path = [(0, node, node + 1) for node in range(199)]
    detected, grouped = (
        predict(path, 1, model="community", **options).prediction.pairs.size
        for options in ({"detector": OneCommunity()}, {"groups": dict.fromkeys(range(200), "all")})
    )
    assert (detected, grouped) == (199 + 198, 200 * 199 // 2)


def test_a_backtest_tracks_communities_for_on_score_and_scores_the_same_without():
    links, forecasts = generate_planted_partition(*[[A, B]] * 4), []
    report = backtest(links, 1, model="community", on_score=lambda item, _: forecasts.append(item))
    assert set(get_ids_by_members(forecasts[-1])) == {A, B}
    assert backtest(links, 1, model="community").to_dict() == report.to_dict()


def test_a_bipartite_forecast_lists_only_user_item_pairs():
    frame = pl.DataFrame(
        [(t, f"u{u}", f"i{v}") for t, u, v in LINKS], ["time", "user", "item"], orient="row"
    )
    rows = predict(frame, "1h", model="community").to_polars()
    assert len(rows) > frame.n_unique(["user", "item"])
    assert (rows["u"].str.starts_with("u") & rows["v"].str.starts_with("i")).all()


def test_an_excluded_period_does_not_count_as_empty_snapshots():
    links = generate_planted_partition([A, B], [A, B])
    spaced_links = [(t * 6, u, v) for t, u, v in links]
    consecutive, spaced, excluded = (
        predict(source, 1, model="community", freeze_at=0, **options).prediction.probability
        for source, options in (
            (links, {}),
            (spaced_links, {}),
            (spaced_links, {"exclude": "1..6"}),
        )
    )
    assert consecutive.tolist() == excluded.tolist() != spaced.tolist()


def test_classes_can_be_defined_by_shared_community(run_command, write_file):
    baseline = predict(LINKS, "1d", at="next", model="persistence").to_polars()
    actual = predict(LINKS, "1d", at="next", model="classes", metrics="pae", groups=GROUPS)
    rows = actual.to_polars().join(baseline, ["u", "v"])
    factors, is_internal = rows["links"] / rows["links_right"], rows["u"] // 10 == rows["v"] // 10
    internal_factor, external_factor = (
        factors.filter(mask).round(5).unique().item() for mask in (is_internal, ~is_internal)
    )
    assert internal_factor != external_factor
    options = ("--start", 8 * 3600, "--window", "2h", "--model", "classes", "--detector", "louvain")
    result = run_command("experiment", write_file(to_csv(LINKS)), *options, "--json")
    assert list(json.loads(result.stdout)["weights"]) == ["different", "same"]


def test_run_writes_community_tables_exactly_once_across_a_restart(
    run_command, write_file, tmp_path
):
    groups = write_file("".join(f"{node},={name}\n" for node, name in GROUPS.items()), "groups.csv")

    def run_and_read_tables(links, prefix, *options):
        sinks = [f"--{table}={prefix}-{table}.csv" for table in ("to", "communities", "between")]
        model_options = ("--window", "1h", "--model", "community", "--groups", groups.name)
        run_command("run", write_file(to_csv(links)), *model_options, *sinks, *options)
        return [(tmp_path / sink.partition("=")[2]).read_text() for sink in sinks]

    expected = run_and_read_tables(LINKS, "uninterrupted")
    run_and_read_tables(
        [link for link in LINKS if link[0] < 36 * 3600], "resumed", "--state", "state"
    )
    assert run_and_read_tables(LINKS, "resumed", "--state", "state") == expected
    assert [text.split("\n")[0] for text in expected] == [
        "start,end,u,v,links,probability",
        "start,end,community,node,core",
        "start,end,u,v,links,probability",
    ]
    assert "32400,36000,'=class 0," in expected[1]
    assert expected[2].count("'=class") > 20
    assert "erased 1" in run_command("forget", 7, "--state", "state").stderr


def test_predict_writes_communities_and_validates_its_sinks(run_command, write_file):
    path = write_file(to_csv(generate_planted_partition([A, B])))
    command = ("predict", path, "--window", 1, "--model", "community")
    result = run_command(*command, "--to", "forecast.csv", "--communities", "-")
    members = pl.read_csv(io.StringIO(result.stdout)).group_by("community").agg("node")["node"]
    assert set(map(frozenset, members)) == {A, B}
    assert "of their own" in run_command(*command, "--between", "-", status=2).stderr
    assert "need --model" in run_command(*command[:4], "--between", "b.csv", status=2).stderr
    result = run_command(*command, "--groups", "g.csv", "--to", "g.csv", status=2)
    assert "is the input" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"detector": "leiden"}, "choose from louvain"),
        ({"detector": "demon", "groups": GROUPS}, "not both"),
        ({"groups": [1, 2]}, "a mapping"),
        ({"forecaster": "ma99"}, "ma1 to ma32"),
        ({"features": "paper,invalid"}, "unknown features 'invalid'"),
        ({"expire": 0}, "from 1 to"),
        ({"classifier": LinearSVC}, "an instance"),
        ({"classifier": linear_model.LinearRegression()}, "an instance"),
    ],
)
def test_an_invalid_option_raises_input_error(options, message):
    with pytest.raises(InputError, match=message):
        Engine("1h", model="community", **options)


def test_a_missing_extra_is_reported_with_its_install_command(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install \".\[communities\]\""):
        Engine("1h", model="community")
    with pytest.raises(InputError, match=r"GPL.*\[infomap\]"):
        Engine("1h", model="community", detector="infomap")
    assert backtest(LINKS, "1d", model="community", groups=GROUPS).f_score > 0.2


def test_communities_raises_input_error_for_other_models():
    with pytest.raises(InputError, match="use the community model"):
        Engine("1h", model="linear").forecast().communities()
