import pickle
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import asdict

import streampred
from streampred import InputError
from streampred.communities.forecasters import make_forecaster
from streampred.communities.groups import DETECTORS
from streampred.config import common, schema
from streampred.config.loader import load_config
from streampred.config.schema import ALL_OPTIONS, RunConfig
from streampred.metrics.registry import NEIGHBOURHOOD_METRICS, MetricSet
from streampred.models.community.features import CommunityFeatureExtractor
from streampred.models.linear.model import TOTALS
from streampred.models.registry import MODELS
from streampred.times.numbers import UNITS
from streampred_connectors.simulation.school import School


class ConstantMetric(streampred.Metric):
    def compute(self, table):
        return np.ones(len(table.pairs))


def load_value(name, value):
    config = load_config({name: value}, ALL_OPTIONS)
    return getattr(getattr(config, ALL_OPTIONS[name].section), name)


def is_accepted(function, *arguments):
    try:
        function(*arguments)
    except InputError:
        return False
    return True


@pytest.mark.parametrize("section", schema.SECTION_OPTIONS)
def test_every_option_rejects_wrong_types_by_name(section):
    options = schema.SECTION_OPTIONS[section]
    for name, option in options.items():
        values = [object(), [object()], 1j, np.ones((2, 2))]
        for value in values + [None] * (option.required or option.default is not None):
            with pytest.raises(InputError, match=name):
                load_config({name: value}, options)


@pytest.mark.parametrize("section", schema.SECTION_OPTIONS)
def test_every_default_is_valid(section):
    options = schema.SECTION_OPTIONS[section]
    defaults = {name: option.default for name, option in options.items() if not option.required}
    assert load_config(defaults, options) == RunConfig()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("folow", True, "unknown option 'folow'; did you mean 'follow'?"),
        ("top", 3, "option 'top' is not accepted here"),
        ("seed", None, "seed must be an integer, not None"),
        ("seed", 1.5, "seed must be an integer, not 1.5"),
        ("seed", True, "seed must be an integer, not True"),
        ("directed", "no", "directed must be True or False, not 'no'"),
        ("timezone", 3, "timezone must be a time zone's name or a tzinfo, not 3"),
        ("timezone", "europe/pariss", "did you mean 'Europe/Paris'?"),
        ("detector", "nonsense", "unknown detector 'nonsense': choose from louvain, demon"),
        ("model", "lineer", "did you mean 'linear'?"),
        ("model", streampred.Linear, "give an instance of the model, as in Linear()"),
        ("metrics", ["cn", "pea"], "did you mean 'pae'?"),
        ("features", "paper,count", "did you mean 'counts'?"),
        ("start", "lates", "did you mean 'latest'?"),
        ("score_from", "noon", "score_from: time 'noon'"),
        ("exclude", ["1..2", "3"], "exclude '3' is not a period"),
        ("expire", 0, "expire must be from 1 to 1,000,000, not 0"),
        ("max_candidates", -1, "max_candidates must be at least 0, not -1"),
        ("speed", 0, "speed must be a number above 0, or max, not 0"),
    ],
)
def test_error_names_the_option_and_the_nearest_valid_value(name, value, message):
    with pytest.raises(InputError) as error:
        load_config({name: value}, schema.ENGINE_OPTIONS | schema.ENGINE_RUN_OPTIONS)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("window", "1h"),
        ("window", timedelta(hours=1)),
        ("window", np.int64(60)),
        ("origin", datetime(2024, 1, 1, tzinfo=UTC)),
        ("origin", date(2024, 1, 1)),
        ("origin", np.datetime64("2024-01-01")),
        ("timezone", UTC),
        ("model", streampred.Ewma()),
        ("detector", streampred.Louvain()),
        ("detector", "Louvain"),
        ("metrics", ["CN", ConstantMetric()]),
        ("metrics", "cn, pae10l"),
        ("groups", Path("groups.csv")),
        ("groups", {"ann": "red"}),
        ("exclude", [(0, 5), "7..9"]),
        ("columns", ("t", "u", "v")),
        ("speed", "max"),
    ],
)
def test_valid_value_is_stored_as_given(name, value):
    assert load_value(name, value) is value


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("seed", np.int64(3), 3),
        ("max_candidates", 1e6, 1_000_000),
        ("directed", np.True_, True),
        ("state", Path("state"), "state"),
        ("metrics", iter(["cn"]), ("cn",)),
    ],
)
def test_equivalent_value_is_converted_to_the_field_type(name, value, expected):
    actual = load_value(name, value)
    assert (actual, type(actual)) == (expected, type(expected))


def test_base_supplies_the_values_that_are_not_given():
    base = load_config({"window": "1h", "seed": 3, "top": 5}, ALL_OPTIONS)
    config = load_config({"seed": 4}, ["seed"], base)
    assert (config.stream.window, config.stream.seed, config.output.top) == ("1h", 4, 5)
    assert base.stream.seed == 3


def test_options_that_conflict_with_the_base_are_rejected():
    base = load_config({"columns": "t,u,v"}, ALL_OPTIONS)
    with pytest.raises(InputError, match="either --columns or --time"):
        load_config({"time": "sent"}, ALL_OPTIONS, base)


def test_shared_name_sets_the_section_of_its_option_set():
    experiment = load_config({"start": 5}, schema.EXPERIMENT_OPTIONS)
    assert (experiment.experiment.start, experiment.source.start) == (5, None)
    assert load_config({"start": 5}, schema.ENGINE_RUN_OPTIONS).source.start == 5


def test_config_survives_pickling():
    config = load_config({"timezones": {"lyon": UTC}, "exclude": iter(["1..2"])}, ALL_OPTIONS)
    assert pickle.loads(pickle.dumps(config)) == config


def test_choices_and_defaults_match_the_registries():
    assert common.MODEL_CHOICE.names == tuple(MODELS)
    assert common.DETECTOR_CHOICE.names == tuple(DETECTORS)
    assert common.TOTAL_CHOICE.names == tuple(TOTALS)
    assert common.METRIC_CHOICE.names == (*NEIGHBOURHOOD_METRICS, "pae")
    assert ALL_OPTIONS["time_unit"].value_type.names == tuple(UNITS)
    assert School(**asdict(schema.SimulateConfig())) == School()


@pytest.mark.parametrize(
    ("name", "parse_value", "other_values"),
    [
        ("forecaster", make_forecaster, ["Ma6", "ma32", "ma33", "ma0", "ma01"]),
        ("metrics", MetricSet, ["pae10l", "PAE5s", "pae0s", "pae5", "cn, ji"]),
        ("features", lambda text: CommunityFeatureExtractor(text, False), ["paper, Counts", ""]),
    ],
)
def test_schema_accepts_the_same_names_as_the_parser(name, parse_value, other_values):
    value_type = ALL_OPTIONS[name].value_type
    for value in [*getattr(value_type, "item_type", value_type).names, *other_values]:
        assert is_accepted(load_value, name, value) == is_accepted(parse_value, value), value
