"""Calls any command, function or class with keyword options, and returns a comparable result."""

import csv
import io
import json
from collections.abc import Callable
from contextlib import chdir, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import streampred
from streampred import InputError
from streampred.api.prediction import predict_keys
from streampred.cli import evaluations
from streampred.config import schema
from streampred.config.option import OptionSet
from streampred.data import list_forecasts
from streampred_connectors.simulation.school import School
from support.processes import pipe_to_stdin, run_in_process
from support.streams import to_plain

INPUT_PATH = "links.csv"


class Intercepted(BaseException):
    """Raised by a mock in place of a call that needs a broker, a cluster, a server or a wait."""


@dataclass
class Result:
    value: object = None  # what the entry point returned or printed
    error: str | None = None  # the message of an `InputError`
    windows: list = field(default_factory=list)  # the sorted (start, end) of its forecasts
    intercepted: tuple | None = None
    reports: list = field(default_factory=list, compare=False)  # of a backtest
    files: dict = field(default_factory=dict, compare=False)  # the bytes that it wrote, by path


class EntryPoint(NamedTuple):
    name: str
    options: OptionSet
    call: Callable[[list[str], dict], Result]  # takes the sources and the options
    defaults: dict  # the required options, and those that make a call cheap


def call_entry_point(entry_point, options, files, sources, directory, intercept=None):
    """Write `files` to the new `directory`, and call `entry_point` there.

    `intercept` is the (owner, attribute name) of a callable. A call to it ends the run, and its
    arguments become the result's `intercepted`.
    """

    def raise_intercepted(*arguments, **keywords):
        raise Intercepted(*arguments, *keywords.values())

    patch = mock.patch.object(*intercept, raise_intercepted) if intercept else nullcontext()
    directory.mkdir()
    for name, content in files.items():
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with chdir(directory), patch:
        try:
            result = entry_point.call(sources, options)
        except InputError as error:
            result = Result(error=str(error))
        except Intercepted as interception:
            result = Result(intercepted=interception.args)
    paths = [path for path in directory.rglob("*") if path.is_file() and path.name not in files]
    result.files = {str(path.relative_to(directory)): path.read_bytes() for path in paths}
    return result


def _to_result(results, *other_values):
    forecasts = [*list_forecasts(result) for result in results]
    forecasts.sort(key=lambda forecast: (forecast.key or "", forecast.start))
    rows = [(forecast.key, to_plain(forecast)) for forecast in forecasts]
    windows = sorted({(forecast.start, forecast.end) for forecast in forecasts})
    return Result((rows, *other_values), windows=windows)


def _run_engine(engine_type, sources, options):
    run_options = {name: options[name] for name in options if name in schema.ENGINE_RUN_OPTIONS}
    engine = engine_type(**{name: options[name] for name in options.keys() - run_options.keys()})
    with pipe_to_stdin(_read_stdin_text(sources)):
        forecasts = list(engine.run(sources[0], **run_options))
    engines = [engine] if engine_type is streampred.Engine else [engine[key] for key in engine.keys]
    return _to_result(forecasts, [(each.scores.overall, each.late_links) for each in engines])


def _read_stdin_text(sources):
    return Path(INPUT_PATH).read_text() if sources == ["-"] else ""


def to_arguments(options, accepted):
    """Return the command-line arguments that correspond to the keywords `options`."""
    arguments = []
    for name, value in options.items():
        option = accepted[name]
        if isinstance(value, bool):
            flags = option.flag.split("/")
            arguments += [flags[0 if value else -1]] if value != option.default else []
            continue
        if isinstance(value, dict):
            value = [f"{key}={item}" for key, item in value.items()]
        items = value if isinstance(value, list) else [value]
        arguments += [f"{option.flag}={item}" for item in items]
    return arguments


def _run_command(name, sources, options):
    arguments = [name, *sources, *to_arguments(options, schema.COMMAND_OPTIONS[name])]
    process = run_in_process(arguments, ".", _read_stdin_text(sources))
    if process.returncode:
        assert process.returncode == 2, process.stderr
        return Result(error=process.stderr)
    # Only the last log line is a result; the others include warnings that appear once a process.
    summary = process.stderr.splitlines()[-1:] if name in ("run", "forget") else []
    stdout = process.stdout
    rows = csv.DictReader(io.StringIO(stdout)) if stdout.startswith("start,end,") else []
    windows = {(int(row["start"]), int(row["end"])) for row in rows if row["start"].isdigit()}
    return Result((stdout, *summary), windows=sorted(windows))


def _run_without_sources(name, _, options):
    with mock.patch.object(evaluations, "School", partial(School, nodes=10, days=1)):
        return _run_command(name, [], options)


def _run_forget(sources, options):
    """Erase node n0, which `state` holds for the key east only, and `empty_state` does not."""
    Path("other.csv").write_text("t,u,v\n1,a,b\n")
    Path("keyed.csv").write_text("site,t,u,v\neast,1,n0,b\nwest,1,a,b\n")
    run_options = {"window": 10, "model": "persistence", "to": "out.csv"}
    if options["state"] == "own_state":
        run_options["model"] = "support.own_models:OwnErasure"
    if options["state"] == "state":
        _run_command("run", ["keyed.csv"], run_options | {"state": "state", "key": "site"})
    else:
        _run_command("run", ["other.csv"], run_options | {"state": options["state"]})
    return _run_command("forget", ["n0"], options)


def _define_function(function, options, to_result, defaults):
    def call_function(sources, keywords):
        return to_result(
            function(sources if function is streampred.sweep else sources[0], **keywords)
        )

    return EntryPoint(function.__name__, options, call_function, defaults)


def _define_command(name, defaults, call=None):
    call = call or partial(_run_command, name)
    return EntryPoint(f"{name} command", schema.COMMAND_OPTIONS[name], call, defaults)


def _to_summary_result(summary):
    """Return the entries that describe the links, without those that describe the file."""
    return Result(summary | {"readings": None, "duplicates": None, "filtered": None})


def _run_inspect(sources, options):
    result = _run_command("inspect", sources, options)
    is_json = result.value and options["json"]
    return _to_summary_result(json.loads(result.value[0])) if is_json else result


def _to_report_result(reports):
    """Return the scores without the settings that a report repeats."""
    scores = [
        lead_report.to_dict() | dict.fromkeys(("model", "window", "lead", "filtered"))
        for report in reports
        for lead_report in report.by_lead.values()
    ]
    return Result(scores, reports=reports)


def _to_study_result(study):
    return Result((study.pairs.sort("u", "v").rows(), list(study.baselines)))


_FORECAST = {"window": "1d", "model": "persistence"}
_PREDICT = _FORECAST | {"at": "next"}
_SWEEP = {"windows": ["1d"], "models": ["persistence"]}
_EXPERIMENT = _FORECAST | {"start": "2024-01-02"}
_PERIOD = {"start": "2024-01-02", "end": "2024-01-04"}
_STUDY = {"window": "1d", "groups": "groups.csv", "features": "structural", "baselines": False}
_KEY = {"key": "site"}

ENTRY_POINTS = [
    EntryPoint(
        "Engine",
        schema.ENGINE_OPTIONS | schema.ENGINE_RUN_OPTIONS,
        partial(_run_engine, streampred.Engine),
        _FORECAST,
    ),
    EntryPoint(
        "KeyedEngine",
        schema.KEYED_ENGINE_OPTIONS | schema.ENGINE_RUN_OPTIONS,
        partial(_run_engine, streampred.KeyedEngine),
        _FORECAST | _KEY,
    ),
    _define_function(
        streampred.predict,
        schema.PREDICT_OPTIONS,
        lambda forecast: _to_result([forecast]),
        _PREDICT,
    ),
    _define_function(predict_keys, schema.PREDICT_KEYS_OPTIONS, _to_result, _PREDICT | _KEY),
    _define_function(
        streampred.backtest,
        schema.BACKTEST_OPTIONS,
        lambda report: _to_report_result([report]),
        _FORECAST,
    ),
    _define_function(
        streampred.compare_models,
        schema.COMPARE_OPTIONS,
        lambda entries: Result([entry.to_dict() | {"model": None} for entry in entries]),
        _FORECAST,
    ),
    _define_function(streampred.sweep, schema.SWEEP_OPTIONS, _to_report_result, _SWEEP),
    _define_function(
        streampred.inspect,
        schema.INSPECT_OPTIONS,
        lambda summary: _to_summary_result(summary.to_dict()),
        {},
    ),
    _define_function(
        streampred.measure,
        schema.MEASURE_OPTIONS,
        lambda frame: Result(sorted(frame.rows())),
        _PERIOD,
    ),
    _define_function(
        streampred.score_anomalies,
        schema.SCORE_ANOMALIES_OPTIONS,
        lambda frame: Result(frame.rows()),
        {"window": "1d"},
    ),
    _define_function(
        streampred.export_features,
        schema.EXPORT_FEATURES_OPTIONS,
        lambda frame: Result(frame.write_csv()),
        {"window": "1d"},
    ),
    _define_function(
        streampred.experiment,
        schema.EXPERIMENT_OPTIONS,
        lambda result: Result(result.to_dict() | {"model": None, "runs": None}),
        _EXPERIMENT,
    ),
    _define_function(
        streampred.study_communities, schema.STUDY_COMMUNITIES_OPTIONS, _to_study_result, _STUDY
    ),
    _define_command("demo", {}, partial(_run_without_sources, "demo")),
    _define_command("inspect", {"json": True}, _run_inspect),
    _define_command("predict", _PREDICT),
    _define_command("run", _FORECAST),
    _define_command("recommend", {"top": 3}),
    _define_command("rank", {"queries": "queries.csv"}),
    _define_command("anomalies", {"window": "1d"}),
    _define_command("backtest", _SWEEP),
    _define_command("compare", {"window": "1d", "models": ["persistence"]}),
    _define_command("experiment", _EXPERIMENT),
    _define_command("communities", _STUDY),
    _define_command("features", {"window": "1d"}),
    _define_command("metrics", _PERIOD),
    _define_command("replay", {"speed": "max"}),
    _define_command(
        "simulate",
        {"nodes": 12, "days": 2, "group_size": 4},
        partial(_run_without_sources, "simulate"),
    ),
    _define_command("forget", {"state": "state"}, _run_forget),
    _define_command("compile", {}, partial(_run_without_sources, "compile")),
]
