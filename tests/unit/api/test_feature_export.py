"""`export_features` and the `features` command."""

import io
import re
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

from streampred import Engine, InputError, backtest, export_features
from streampred.api import feature_export
from streampred.features.quantization import STEPS_PER_UNIT
from streampred.features.schema import PAIR_SCHEMA
from support.streams import simulate_school, to_csv

HOUR, DAY = 3600, 86400
WINDOW = 4 * HOUR
LABELS = ["label_linked", "label_count"]
LINKS = simulate_school(nodes=16, days=4, group_size=4, encounters=4.0)
OPTION_SETS = {
    "default": {},
    "directed": {"directed": True, "timezone": "Europe/Paris", "holidays": "US"},
    "short_step": {"step": WINDOW // 8},  # the scheduler trains on only half of these windows
    "lead": {"lead": 6 * HOUR, "observe": DAY},
    "horizon": {"horizon": DAY},
    "groups": {"groups": {node: node % 3 for node in range(30)}},
}
parametrize_options = pytest.mark.parametrize("options", OPTION_SETS.values(), ids=OPTION_SETS)


def select_inputs(frame, options, until):
    """Return the rows that were forecast up to the time `until`, without their labels."""
    issued_at = pl.col("start") - options.get("lead", 0)
    issued_at = pl.col("issued_at") if "horizon" in options else issued_at
    return frame.filter(issued_at <= until).drop(LABELS).sort(cs.integer())


@parametrize_options
def test_links_from_the_forecast_time_on_change_no_candidate_or_feature(options):
    frame, rng = export_features(LINKS, WINDOW, **options), np.random.default_rng(0)
    boundaries = sorted({t // WINDOW * WINDOW + WINDOW for t, _, _ in LINKS})[:-1]
    for boundary in rng.choice(boundaries, 3, replace=False).tolist():
        past = [link for link in LINKS if link[0] < boundary]
        # These have new nodes, and a burst at exactly the forecast time.
        times = boundary + np.append([0] * 20, rng.integers(2 * DAY, size=200))
        future = list(zip(times.tolist(), *rng.integers(30, size=(2, 220)).tolist(), strict=True))
        expected = select_inputs(frame, options, boundary)
        assert len(expected)
        changed = export_features(past + future, WINDOW, **options)
        assert_frame_equal(select_inputs(changed, options, boundary), expected, check_exact=True)
        # A trace ends at the first boundary after its last link.
        step = options.get("step", WINDOW)
        truncated = select_inputs(export_features(past, WINDOW, **options), options, boundary)
        expected = select_inputs(frame, options, past[-1][0] // step * step + step)
        assert_frame_equal(truncated, expected, check_exact=True)


@parametrize_options
def test_labels_equal_an_independent_count(options):
    frame = export_features(LINKS, WINDOW, **options)
    to_pair = tuple if options.get("directed") else frozenset
    for (start, end), rows in frame.group_by("start", "end"):
        counts = Counter(to_pair((u, v)) for t, u, v in LINKS if start <= t < end)
        expected = [counts[to_pair(pair)] for pair in rows.select("u", "v").rows()]
        if end > LINKS[-1][0]:
            assert rows.select(LABELS).null_count().row(0) == (len(rows), len(rows))
        else:
            assert rows.select(LABELS).rows() == [(count > 0, count) for count in expected]
    assert frame["label_count"].max() > 1
    assert frame["label_count"].has_nulls()
    assert frame["end"].is_sorted()


@pytest.mark.parametrize("options", [[], ["--horizon", "12h", "--directed"]])
def test_rows_are_those_of_run(run_command, tmp_path, options):
    links = [(f"2024-03-{29 + t // DAY}T{t % DAY // HOUR:02}:00", f"n{u}", v) for t, u, v in LINKS]
    text = to_csv(link for link in links if link[0] < "2024-03-32")
    (tmp_path / "links.csv").write_text(text)
    arguments = "links.csv", "--window", "4h", "--timezone", "Europe/Paris", *options
    features, forecasts = (
        pl.read_csv(io.StringIO(run_command(*command, *arguments).stdout), infer_schema=False)
        for command in (["features"], ["run", "--min-links", 0])
    )
    keys = forecasts.columns[: forecasts.columns.index("links")]
    assert features.columns == [*keys, *LABELS, *PAIR_SCHEMA.ids]
    assert sorted(features.select(keys).rows()) == sorted(forecasts.select(keys).rows())


def test_features_are_the_inputs_of_the_adaptive_model():
    features = [forecast.prediction.features[:] for forecast in Engine(WINDOW).run(LINKS)]
    exported = export_features(LINKS, WINDOW).select(PAIR_SCHEMA.ids).to_numpy()
    # The forecast of the total trains on other random samples.
    np.testing.assert_allclose(exported, np.concatenate(features) / STEPS_PER_UNIT, atol=0.05)


def test_windows_are_those_of_a_backtest_and_the_next():
    starts = backtest(LINKS, WINDOW).per_window()["start"].to_list()
    frame = export_features(LINKS, WINDOW)
    assert frame["start"].unique().sort().to_list() == [*starts, starts[-1] + WINDOW]


def test_a_first_link_adds_no_row_to_its_own_window():
    frame = export_features([(0, 1, 2), (60, 3, 4), (120, 3, 4), (180, 1, 2)], 60)
    assert frame.drop_nulls().select("start", "u", "v", "label_count").rows() == [
        *((60, 1, 2, 0), (120, 1, 2, 0), (120, 3, 4, 1))
    ]


def test_excluded_windows_and_long_gaps_have_no_rows():
    links = [(0, 1, 2), (60, 1, 2), (120, 1, 2), (10**6, 1, 2)]
    starts = set(export_features(links, 60, exclude=["60..120"])["start"])
    assert min(starts) == 120
    assert not starts & set(range(DAY, 10**6))
    assert max(starts) == 10**6 // 60 * 60 + 60
    assert export_features(links[:1], 60, exclude=["60..120"]).shape == (0, 105)


def test_a_count_stands_for_repeated_rows():
    trace = pl.DataFrame(LINKS, ["t", "u", "v"], orient="row").with_columns(repeats=2)
    frame, expected = export_features(trace, DAY, count="repeats"), export_features(LINKS * 2, DAY)
    assert_frame_equal(frame, expected, rel_tol=0, abs_tol=2 / STEPS_PER_UNIT)


def test_each_key_is_a_separate_stream():
    streams = {"east": LINKS, "west": LINKS[::3]}
    rows = [(key, *link) for key, links in streams.items() for link in links]
    trace = pl.DataFrame(rows, ["site", "t", "u", "v"], orient="row")
    frame = export_features(trace, WINDOW, key="site")
    for key, links in streams.items():
        assert frame.filter(key=key).drop("key").equals(export_features(links, WINDOW))


def test_command_writes_frames_of_bounded_size(run_command, tmp_path, monkeypatch):
    (tmp_path / "links.csv").write_text(to_csv(LINKS[::-1]))
    expected = export_features(tmp_path / "links.csv", DAY).cast({"u": pl.String, "v": pl.String})
    monkeypatch.setattr(feature_export, "_FRAME_ROW_COUNT", 20)
    run_command("features", "links.csv", "--window", "1d", "--to", "features.parquet")
    directory = tmp_path / "features.parquet"
    assert_frame_equal(pl.read_parquet(directory), expected, check_exact=True)
    assert max(len(pl.read_parquet(path)) for path in directory.iterdir()) < 40


def test_a_trace_without_links_is_refused():
    with pytest.raises(InputError, match="no links"):
        export_features([(0, 1, 1)], 60)


def test_the_manual_lists_every_feature():
    text = (Path(__file__).parents[3] / "docs" / "features.md").read_text()
    documented = set()
    for name in re.findall(r"`(\w+\.[\w.{},]+)`", text.partition("## Feature columns")[2]):
        prefix, variants = re.fullmatch(r"([^{]+)\{?([^}]*)\}?", name).groups()
        nodes = ("low_rate_", "high_rate_") if prefix.startswith("node.") else ("",)
        documented |= {node + prefix + item for node in nodes for item in variants.split(",")}
    assert documented == set(PAIR_SCHEMA.ids)
