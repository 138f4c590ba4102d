"""The commands that score models: backtest, experiment, communities and demo."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from itertools import cycle
from typing import Any

lazy import polars as pl

from streampred.cli.command import Invocation
from streampred.cli.display import (
    SCORE_COLUMNS,
    TERMINAL_ROW_COUNT,
    is_terminal,
    print_forecast,
    print_json,
    print_rows,
)
from streampred.cli.resources import call_with_options, create_report_file, create_server, open_sink
from streampred.config import (
    EXPERIMENT_OPTIONS,
    MODEL_CHOICE,
    STUDY_COMMUNITIES_OPTIONS,
    SWEEP_OPTIONS,
    OutputConfig,
)
from streampred.errors import log
from streampred.runner.shutdown import Interrupted, ShutdownHandler
from streampred.times import SECOND_US, format_duration
lazy from streampred.api.demo import run_live_demo
lazy from streampred.api.prediction import predict
lazy from streampred.data import Links
lazy from streampred.evaluation.backtest.backtest import backtest_models
lazy from streampred.evaluation.backtest.document import create_backtest_document
lazy from streampred.evaluation.backtest.report import Report
lazy from streampred.evaluation.backtest.result import get_report_labels
lazy from streampred.evaluation.backtest.sweep import sweep
lazy from streampred.evaluation.community_study.result import STUDY_COLUMNS, Study
lazy from streampred.evaluation.community_study.study import study_communities
lazy from streampred.evaluation.holdout.experiment import experiment
lazy from streampred.evaluation.holdout.result import Experiment
lazy from streampred_connectors.files.opening import expand_paths
lazy from streampred_connectors.simulation.school import School

_BASELINE_MODELS = ("linear", "persistence")
_HORIZON_BASELINE_MODELS = ("seasonal_mean", "persistence")
_CSV_COLUMNS = (
    *("model", "lead", "windows", *SCORE_COLUMNS),
    *("average_precision", "calibration_error", "rmse", "mae"),
)
_TERMINAL_HEADERS = frozendict(
    model="model",
    lead="lead",
    f_score="F",
    precision="precision",
    recall="recall",
    average_precision="average precision",
    calibration_error="calibration error",
    rmse="RMSE",
    mae="MAE",
)

_DEMO_WINDOW = "1h"
_DEMO_FORECAST_TIME = "2024-01-12T12:00:00"  # the start of lunch on the second Friday


def run_backtest(invocation: Invocation) -> None:
    files, options, config = invocation
    windows, per_window = config.backtest.windows, config.backtest.per_window
    sources = expand_paths(files) if config.backtest.each else [files]
    if options.keys() & {"workers", "scheduler"} and not config.backtest.each and len(files) > 1:
        log.info("reading the files as one stream; --each would backtest them separately")
    report_file = create_report_file(invocation)

    # A single backtest is compared with the baselines in an HTML report, and in a terminal table
    # unless that has a row for each lead.
    is_single = len(sources) * len(windows) == 1 and not config.input_format.keyed
    requested = list(dict.fromkeys(config.backtest.models))
    has_horizon = config.stream.horizon is not None
    baselines = _HORIZON_BASELINE_MODELS if has_horizon else _BASELINE_MODELS
    with_baselines = list(dict.fromkeys([*requested, *(baselines if is_single else ())]))
    prints_table = is_terminal() and not config.output.json and per_window is None
    printed_models = with_baselines if prints_table and not has_horizon else requested
    models = with_baselines if report_file else printed_models

    with open_sink(invocation, per_window) if per_window else nullcontext() as sink:
        reports = call_with_options(
            partial(sweep, sources),
            invocation,
            SWEEP_OPTIONS,
            "Backtesting",
            per_window,
            models=models,
            details=report_file is not None,
        )
        if report_file:
            document = create_backtest_document(reports, len(models))
            report_file.write_document(document, sys.argv[1:])
        # By position, since the name of a user's model is not how it was requested.
        reports = [
            report for report, model in zip(reports, cycle(models)) if model in printed_models
        ]
        for report, labels in zip(reports, get_report_labels(reports), strict=True):
            if sink and report.history:
                label_columns = (pl.lit(value).alias(name) for name, value in labels.items())
                sink.write_frame(report.per_window().select(*label_columns, pl.all()))
    if per_window != "-":
        title = f"Backtest with a window of {' and of '.join(map(str, windows))}"
        _print_reports(reports, title, as_json=config.output.json)


def _print_reports(reports: Sequence[Report], title: str, *, as_json: bool) -> None:
    first = reports[0]
    reports = [*report.by_lead.values() for report in reports]
    if as_json:
        print_json(report.to_dict() for report in reports)
        return
    headers = _TERMINAL_HEADERS if is_terminal() else {name: name for name in _CSV_COLUMNS}
    all_labels = get_report_labels(reports)
    rows = [
        labels | {header: getattr(report, name) for name, header in headers.items()}
        for report, labels in zip(reports, all_labels, strict=True)
    ]
    for row in rows:
        if not first.horizon_scores:
            del row["lead"]
        elif is_terminal():
            row["lead"] = format_duration(round(row["lead"] * SECOND_US))
    caption = f"{first.links:,} links, {first.windows:,} windows scored"
    caption += " at the first lead" if first.horizon_scores else ""
    caption += f", from {first.scored_period}" if first.history else ""
    print_rows(rows, title, None if all_labels[0] else caption)


def run_experiment(invocation: Invocation) -> None:
    report_file = create_report_file(invocation)
    result = call_with_options(
        partial(experiment, invocation.arguments), invocation, EXPERIMENT_OPTIONS
    )
    if report_file:
        report_file.write_document(result.to_document(), sys.argv[1:])
    if invocation.config.output.json:
        print_json([result.to_dict()])
        return
    tables = _build_experiment_tables(result)
    for index, (title, rows) in enumerate(tables.items()):
        if index and not is_terminal():
            print(flush=True)
        print_rows(rows, title, None if index else result.describe_skill())


def _build_experiment_tables(outcome: Experiment) -> dict[str, list[dict[str, Any]]]:
    result = outcome.to_dict()
    tables = {f"The {result['model']} model on {outcome.period}": _build_score_rows(result)}
    if result["runs"] > 1:
        title = f"Standard deviation over {result['runs']} runs"
        tables[title] = _build_score_rows(result["deviation"])
    if (weights := result["weights"]) and is_terminal():
        columns = weights if result["model"] == "classes" else {"weight": weights}
        tables["Weights"] = [
            {"metric": metric, **{name: column[metric] for name, column in columns.items()}}
            for metric in next(iter(columns.values()))
        ]
    if "mix" in result:
        title = "F on the validation period, by the weight of {} against {}"
        tables[title.format(*outcome.mix_metrics)] = result["mix"]
    if "correlations" in result:
        tables["Correlations in the training period"] = [
            {"metric": metric, **row} for metric, row in result["correlations"].items()
        ]
    return tables


def _build_score_rows(scores: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a row for all pairs, for new and recurrent pairs, and for each class."""
    subsets = {"all": scores, "new": scores["new"], "recurrent": scores["recurrent"]}
    return [
        {"pairs": name, **{column: subset[column] for column in SCORE_COLUMNS}}
        | {"f_score_known": subset.get("f_score_known")}
        for name, subset in (subsets | scores["classes"]).items()
    ]


def run_community_study(invocation: Invocation) -> None:
    files, _, config = invocation
    to = config.communities.to
    report_file = create_report_file(invocation)
    with open_sink(invocation, to) if to else nullcontext() as sink:
        study = call_with_options(
            partial(study_communities, files),
            invocation,
            STUDY_COMMUNITIES_OPTIONS,
            "Studying",
            to,
            baselines=config.communities.baselines and to != "-",  # with "-", no scores are printed
        )
        if report_file:
            report_file.write_document(study.to_document(), sys.argv[1:])
        if sink:
            sink.write_frame(study.pairs.sort("probability", descending=True, maintain_order=True))
    if to != "-":
        _print_study(study, as_json=config.output.json)


def _print_study(result: Study, *, as_json: bool) -> None:
    study = result.to_dict()
    if as_json:
        print_json([study])
        return
    headers = STUDY_COLUMNS if is_terminal() else {name: name for name in STUDY_COLUMNS}
    rows = [
        {"method": method} | {header: scores[name] for name, header in headers.items()}
        for method, scores in {study["detector"]: study, **study["baselines"]}.items()
    ]
    title = "Between communities" if study["between"] else "Within communities"
    caption = (
        f"Tested on the last of {study['snapshots']:,} snapshots, {result.test_period}."
        " Coverage is the fraction of its linked pairs that were candidates."
    )
    print_rows(rows, f"{title}, balanced" if study["balanced"] else title, caption)
    rows = [{"feature": name, "importance": loss} for name, loss in study["importance"].items()]
    if rows and is_terminal():
        print_rows(rows[:TERMINAL_ROW_COUNT], "The AUC lost when a feature is shuffled")
    elif rows:
        print(flush=True)
        print_rows(rows, "")


def run_demo(invocation: Invocation) -> None:
    output = invocation.config.output
    if output.serve is None:
        _print_demo_backtest(output)
        return
    with suppress(Interrupted), ShutdownHandler(), create_server(output) as server:
        assert server is not None
        serve = server.serve_until_interrupted
        run_live_demo(server, _DEMO_WINDOW, on_end=lambda processor: serve(processor.recommend))


def _print_demo_backtest(output: OutputConfig) -> None:
    school = School()
    links = Links.concatenate_columns(list(school))
    trace = pl.DataFrame({"t": links.t_us.astype("datetime64[us]"), "u": links.u, "v": links.v})
    # The community model requires an optional dependency.
    models = [name for name in MODEL_CHOICE.names if name != "community"]
    title = f"A simulated school of {school.nodes} pupils over {school.days} days, hour by hour"
    _print_reports(backtest_models(trace, _DEMO_WINDOW, models), title, as_json=output.json)
    if is_terminal() and not output.json:
        print_forecast(predict(trace, _DEMO_WINDOW, at=_DEMO_FORECAST_TIME), output)
        print("Try it on your own links: streampred backtest FILE --window 1h")
