"""State directories written by earlier releases resume to the output that those releases gave.

Where a network has been replaced since, the forecasts must instead be similar and as accurate.
fixtures/README.md describes the fixtures. They are never regenerated. Each is opened in a fresh
interpreter, so that no module imported by another test can hide a missing record type.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import streampred

FIXTURES = sorted(Path(__file__).with_name("fixtures").glob("format-*/*/"))
RANKER_FIXTURES = sorted(Path(__file__).with_name("fixtures").glob("rankers/format-*/"))
SERVED_FIXTURES = [fixture for fixture in FIXTURES if (fixture / "expected_view.json").exists()]
RESUME_SCRIPT = Path(__file__).with_name("resume_fixture.py")
ROW_KEY = "key", "issued_at", "start", "u", "v"
TIMEOUT_S = 600  # includes compiling the kernels
LOAD_SCRIPT = """
import streampred
try:
    streampred.Engine.load(".")
except streampred.InputError as error:
    print(error)
"""


def read_instructions(fixture):
    path = fixture / "resume.json"
    return json.loads(path.read_text()) if path.exists() else {}


def get_fixture_id(fixture):
    return f"{fixture.parent.name}-{fixture.name}"


COMMAND_FIXTURES = [fixture for fixture in FIXTURES if "arguments" in read_instructions(fixture)]
ENGINE_FIXTURES = [fixture for fixture in FIXTURES if fixture not in COMMAND_FIXTURES]
KEYED_FIXTURES = [fixture for fixture in FIXTURES if fixture.name == "keyed"]


def copy_fixture(fixture, parent_directory):
    return shutil.copytree(fixture, parent_directory / get_fixture_id(fixture))


def run_python(*arguments, directory, status=0):
    """Run a fresh interpreter in `directory`, with its `input.csv` as standard input."""
    input_path = directory / "input.csv"
    result = subprocess.run(
        [sys.executable, *arguments],
        cwd=directory,
        input=input_path.read_text() if input_path.exists() else "",
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
    )
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def read_rejects(path):
    """Omit `reason`, whose wording may change, and the rows that a keyed run may repeat."""
    rejects = pl.read_csv(path, columns=["partition", "position", "record"])
    return rejects.unique(maintain_order=True)


def assert_forecasts_equal(actual_path, expected_path):
    """Compare two CSV files in any row order, up to rounding that differs between processors."""
    expected = pl.read_csv(expected_path)
    row_key = [name for name in ROW_KEY if name in expected.columns]
    actual = pl.read_csv(actual_path).select(expected.columns)
    assert_frame_equal(actual.sort(row_key), expected.sort(row_key), rel_tol=1e-3, abs_tol=1e-4)


def has_replaced_network(fixture):
    """Format 5 replaced the network of the total, and added features to that of the pairs."""
    path = fixture / ("expected.csv" if read_instructions(fixture) else "next.csv")
    is_adaptive = "probability" in pl.read_csv(path).columns and "community" not in fixture.name
    is_older = int(fixture.parent.name.removeprefix("format-")) < 5
    return is_older and (is_adaptive or fixture.name == "linear-learned-total")


def assert_forecasts_similar(actual_path, expected_path):
    """The same windows must have forecasts, which must list the same likely pairs."""
    actual, expected = pl.read_csv(actual_path), pl.read_csv(expected_path)
    row_key = [name for name in ROW_KEY if name in expected.columns]
    assert set(actual.select(row_key[:-2]).rows()) == set(expected.select(row_key[:-2]).rows())
    column = "expected" if "expected" in expected.columns else "links"
    joined = expected.join(actual, row_key, "left").select(column, f"{column}_right").fill_null(0)
    old_values, new_values = joined.to_numpy().T
    assert new_values.sum() == pytest.approx(old_values.sum(), rel=0.3)
    assert np.corrcoef(old_values, new_values)[0, 1] > 0.8


def assert_forecasts_match(fixture, actual_path, expected_name):
    is_replaced = has_replaced_network(fixture)
    assert_match = assert_forecasts_similar if is_replaced else assert_forecasts_equal
    assert_match(actual_path, fixture / expected_name)


def assert_counters_match(fixture, counters, **tolerance):
    expected = read_instructions(fixture)["expected_counters"]
    if has_replaced_network(fixture):
        assert counters.pop("f_score") >= 0.97 * expected.pop("f_score")
    assert counters == pytest.approx(expected, **tolerance)


@pytest.fixture(scope="module")
def resumed_directories(tmp_path_factory):
    """Map each of `ENGINE_FIXTURES` to a copy that one shared subprocess has resumed."""
    parent_directory = tmp_path_factory.mktemp("fixtures")
    copies = {fixture: copy_fixture(fixture, parent_directory) for fixture in ENGINE_FIXTURES}
    run_python(RESUME_SCRIPT, *copies.values(), directory=parent_directory)
    return copies


def test_fixtures_are_discovered():
    assert ENGINE_FIXTURES
    assert COMMAND_FIXTURES
    assert KEYED_FIXTURES
    assert RANKER_FIXTURES
    assert SERVED_FIXTURES


@pytest.mark.parametrize("fixture", ENGINE_FIXTURES, ids=get_fixture_id)
def test_engine_resumes_fixture(fixture, resumed_directories):
    instructions, directory = read_instructions(fixture), resumed_directories[fixture]
    if instructions.get("source", "").startswith("/proc/") and not Path("/proc/self").exists():
        pytest.skip("the stored source position needs /proc/self/cwd")
    if (directory / "traceback.txt").exists():
        pytest.fail((directory / "traceback.txt").read_text(), pytrace=False)
    if not instructions:
        assert_forecasts_match(fixture, directory / "forecasts.csv", "next.csv")
        return
    counters = json.loads((directory / "counters.json").read_text())
    assert_forecasts_match(fixture, directory / "forecasts.csv", "expected.csv")
    assert_counters_match(fixture, counters, rel=1e-3)


@pytest.mark.parametrize("fixture", RANKER_FIXTURES, ids=get_fixture_id)
def test_ranker_loads_fixture(fixture, tmp_path):
    ranker = streampred.Ranker.load(copy_fixture(fixture, tmp_path))
    expected = json.loads((fixture / "expected.json").read_text())
    assert dict(ranker.recommend("p1")) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("fixture", COMMAND_FIXTURES, ids=get_fixture_id)
def test_run_command_resumes_fixture(fixture, tmp_path):
    instructions, directory = read_instructions(fixture), copy_fixture(fixture, tmp_path)
    result = run_python("-m", "streampred", *instructions["arguments"], directory=directory)

    assert_forecasts_match(fixture, directory / "forecasts.csv", "expected.csv")
    summary_numbers = re.findall(r"\d[\d.]*", result.stderr.splitlines()[-1].replace(",", ""))
    counters = zip(instructions["expected_counters"], map(float, summary_numbers), strict=True)
    assert_counters_match(fixture, dict(counters), abs=1e-3)
    if (fixture / "expected_alerts.csv").exists():
        paths = directory / "alerts.csv", fixture / "expected_alerts.csv"
        assert_frame_equal(*(pl.read_csv(path).drop("reason") for path in paths))
    if (fixture / "expected_rejects.csv").exists():
        assert_frame_equal(
            read_rejects(directory / "rejects.csv"), read_rejects(fixture / "expected_rejects.csv")
        )


@pytest.mark.parametrize("fixture", SERVED_FIXTURES, ids=get_fixture_id)
def test_server_restores_view_of_fixture(fixture, start_server, tmp_path):
    expected = json.loads((fixture / "expected_view.json").read_text())
    shutil.copytree(fixture, tmp_path, dirs_exist_ok=True)
    process, client = start_server(*read_instructions(fixture)["arguments"])
    process.wait_until(lambda: client.get("/ready").is_success)
    for path, fields in expected["responses"].items():
        assert fields.items() <= client.get(path).json().items()
    alerts = client.get("/api/alerts").json()["alerts"]
    for fields, alert in zip(expected["alerts"], alerts, strict=True):
        assert fields.items() <= alert.items()
    reasons = client.get("/api/explain?u=host1&v=peer1").json()["reasons"]
    assert [item["factor"] for item in reasons] == pytest.approx(expected["factors"], rel=1e-3)
    probability = client.get("/api/pair?u=host1&v=stranger").json()["probability"]
    assert probability == pytest.approx(expected["unlisted_probability"], rel=1e-3)


@pytest.mark.parametrize("name", ["adaptive-inactive-pairs", "community-learning", "linear"])
def test_forecast_of_an_older_format_has_explanations(name, tmp_path):
    forecasts = []
    directory = copy_fixture(Path(__file__).with_name("fixtures") / "format-1" / name, tmp_path)
    engine = streampred.Engine.load(directory, on_score=lambda item, _: forecasts.append(item))
    saved = engine._processor.timeline.recorder.current.forecast
    engine.advance(saved.end)
    u, v, _ = saved.top(1)[0]
    assert forecasts[-1].start == saved.start
    assert len(forecasts[-1].explain(u, v)) > 1


@pytest.mark.parametrize("fixture", KEYED_FIXTURES, ids=get_fixture_id)
def test_run_without_key_rejects_keyed_state(fixture, tmp_path):
    arguments = ["run", "-", "--window", "1h", "--model", "linear", "--state", "."]
    directory = copy_fixture(fixture, tmp_path)
    result = run_python("-m", "streampred", *arguments, directory=directory, status=2)
    assert "--key" in result.stderr


@pytest.mark.parametrize("fixture", KEYED_FIXTURES, ids=get_fixture_id)
def test_engine_load_rejects_keyed_state(fixture, tmp_path):
    result = run_python("-c", LOAD_SCRIPT, directory=copy_fixture(fixture, tmp_path))
    assert "key" in result.stdout.lower()
