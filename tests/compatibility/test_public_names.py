"""Every name that a release made public still exists. Additions are allowed.

`fixtures/release-*/` records each release's exports, signatures, attributes and command options.
"""

import inspect
import json
import re
from annotationlib import Format
from operator import attrgetter
from pathlib import Path

import pytest

import streampred

RELEASES = sorted(Path(__file__).with_name("fixtures").glob("release-*/"))
LINKS = [(60 * minute, f"p{minute % 5}", f"p{minute % 7}") for minute in range(600)]
POSITIONAL_KINDS = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def read_entries(file_name):
    """Return a pytest parameter `(name, expected)` for each entry of each release's JSON file."""
    return [
        pytest.param(name, expected, id=f"{release.name}-{name}")
        for release in RELEASES
        for name, expected in json.loads((release / file_name).read_text()).items()
    ]


def describe_parameters(name):
    """Return `[name, kind]` for each parameter of `streampred.<name>`, and any default's repr."""
    signature = inspect.signature(attrgetter(name)(streampred), annotation_format=Format.STRING)
    return [
        [parameter.name, parameter.kind.name]
        + ([] if parameter.default is parameter.empty else [repr(parameter.default)])
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]


def find_options(help_text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", help_text))


def create_public_objects():
    """Return, by name, an instance of each type that users receive, hook arguments included."""
    objects = {}

    class RecordingMetric(streampred.Metric):
        name = "recording"

        def compute(self, table):
            objects["table"] = table
            return table.counts

    class RecordingDetector(streampred.Detector):
        def detect(self, snapshot, seed):
            objects["snapshot"] = snapshot
            return [0] * len(snapshot.nodes), list(range(len(snapshot.nodes)))

    class RecordingModel(streampred.Model):
        metrics = ("cn", RecordingMetric())

        def start(self, stream):
            objects["stream"] = stream

        def observe(self, links):
            objects["links"] = links

        def predict(self, observation):
            objects["observation"], table = observation, observation.metrics
            return streampred.Prediction(table.pairs, table["cn"], memo=1)

        def learn(self, prediction, outcome):
            objects.update(prediction=prediction, outcome=outcome)

    streampred.backtest(LINKS, window="1h", model=RecordingModel())
    streampred.backtest(LINKS, window="1h", model="classes", detector=RecordingDetector())
    engine = streampred.Engine("1h")
    forecast = engine.update_many(*zip(*LINKS, strict=True))[-1]
    return objects | {
        "streampred": streampred,
        "engine": engine,
        "keyed_engine": streampred.KeyedEngine("1h", model="persistence"),
        "forecast": forecast,
        "reason": forecast.explain("p1", "p2")[0],
        "report": streampred.backtest(LINKS, window="1h", model="linear"),
        "inspection": streampred.inspect(LINKS),
        "experiment": streampred.experiment(LINKS, start=0, window="2h", model="linear"),
        "study": streampred.study_communities(LINKS, snapshots=4, baselines=False),
    }


@pytest.fixture(scope="module")
def public_objects():
    return create_public_objects()


@pytest.mark.parametrize(("path", "expected"), read_entries("attributes.json"))
def test_object_has_released_attributes(public_objects, path, expected):
    root_name, _, attribute_path = path.partition(".")
    root = public_objects[root_name]
    instance = attrgetter(attribute_path)(root) if attribute_path else root
    assert [name for name in expected if not hasattr(instance, name)] == []


@pytest.mark.parametrize(("name", "expected"), read_entries("signatures.json"))
def test_signature_accepts_released_calls(name, expected):
    actual = describe_parameters(name)
    actual_by_name = {parameter[0]: parameter for parameter in actual}
    accepts_any_keyword = any(parameter[1] == "VAR_KEYWORD" for parameter in actual)

    for index, (parameter_name, kind, *default) in enumerate(expected):
        if kind in POSITIONAL_KINDS:
            assert actual[index][1] in POSITIONAL_KINDS, parameter_name
            if kind == "POSITIONAL_OR_KEYWORD":
                assert actual[index][:2] == [parameter_name, kind]
        elif kind == "KEYWORD_ONLY":
            assert parameter_name in actual_by_name or accepts_any_keyword, parameter_name
        if default and parameter_name in actual_by_name:
            assert actual_by_name[parameter_name][2:] == default, parameter_name

    assert count_required(actual) <= count_required(expected)


def count_required(parameters):
    return sum(not default and not kind.startswith("VAR_") for _, kind, *default in parameters)


@pytest.mark.parametrize(("command", "expected"), read_entries("commands.json"))
def test_command_has_released_options(run_command, command, expected):
    help_text = run_command(*command.split()[1:], "--help").stdout
    assert set(expected) - find_options(help_text) == set()
