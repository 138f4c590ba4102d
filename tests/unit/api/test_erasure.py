"""`forget` finds a node under the spelling of its input, and in any kind of state directory."""

import pytest

from streampred import Engine, KeyedEngine, Ranker
from support.streams import find_files_with_node

CSV_TEXT = "t,u,v,site\n1,Zelda ZIMMER,bob,x\n2,cy,bob,x\n"


@pytest.mark.parametrize("key_options", [(), ("--key", "site")])
def test_the_command_accepts_the_original_spelling(run_command, write_file, tmp_path, key_options):
    options = "--window", "10", "--model", "ewma", "--state", "state", *key_options
    run_command("run", write_file(CSV_TEXT), "--normalize-ids", *options)
    assert find_files_with_node("zelda zimmer", tmp_path / "state")
    stderr = run_command("forget", "Zelda ZIMMER", "--state", "state").stderr
    assert "erased 1 node(s), and 0 were not" in stderr
    assert not find_files_with_node("zelda zimmer", tmp_path / "state")


@pytest.mark.parametrize("normalize_ids", [False, True])
@pytest.mark.parametrize(("engine_type", "options"), [(Engine, {}), (KeyedEngine, {"key": "site"})])
def test_another_spelling_is_erased_only_if_ids_were_normalized(
    write_file, tmp_path, engine_type, options, normalize_ids
):
    engine = engine_type(10, model="ewma")
    list(engine.run(write_file(CSV_TEXT), normalize_ids=normalize_ids, **options))
    engine.save(tmp_path / "state")
    engine = engine_type.load(tmp_path / "state")
    assert (engine.forget("CY"), engine.forget("cy")) == (normalize_ids, not normalize_ids)


def test_the_command_opens_the_directory_of_a_ranker(run_command, tmp_path):
    ranker = Ranker()
    ranker.update_many([1, 2], ["Zelda Zimmer", "cy"], ["bob", "bob"])
    ranker.save(tmp_path / "state")
    stderr = run_command("forget", "Zelda Zimmer", "ann", "--state", "state").stderr
    assert "erased 1 node(s), and 1 were not" in stderr
    assert not find_files_with_node("Zelda Zimmer", tmp_path / "state")
    assert [node for node, _ in Ranker.load(tmp_path / "state").recommend("bob")] == ["cy"]
