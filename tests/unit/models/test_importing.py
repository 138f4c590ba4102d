"""A user's model can be named as `package.module:Class`."""

import sys

import pytest

from streampred import Engine, InputError, backtest

LINKS = [(t, 1, 2) for t in range(40)]
SOURCE = """
import streampred

class Scaled(streampred.Model):
    def __init__(self, factor=0.5):
        self.factor = factor

    def predict(self, observation):
        linked = observation.linked
        return streampred.Prediction(linked.pairs, self.factor * linked.counts)

class Demanding(Scaled):
    def __init__(self, factor):
        self.factor = factor

class Failing(Scaled):
    def __init__(self):
        1 / 0

class Incomplete(streampred.Model):
    pass

doubled = Scaled(2)
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    (tmp_path / "team").mkdir()
    (tmp_path / "team/mine.py").write_text(SOURCE)
    (tmp_path / "broken.py").write_text("\nimport no_such_library\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    yield
    for name in ("team", "team.mine", "mine"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("reference", "predicted"),
    [("team.mine:Scaled", 15), ("team/mine.py:Scaled", 15), ("team.mine:doubled", 60)],
)
def test_a_model_in_the_current_directory_is_found(reference, predicted):
    assert backtest(LINKS, window=10, model=reference).predicted == predicted


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("absent.mine:Scaled", "no module named 'absent'"),
        ("team.absent:Scaled", "no module named 'team.absent'"),
        ("broken:Scaled", r"'no_such_library' \(.*broken.py, line 2\)"),
        ("team.mine:Scaeld", "no attribute 'Scaeld'; did you mean 'Scaled'"),
        ("team.mine:streampred", "not a subclass of streampred.Model"),
        ("team.mine:Demanding", "missing a required argument: 'factor'"),
        ("team.mine:Failing", r"ZeroDivisionError.*mine.py, line 18"),
        ("team.mine:Incomplete", "does not define predict"),
        ("team.mine.Scaled", "package.module:Class"),
    ],
)
def test_a_model_that_cannot_be_loaded_is_refused_with_the_cause(reference, message):
    with pytest.raises(InputError, match=message):
        Engine(10, model=reference)


def test_a_checkpoint_imports_nothing(tmp_path):
    Engine(10, model="team.mine:Scaled").save("state")
    del sys.modules["team.mine"]
    with pytest.raises(InputError, match="saved with your own Scaled"):
        Engine.load("state")
    assert "team.mine" not in sys.modules
    assert Engine.load("state", model="team.mine:Scaled").model.factor == 0.5
