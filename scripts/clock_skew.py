"""Shifts the clocks of some nodes of a real trace, and counts the other links that suffer.

With `persistence`, each forecast repeats the counts of the window before it. A link is *missed*
if the published forecasts lack it: it was late or rejected, or its window was published too early.
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from paho.mqtt import publish

import reporting
import shared_data
from brokers import Kafka, Mosquitto, wait_until

WINDOW_S, PARTITION_COUNT, LINKS_PER_MESSAGE, MAX_MISSED_PERCENT = 3600, 3, 20, 0.1
SHIFTS_S = {"+5 min": 300, "+1 h": 3600, "+3 h": 10800, "+1 year": 31536000, "-3 h": -10800}
SOURCES = ("stdin", "kafka", "mqtt")


def read_trace(name: str) -> pl.DataFrame:
    path = shared_data.get_stream_path(name)
    return pl.read_csv(path, separator="\t", has_header=False, new_columns=["t", "u", "v"])


def create_command(source: str, output_path: Path, is_keyed: bool) -> list[str]:
    options = f"--window {WINDOW_S} --model persistence --directed" + " --key site" * is_keyed
    return [
        sys.executable,
        "-m",
        "streampred",
        "run",
        source,
        *options.split(),
        "--to",
        output_path,
    ]


def run_stdin(lines: list[bytes], output_path: Path, is_keyed: bool, broker: None) -> None:
    command = create_command("-", output_path, is_keyed)
    subprocess.run(command, input=b"\n".join(lines), capture_output=True, check=True)


def run_kafka(lines: list[bytes], output_path: Path, is_keyed: bool, broker: Kafka) -> None:
    topic = broker.create_topic(PARTITION_COUNT)
    broker.send_values(topic, lines, PARTITION_COUNT)
    command = create_command(broker.get_url(topic), output_path, is_keyed)
    subprocess.run([*command, "--until-end"], capture_output=True, check=True)


def run_mqtt(lines: list[bytes], output_path: Path, is_keyed: bool, broker: Mosquitto) -> None:
    """A run on MQTT has no end, so later links close the trace's last windows."""
    topic, last_s = uuid.uuid4().hex, max(json.loads(line)["t"] for line in lines[-100:]) % 31536000
    end_s = last_s + 4 * WINDOW_S
    later = (
        {"t": end_s + 9 * i, "u": -1 - i % 9, "v": -10 - i % 7, "site": "a"} for i in range(3000)
    )
    lines = [*lines, *(json.dumps(link).encode() for link in later)]
    messages = [
        (topic, b"\n".join(lines[start : start + LINKS_PER_MESSAGE]), 1)
        for start in range(0, len(lines), LINKS_PER_MESSAGE)
    ]
    command = create_command(broker.get_url(topic), output_path, is_keyed)
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: topic in (broker.directory / "log").read_text())
            publish.multiple(messages, "127.0.0.1", broker.port)
            wait_until(lambda: output_path.exists() and ",-1," in output_path.read_text())
        finally:
            process.send_signal(signal.SIGTERM)


def measure_missed_percent(
    trace: pl.DataFrame, is_shifted: pl.Expr, shift_s: int, run_links, directory: Path
) -> float:
    """`run_links` takes the JSON lines and the path of the output."""
    shifted = trace.with_columns(t=pl.col("t") + shift_s * is_shifted, site=pl.lit("a"))
    output_path = directory / f"{uuid.uuid4().hex}.csv"
    run_links(shifted.write_ndjson().encode().splitlines(), output_path)
    others = trace.filter(~is_shifted)
    start = (pl.col("t") // WINDOW_S + 1) * WINDOW_S
    expected = others.group_by(start.alias("start"), "u", "v").len()
    published = pl.read_csv(output_path).unique(["start", "u", "v"], keep="last")
    joined = expected.join(published, on=["start", "u", "v"], how="left").fill_null(0)
    return 100 * (joined["len"] - joined["links"]).clip(0).sum() / len(others)


def select_groups(trace: pl.DataFrame, node_count: int, seed: int) -> dict[str, list[pl.Expr]]:
    """Return filters for the first node and the busiest ones, and for a random fifth of all."""
    endpoints = pl.concat([trace["u"], trace["v"]])
    busiest = endpoints.value_counts(sort=True)[:, 0].to_list()
    nodes = list(dict.fromkeys([trace["u"][0], *busiest]))[:node_count]
    fifth = np.random.default_rng(seed).choice(busiest, len(busiest) // 5, replace=False).tolist()
    source, target = pl.col("u"), pl.col("v")
    return {
        "one node": [(source == node) | (target == node) for node in nodes],
        "a fifth": [source.is_in(fifth) | target.is_in(fifth)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stream", default="hospital")
    parser.add_argument("--nodes", type=int, default=2, help="how many single nodes to try")
    parser.add_argument("--seed", type=int, default=0)
    options, targets = reporting.parse_arguments(parser, SOURCES), reporting.Targets()
    shared_data.exit_if_missing()
    trace = read_trace(options.stream)
    reporting.print_heading("Other links missed, in percent", "Case", *SHIFTS_S)
    for source in options.parts:
        with ExitStack() as stack:
            directory, broker = Path(stack.enter_context(tempfile.TemporaryDirectory())), None
            if source == "kafka":
                broker = stack.enter_context(Kafka(directory))
            elif source == "mqtt":
                settings = "allow_anonymous true", "log_type subscribe"
                broker = stack.enter_context(Mosquitto(directory, *settings))
            run_source = {"stdin": run_stdin, "kafka": run_kafka, "mqtt": run_mqtt}[source]
            for is_keyed in (False, True):
                run_links = partial(run_source, is_keyed=is_keyed, broker=broker)
                for group, filters in select_groups(trace, options.nodes, options.seed).items():
                    percents = [
                        max(
                            measure_missed_percent(trace, f, shift_s, run_links, directory)
                            for f in filters
                        )
                        for shift_s in SHIFTS_S.values()
                    ]
                    label = f"{source}, {'keyed' if is_keyed else 'unkeyed'}, {group}"
                    reporting.print_row([label, *percents])
                    targets.add_upper_bound(label, max(percents), MAX_MISSED_PERCENT)
    targets.print_and_exit()


if __name__ == "__main__":
    main()
