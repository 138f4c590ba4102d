"""The `predict` command, which writes forecasts, their aggregates or their samples."""

from contextlib import nullcontext
from functools import partial
from typing import Any

lazy import polars as pl

from streampred.cli.command import Invocation
from streampred.cli.display import (
    TERMINAL_ROW_COUNT,
    create_forecast_printer,
    is_terminal,
    print_rows,
)
from streampred.cli.resources import call_with_options, get_input_paths
from streampred.config import COMMAND_OPTIONS, PREDICT_KEYS_OPTIONS, RunConfig
from streampred.errors import InputError
from streampred.times import format_display_period
lazy from streampred.api.factory import create_sink_targets
lazy from streampred.api.prediction import predict, predict_keys
lazy from streampred.api.run import write_forecasts
lazy from streampred.cli.pair_limit import PairLimit
lazy from streampred.data import Forecast, Horizon, list_forecasts

# For each option that selects the rows of the output, the options that would contradict it.
_CONFLICTS = frozendict(
    samples=("aggregate", "all_pairs", "top", "min_links"),
    aggregate=("all_pairs", "min_links"),
    all_pairs=("top", "min_links"),
)


def run_predict(invocation: Invocation) -> None:
    check_row_options(invocation)
    config, inputs = invocation.config, get_input_paths(invocation)
    compute_results = partial(_compute_results, invocation)
    if not (config.predict.aggregate or config.predict.samples):
        write_forecasts(compute_results, config, inputs, create_forecast_printer(config.output))
        return
    target = create_sink_targets(config, inputs)["forecasts"]
    to_terminal = is_terminal() and target.to == "-" and not config.output.json
    with nullcontext() if to_terminal else target.open_sink() as sink:
        for result in compute_results():
            if sink:
                sink.write_frame(_build_frame(result, config))
            elif config.predict.samples:
                _print_samples(result, config)
            else:
                _print_aggregates(result, config)


def check_row_options(invocation: Invocation) -> None:
    """Raise an `InputError` if the options that select the output's rows cannot all be obeyed."""
    _, options, config = invocation
    # `--min-links 0` omits no row, so it contradicts nothing.
    names = options.keys() - (() if options.get("min_links") else {"min_links"})
    flags = {name: option.flag for name, option in COMMAND_OPTIONS["predict"].items()}
    for name, other_names in _CONFLICTS.items():
        for other_name in other_names:
            if {name, other_name} <= names:
                raise InputError(f"{flags[name]} cannot be combined with {flags[other_name]}")
    if "level" in names and "aggregate" not in names:
        raise InputError("--level applies to the intervals of --aggregate: give that too")
    by_group = config.predict.aggregate == "group"
    if config.model.model != "adaptive" and (by_group or names & {"level", "samples"}):
        flag = "--aggregate group" if by_group else "--level" if "level" in names else "--samples"
        raise InputError(
            f"{flag} needs --model adaptive: the {config.model.model} model gives no distribution"
            " of link counts"
        )
    if by_group and config.model.groups is None:
        raise InputError(
            "--aggregate group needs --groups: a file with a node and its group on each line"
        )


def _compute_results(invocation: Invocation) -> list[Forecast | Horizon]:
    """Return one result for each stream key."""
    files, _, config = invocation

    def predict_files(**keywords: Any) -> list[Forecast | Horizon]:
        if config.input_format.keyed:
            return predict_keys(files, **keywords)
        return [predict(files, **keywords)]

    on_links = PairLimit(config).check_links if config.output.all_pairs else None
    return call_with_options(predict_files, invocation, PREDICT_KEYS_OPTIONS, on_links=on_links)


def _build_frame(result: Forecast | Horizon, config: RunConfig) -> pl.DataFrame:
    frame: pl.DataFrame
    if config.predict.samples:
        frame = result.sample_links(config.predict.samples, config.stream.seed % 2**64)
    else:
        assert config.predict.aggregate
        frame = result.aggregate_links(config.predict.aggregate, config.predict.level)
        if config.output.top is not None:
            ranks = pl.col("expected").rank("ordinal", descending=True).over("start")
            frame = frame.filter(ranks <= config.output.top)
    if config.runtime.timezones and config.output.to.lower().endswith(".parquet"):
        # The parts of a Parquet table need one schema, so keys cannot have their own time zones.
        return frame.with_columns(pl.selectors.datetime(time_zone="*").dt.convert_time_zone("UTC"))
    return frame


def _print_aggregates(result: Forecast | Horizon, config: RunConfig) -> None:
    assert config.predict.aggregate
    top = TERMINAL_ROW_COUNT if config.output.top is None else config.output.top
    for forecast in list_forecasts(result):
        frame = forecast.aggregate_links(config.predict.aggregate, config.predict.level)
        ids = [name for name in ("u", "v") if frame[name].null_count() < len(frame)]
        rows = frame.sort("expected", descending=True, maintain_order=True).head(top)
        rows = rows.select(pl.col(ids).cast(pl.String), "expected", "lower", "upper")
        caption = f"{len(rows):,} of {len(frame):,} rows; {config.predict.level:.0%} intervals"
        print_rows(rows.to_dicts(), forecast.title, caption)


def _print_samples(result: Forecast | Horizon, config: RunConfig) -> None:
    frame, forecasts = _build_frame(result, config), list_forecasts(result)
    rows = frame.head(TERMINAL_ROW_COUNT).select(pl.all().cast(pl.String))
    period = format_display_period(forecasts[0].style, forecasts[0].start_us, forecasts[-1].end_us)
    caption = (
        f"{len(rows):,} of {len(frame):,} links in {config.predict.samples:,} samples;"
        " --to FILE writes all"
    )
    print_rows(rows.to_dicts(), f"Samples for {period}", caption)
