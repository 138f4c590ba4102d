"""`retain` and `retire` are saved with the state, and only an explicit value changes them."""

import pytest

from streampred import Engine, KeyedEngine
from streampred.checkpoint.directory import CheckpointDirectory
from streampred.checkpoint.persistence import get_saved_expiry
from support.streams import find_files_with_node, to_csv


def read_expiry(directory):
    return get_saved_expiry(CheckpointDirectory(directory).read_checkpoint())


@pytest.mark.parametrize("key_options", [(), ("--key", "site")])
@pytest.mark.parametrize(("options", "is_erased"), [((), True), (("--retain", "off"), False)])
def test_a_restart_keeps_retain(run_command, write_file, tmp_path, key_options, options, is_erased):
    def run_file(links, *options):
        path = write_file(to_csv(links, "t,u,v,site\n"), f"{links[0][0]}.csv")
        arguments = "--window", 10, "--model", "ewma", "--state", "state", *key_options
        run_command("run", path, *arguments, *options)

    run_file([(1, "annabel", "bob,x")], "--retain", "30s")
    run_file([(2, "cy", "bob,x")], *options)
    run_file([(t, "cy", "bob,x") for t in range(10, 60, 10)])
    assert bool(find_files_with_node("annabel", tmp_path / "state")) != is_erased


def test_a_restart_keeps_retire(run_command, write_file, tmp_path):
    path = write_file("t,u,v,site\n1,a,b,x\n")
    arguments = "--window", 10, "--model", "ewma", "--state", "state", "--key", "site"
    for value, expected in [("1h", "1h"), (None, "1h"), ("2h", "2h"), ("off", None), (None, None)]:
        run_command("run", path, *arguments, *(("--retire", value) if value else ()))
        assert read_expiry(tmp_path / "state")["retire"] == expected


@pytest.mark.parametrize(
    ("engine_type", "name"), [(Engine, "retain"), (KeyedEngine, "retain"), (KeyedEngine, "retire")]
)
def test_load_keeps_the_saved_value(tmp_path, engine_type, name):
    engine_type(10, model="ewma", **{name: "1h"}).save(tmp_path)
    for changes, expected in [({}, "1h"), ({name: "2h"}, "2h"), ({name: "off"}, None), ({}, None)]:
        engine_type.load(tmp_path, **changes).save(tmp_path)
        assert read_expiry(tmp_path)[name] == expected


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_finish_works_with_retain_and_calendar_days(tmp_path, is_reloaded):
    engine = Engine("1d", timezone="Europe/Paris", retain="3d", model="persistence")
    engine.update(1_711_670_400, "a", "b")
    if is_reloaded:
        engine.save(tmp_path)
        engine = Engine.load(tmp_path)
    assert [forecast.top() for forecast in engine.finish()] == [[("a", "b", 1.0)]]
