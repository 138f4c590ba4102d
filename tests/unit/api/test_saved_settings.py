"""A loaded engine has the settings that it was saved with."""

import pytest

from streampred import Engine, KeyedEngine

DAY = 86400


@pytest.mark.parametrize(("changes", "rejected_count"), [({}, 0), ({"max_jump": "10d"}, 1)])
@pytest.mark.parametrize(("engine_type", "keys"), [(Engine, ()), (KeyedEngine, ("x",))])
def test_load_keeps_max_jump(tmp_path, engine_type, keys, changes, rejected_count):
    engine = engine_type("1d", model="persistence", max_jump="100d")
    engine.update_many(*keys, [0, 10], ["a", "a"], ["b", "b"])
    engine.save(tmp_path)
    engine = engine_type.load(tmp_path, **changes)
    engine.update_many(*keys, [25 * DAY], ["a"], ["b"])
    engine.finish()
    assert (engine["x"] if keys else engine).links == 3 - rejected_count
