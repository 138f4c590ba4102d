"""Every option of the schema has its effect in every command and function that accepts it."""

import csv
import itertools
import re
from functools import cache
from unittest import mock

import numpy as np
import pytest

from streampred import InputError
from streampred.cli.app import COMMANDS
from streampred.cli.command import build_typer_command
from streampred.config import schema
from streampred.config.common_options import COMMON_OPTIONS
from streampred.models.community.blend import BlendedClassifier
from support.entry_points import ENTRY_POINTS, INPUT_PATH, call_entry_point
from support.option_cases import CASES, FILES, TEXT, find_case

SCHEMA_OPTION_IDS = {
    f"{section}.{name}" for section, options in schema.SECTION_OPTIONS.items() for name in options
}


def list_combinations(entry_points):
    return [
        pytest.param(entry_point, option, id=f"{entry_point.name}-{option.name}".replace(" ", "_"))
        for entry_point in entry_points
        for option in entry_point.options.values()
    ]


def resolve_options(entry_point, context):
    """Return the entry point's defaults, updated with the options in `context` that it accepts."""
    if "model" in context:
        context = context | {"models": [context["model"]]}
    options = entry_point.defaults | context
    return {
        name: value
        for name, value in options.items()
        if name in entry_point.options and value is not None
    }


@pytest.fixture(scope="module", autouse=True)
def use_fast_default_classifier():
    """Replaces the community study's boosted trees, which take 20 times as long as the rest."""

    def fit(self, inputs, labels):
        self.weights = inputs[labels == 1].mean(axis=0) - inputs[labels == 0].mean(axis=0)
        return self

    def predict_proba(self, inputs):
        probabilities = 0.5 + np.arctan(inputs @ self.weights) / np.pi
        return np.column_stack([1 - probabilities, probabilities])

    with mock.patch.multiple(BlendedClassifier, fit=fit, predict_proba=predict_proba):
        yield


@pytest.fixture(scope="module", autouse=True)
def cache_separator_detection():
    """Most cases read the same lines, and `csv.Sniffer.sniff` takes a tenth of each call."""
    sniff, sniffer = csv.Sniffer.sniff, csv.Sniffer()

    @cache
    def sniff_line(preferred, *arguments):
        sniffer.preferred = list(preferred)
        return sniff(sniffer, *arguments)

    def sniff_with_cache(self, *arguments):
        return sniff_line(tuple(self.preferred), *arguments)

    with mock.patch.object(csv.Sniffer, "sniff", sniff_with_cache):
        yield


@pytest.fixture(scope="module")
def get_result(tmp_path_factory):
    """Calls an entry point. Results are cached, because many cases share a baseline."""
    root, results, counter = tmp_path_factory.mktemp("options"), {}, itertools.count()

    def get_result(entry_point, options, text=TEXT, sources=(INPUT_PATH,), intercept=None):
        key = entry_point.name, repr(sorted(options.items())), text, sources, intercept
        if key not in results:
            files, directory = FILES | {INPUT_PATH: text}, root / str(next(counter))
            results[key] = call_entry_point(
                entry_point, options, files, list(sources), directory, intercept
            )
        return results[key]

    return get_result


@pytest.mark.parametrize(("entry_point", "option"), list_combinations(ENTRY_POINTS))
def test_option_has_its_effect(get_result, entry_point, option):
    case = find_case(entry_point.name, option)
    assert case, f"add a case for {option.section}.{option.name} to support/option_cases.py"
    context = resolve_options(entry_point, case.context)
    options = context | {option.name: case.value() if callable(case.value) else case.value}
    result = get_result(entry_point, options, case.text, case.sources, case.intercept)
    baseline = get_result(entry_point, context, case.text, case.sources, case.intercept)
    assert baseline.error is None or not case.needs_baseline_success, baseline.error
    case.check(result, baseline)
    if case.reference:
        assert result == get_result(entry_point, context, case.reference, case.sources)


@pytest.mark.parametrize(
    "entry_point",
    [entry_point for entry_point in ENTRY_POINTS if "groups" in entry_point.options],
    ids=lambda entry_point: entry_point.name,
)
def test_groups_file_is_unicode_under_any_input_encoding(entry_point, tmp_path):
    text, groups_text = (text.replace("n1", "é1") for text in (TEXT, FILES["groups.csv"]))
    options = resolve_options(entry_point, CASES["model.groups"].context)
    options |= {"groups": "groups.csv"}

    def call_with_encodings(input_encoding, groups_encoding):
        files = {
            INPUT_PATH: text.encode(input_encoding),
            "groups.csv": groups_text.encode(groups_encoding),
        }
        directory = tmp_path / f"{input_encoding}-{groups_encoding}"
        keywords = options | {"encoding": input_encoding}
        return call_entry_point(entry_point, keywords, files, [INPUT_PATH], directory)

    expected = call_with_encodings("utf-8", "utf-8")
    assert expected.error is None
    assert call_with_encodings("cp1252", "utf-16") == expected
    error = call_with_encodings("cp1252", "cp1252").error
    assert re.search(r"groups\.csv: .*not Unicode.*--encoding.*save it as CSV in UTF-8", error)
    assert call_with_encodings("cp1252", "utf-8") == expected


@pytest.mark.parametrize(
    "entry_point",
    [entry_point for entry_point in ENTRY_POINTS if not entry_point.name.endswith("command")],
    ids=lambda entry_point: entry_point.name,
)
def test_function_rejects_wrong_types_and_unknown_names(entry_point, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / INPUT_PATH).write_text(TEXT)
    for name in entry_point.options:
        with pytest.raises(InputError, match=name):
            entry_point.call([INPUT_PATH], entry_point.defaults | {name: object()})
    with pytest.raises(InputError, match="unknown option 'timezon'; did you mean 'timezone'"):
        entry_point.call([INPUT_PATH], entry_point.defaults | {"timezon": "UTC"})


def test_every_schema_option_has_an_entry_point_and_a_case():
    accepted_ids = {
        f"{option.section}.{name}"
        for entry_point in ENTRY_POINTS
        for name, option in entry_point.options.items()
    }
    assert accepted_ids == SCHEMA_OPTION_IDS
    assert {key for key in CASES if isinstance(key, str)} == SCHEMA_OPTION_IDS


def test_every_option_set_is_part_of_an_entry_point():
    for name in vars(schema).keys() - {"ALL_OPTIONS", "SECTION_OPTIONS", "COMMAND_OPTIONS"}:
        if name.endswith("_OPTIONS") and not name.startswith("_"):
            options = getattr(schema, name).items()
            assert any(
                all(entry_point.options.get(key) == option for key, option in options)
                for entry_point in ENTRY_POINTS
            ), name


# The options of serve are those of run, as system/test_http_input.py checks.
@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "serve"])
def test_command_has_exactly_the_options_that_are_tested(name):
    [entry_point] = [each for each in ENTRY_POINTS if each.name == f"{name} command"]
    parameters = build_typer_command(name, COMMANDS[name]).params
    names = {parameter.name for parameter in parameters} - {"arguments", *COMMON_OPTIONS}
    assert names == set(entry_point.options)
