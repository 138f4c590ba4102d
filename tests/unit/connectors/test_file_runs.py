"""`run` and `replay` in process, on standard input and on files, with and without a state."""

import json

import polars as pl
import pytest

from brokers import encode_links
from streampred import Engine, InputError, KeyedEngine
from support.live import HOURLY_LINEAR, SCHOOL_LINKS, compute_school_output
from support.streams import find_files_with_node, to_csv


def test_stdin_gives_the_same_forecasts_as_a_file_and_stores_rejects(run_command, tmp_path):
    lines = [record.decode() for record in encode_links(SCHOOL_LINKS)]
    lines[500:500] = ["=oops"] * 300 + ['{"t": 4000000000, "u": "x", "v": "y"}']
    result = run_command("run", "-", *HOURLY_LINEAR, "--rejects", "bad.csv", input="\n".join(lines))
    assert result.stdout == compute_school_output()
    assert "301 rejected" in result.stderr
    assert len(result.stderr.splitlines()) < 5
    rejects = pl.read_csv(tmp_path / "bad.csv")
    assert rejects["position"].to_list() == list(range(501, 802))
    assert rejects["record"][0] == "'=oops"
    assert "--max-jump" in rejects["reason"][-1]


def test_replay_sends_the_links_in_time_order(run_command, write_file):
    path = write_file("t,u,v\n2.5,=b,c\n1,a,007\n")
    lines = run_command("replay", path, "--speed", 100, "--json").stdout.splitlines()
    assert list(map(json.loads, lines)) == [
        {"t": 1, "u": "a", "v": "007"},
        {"t": 2.5, "u": "=b", "v": "c"},
    ]


def test_a_state_resumes_with_a_longer_file_or_the_next_file(run_command, write_file, tmp_path):
    options = (*HOURLY_LINEAR, "--state", "state", "--to", "out.csv")
    for name, days in [("a", {0}), ("a", {0, 1}), ("b", {2})]:
        links = [link for link in SCHOOL_LINKS if link[0] // 86400 in days]
        run_command("run", write_file(to_csv(links), name), *options)
    run_command("run", "b", *options)
    assert (tmp_path / "out.csv").read_text() == compute_school_output()
    assert "neither the trace" in run_command("run", "a", *options, status=2).stderr
    result = run_command("run", "b", *options, "--directed", status=2)
    assert "directed was False, not True" in result.stderr
    assert (tmp_path / "out.csv").read_text() == compute_school_output()


def test_only_the_new_rejects_of_a_longer_file_are_appended(run_command, write_file, tmp_path):
    for directory in "ab":
        (tmp_path / directory).mkdir()
    options = ("--state", "state", "--to", "a/out.jsonl", "--rejects", "b/out.jsonl")
    for text in ("t,u,v\n1,a,b\nx,a,b\n", "t,u,v\n1,a,b\nx,a,b\ny,a,b\n4000,a,b\n"):
        run_command("run", write_file(text), *HOURLY_LINEAR, *options)
    assert pl.read_ndjson(tmp_path / "b/out.jsonl")["position"].to_list() == [3, 4]
    assert pl.read_ndjson(tmp_path / "a/out.jsonl")["start"].to_list() == [3600, 7200]


def test_a_live_run_renames_earlier_output(run_command, write_file, tmp_path):
    write_file("months of forecasts", "out.csv")
    result = run_command("run", "-", *HOURLY_LINEAR, "--to", "out.csv", input="t,u,v\n1,a,b\n")
    assert "kept as out.csv.1" in result.stderr
    assert (tmp_path / "out.csv.1").read_text() == "months of forecasts"
    assert len(pl.read_csv(tmp_path / "out.csv")) == 1


def test_retain_removes_expired_nodes_from_every_checkpoint(run_command, write_file, tmp_path):
    path = write_file(to_csv([(SCHOOL_LINKS[0][0], "Zelda Zimmer", "p1"), *SCHOOL_LINKS]))
    run_command(
        "run", path, "--window", "1h", "--state", "state", "--retain", "1d", "--to", "out.csv"
    )
    assert not find_files_with_node("Zelda Zimmer", tmp_path / "state")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["links.csv", "--speed", 0], "speed must be"),
        (["links.csv", "--until-end"], "for a kafka:// source"),
        (["links.csv", "--state", ""], "is empty"),
        (["-", "--speed", 2], "paces a finished file"),
        (["links.csv", "--follow", "--to", "links.csv"], "is the input"),
        (["links.csv", "--state", "links.csv"], "cannot keep the state"),
        (["links.csv", "--to", "o.csv", "--rejects", "o.csv"], "a file of its own"),
        (["kafka://127.0.0.1:1/t", "--to", "kafka://localhost:1/t"], "is the input"),
    ],
)
def test_invalid_arguments_exit_with_status_2(run_command, write_file, arguments, message):
    write_file("t,u,v\n1,a,b\n")
    assert message in run_command("run", *arguments, *HOURLY_LINEAR, status=2).stderr


@pytest.mark.parametrize(("engine_type", "options"), [(Engine, {}), (KeyedEngine, {"key": "site"})])
def test_run_passes_bad_rows_to_on_rejects(write_file, engine_type, options):
    path, rejects = write_file("t,u,v,site\n1,ann,bob,a\nnever,ann,cy,a\n3,bob,cy,a\n"), []
    with pytest.raises(InputError, match="line 3"):
        list(engine_type(60, model="persistence").run(path, **options))
    [forecast] = engine_type(60, model="persistence").run(
        path, on_rejects=rejects.extend, **options
    )
    assert {row[:2] for row in forecast.top()} == {("ann", "bob"), ("bob", "cy")}
    assert [reject.position for reject in rejects] == [3]
