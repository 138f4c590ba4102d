"""Times each model, sink and format on inputs not used for tuning. Run it on an idle machine."""

import argparse
import gzip
import tempfile
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
import polars as pl

import reporting
import shared_data
import streampred
from benchmark import (
    COMMAND,
    HOUR,
    capture_stdout,
    measure_best_seconds,
    read_all_links,
    time_baseline,
)
from streampred.models.registry import MODELS
from streampred.native.process import tune_process
from streampred.runner.output_tables import OutputFormatter
from streampred_connectors.sink_registry import SinkTarget


def generate_links(
    link_count: int, node_count: int, hours: int, group_size: int = 20, hub_fraction: float = 0
) -> pl.DataFrame:
    """Return random links, 95% of them within a group and skewed towards a few partners.

    Node 0 is the target of `hub_fraction` of the links.
    """
    rng = np.random.default_rng(link_count)
    u = rng.integers(node_count, size=link_count)
    offsets = 1 + (rng.random(link_count) ** 3 * (group_size - 1)).astype(int)
    partners = u // group_size * group_size + (u + offsets) % group_size
    v = np.where(rng.random(link_count) < 0.05, rng.integers(node_count, size=link_count), partners)
    v[rng.random(link_count) < hub_fraction] = 0
    t = np.sort(rng.integers(hours * HOUR, size=link_count))
    return pl.DataFrame({"t": t, "u": u, "v": v}).filter(pl.col("u") != pl.col("v"))


def generate_links_with_gaps() -> pl.DataFrame:
    t = pl.col("t")
    return generate_links(200_000, 300, 200).with_columns(t + t // (5 * HOUR) * 2000 * HOUR)


GENERATORS = {
    "typical": partial(generate_links, 1_000_000, 5000, 100),
    "text ids": partial(generate_links, 1_000_000, 5000, 100),
    "ten times the size": partial(generate_links, 10_000_000, 50_000, 100),
    "a hub": partial(generate_links, 100_000, 5000, 20, hub_fraction=0.25),
    "nearly complete": partial(generate_links, 5_000_000, 500, 10, group_size=500),
    "tiny windows": partial(generate_links, 30_000, 20, 5000),
    "a short step": partial(generate_links, 200_000, 1000, 50),
    "long gaps": generate_links_with_gaps,
}


def convert_to_text_ids(links: pl.DataFrame) -> pl.DataFrame:
    return links.with_columns(pl.format("badge-{}", column).alias(column) for column in "uv")


def measure_models(directory: Path, _targets: reporting.Targets) -> None:
    reporting.print_heading(
        "Backtests, as multiples of the baseline's speed", "Input", "Baseline, s", *MODELS
    )
    path = directory / "links.tsv"
    write = partial(pl.DataFrame.write_csv, file=path, separator="\t", include_header=False)
    for shape, generate in GENERATORS.items():
        write(links := generate())
        # The baseline has no step option, and reads only integer ids.
        steps_per_window = 12 if shape == "a short step" else 1
        baseline_seconds, settings = (
            steps_per_window * time_baseline(path, HOUR),
            {"step": HOUR // steps_per_window},
        )
        if shape == "text ids":
            write(convert_to_text_ids(links))
        run = partial(streampred.backtest, path, HOUR, columns="t,u,v", **settings)
        ratios = [
            baseline_seconds / measure_best_seconds(partial(run, model=model), 1.5)
            for model in MODELS
        ]
        reporting.print_row([shape, *(f"{value:.2f}" for value in (baseline_seconds, *ratios))])


def format_batches(forecasts: list[streampred.Forecast]):
    for group in batched(forecasts, 10, strict=False):
        yield from (batch for _, batch in OutputFormatter().format_forecasts(list(group)).tables)


def write_forecasts(forecasts: list[streampred.Forecast], path: Path) -> None:
    with SinkTarget(str(path)).open_sink() as sink:
        for batch in format_batches(forecasts):
            sink.write_batch(batch)


def measure_sinks(directory: Path, targets: reporting.Targets) -> None:
    reporting.print_heading(
        "Writing adaptive's forecasts, in million rows a second",
        *("Ids and sink", "polars, from a finished table", "streampred", "Ratio"),
    )
    writers = {"csv": "write_csv", "jsonl": "write_ndjson", "parquet": "write_parquet"}
    links = GENERATORS["typical"]()
    for ids, frame in (("integers", links), ("text", convert_to_text_ids(links))):
        forecasts = list(streampred.Engine(HOUR).run(frame))
        table = pl.concat(batch.rows for batch in format_batches(forecasts))
        for suffix, writer in writers.items():
            polars_seconds = measure_best_seconds(
                partial(getattr(table, writer), directory / f"polars.{suffix}"), 1
            )
            streampred_seconds = measure_best_seconds(
                partial(write_forecasts, forecasts, directory / f"streampred.{suffix}"), 2
            )
            rates = [
                f"{len(table) / seconds / 1e6:.1f}"
                for seconds in (polars_seconds, streampred_seconds)
            ]
            reporting.print_row(
                [f"{ids}, {suffix}", *rates, f"{polars_seconds / streampred_seconds:.2f}"]
            )
            if suffix == "parquet":
                label = f"Writing Parquet with ids as {ids}, over polars"
                targets.add_lower_bound(label, polars_seconds / streampred_seconds, 0.5)


def measure_formats(directory: Path, targets: reporting.Targets) -> None:
    reporting.print_heading(
        "Reading, in million rows a second", "Format", "polars", "streampred", "Ratio"
    )
    links = convert_to_text_ids(generate_links(4_000_000, 5000, 100))
    cases = {
        "csv": (links.write_csv, pl.read_csv),
        "csv.gz": (
            lambda path: path.write_bytes(gzip.compress(links.write_csv().encode(), 1)),
            pl.read_csv,
        ),
        "jsonl": (links.write_ndjson, pl.read_ndjson),
        "parquet": (links.write_parquet, pl.read_parquet),
        "xlsx": (links.head(100_000).write_excel, pl.read_excel),
    }
    for suffix, (write, read) in cases.items():
        write(path := directory / f"links.{suffix}")
        polars_seconds, streampred_seconds = (
            measure_best_seconds(partial(reader, path), 1.5) for reader in (read, read_all_links)
        )
        rates = [
            f"{len(read(path)) / seconds / 1e6:.2f}"
            for seconds in (polars_seconds, streampred_seconds)
        ]
        reporting.print_row([suffix, *rates, f"{polars_seconds / streampred_seconds:.2f}"])
        if suffix == "parquet":
            label = "Reading Parquet with text ids, over polars"
            targets.add_lower_bound(label, polars_seconds / streampred_seconds, 0.5)


def measure_commands(directory: Path, _targets: reporting.Targets) -> None:
    inputs = {
        "1,000 links": generate_links(1000, 40, 10),
        "1 million, 5,000 nodes": GENERATORS["typical"](),
        "1 million, 500,000 nodes": generate_links(1_000_000, 500_000, 100),
    }
    reporting.print_heading("Whole commands on text ids, in seconds", "Command", *inputs)
    paths = [directory / f"{index}.csv" for index in range(len(inputs))]
    for path, links in zip(paths, inputs.values(), strict=True):
        convert_to_text_ids(links).write_csv(path)
    output_stem = directory / "out"
    for template in (
        "inspect",
        "predict --window 1h",
        "backtest --window 1h",
        "backtest --window 1h --report {}.html",
        "run --window 1h --to {}.csv",
        "run --window 1h --to {}.csv --model linear",
        "experiment --window 1h --start 0",
        "metrics --start 0 --end 3600",
        "communities --snapshots 5",
        "replay --speed max --to {}.jsonl",
    ):
        commands = ([*COMMAND, *template.format(output_stem).split(), path] for path in paths)
        times = [
            f"{measure_best_seconds(partial(capture_stdout, command), 2):.1f}"
            for command in commands
        ]
        reporting.print_row([f"`{template.format('out')}`", *times])


def main() -> None:
    parts = {
        "models": measure_models,
        "sinks": measure_sinks,
        "formats": measure_formats,
        "commands": measure_commands,
    }
    arguments = reporting.parse_arguments(argparse.ArgumentParser(description=__doc__), parts)
    shared_data.exit_if_missing()
    tune_process()
    for model in MODELS:
        streampred.backtest(generate_links(2000, 40, 10), HOUR, model=model)
    targets = reporting.Targets()
    with tempfile.TemporaryDirectory() as directory:
        for name in arguments.parts:
            parts[name](Path(directory), targets)
    targets.print_and_exit()


if __name__ == "__main__":
    main()
