"""Throughput, latency and long-run memory of `streampred run`. Run it on an idle machine."""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing, suppress
from functools import cached_property, partial
from itertools import batched
from pathlib import Path

import numpy as np
import polars as pl

import reporting
import shared_data
from benchmark import COMMAND, LOADS, Benchmark, capture_stdout, measure_best_seconds
from brokers import Kafka

PEERS_SCRIPT = Path(__file__).with_name("kafka_peers.py")
PARTITION_COUNT, LINKS_PER_RECORD = 6, 1000
UNPACKED_LINKS, PACKED_LINKS, QUIX_LINKS, STARTUP_LINKS = 2_000_000, 10_000_000, 300_000, 12
LINKS_PER_SECOND, SENDS_PER_SECOND, LATENCY_NODES, WARMUP_WINDOWS = 50_000, 100, 1000, 10
SOAK_LINKS, SOAK_NODES, SOAK_BATCH_LINKS = 200_000_000, 20_000, 500_000


def draw_grouped_pairs(rng: np.random.Generator, node_count: int, link_count: int):
    """Return `(u, v)`, where 95% of the links stay within a group of 25 nodes."""
    u = rng.integers(node_count, size=link_count)
    neighbour = u // 25 * 25 + (u + 1 + (24 * rng.random(link_count) ** 3).astype(int)) % 25
    is_random = rng.random(link_count) < 0.05
    return u, np.where(is_random, rng.integers(node_count, size=link_count), neighbour)


def draw_uniform_pairs(rng: np.random.Generator, node_count: int, link_count: int):
    return tuple(rng.integers(node_count, size=(2, link_count)))


def encode_lines(frame: pl.DataFrame) -> list[bytes]:
    return frame.write_ndjson().encode().splitlines()


def convert_ids_to_text(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(pl.format("badge-{}", column).alias(column) for column in "uv")


def measure_rate(make_command, topics_by_size: dict[int, str]) -> float:
    """Return links per second. Subtracting the time for the smaller topic excludes start-up."""
    (small_count, small_s), (large_count, large_s) = (
        (size, measure_best_seconds(lambda: capture_stdout(make_command(topic, size)), 12))  # noqa: B023
        for size, topic in sorted(topics_by_size.items())
    )
    return (large_count - small_count) / (large_s - small_s)


class LiveBenchmark(Benchmark):
    def __init__(self, scratch_directory: Path, stack: ExitStack, options) -> None:
        super().__init__(options.loads or scratch_directory)
        self._scratch_directory, self._stack, self._options = scratch_directory, stack, options

    @cached_property
    def kafka(self) -> Kafka:
        return self._stack.enter_context(Kafka(self._scratch_directory))

    def measure_throughput(self) -> None:
        shared_data.exit_if_missing()
        quix_python = self._options.quix_python
        if quix_python is None:  # in its own environment, since it does not install on 3.15
            capture_stdout(["python3.14", "-m", "venv", self._scratch_directory / "quix"])
            quix_python = self._scratch_directory / "quix" / "bin" / "python"
            capture_stdout([quix_python, "-m", "pip", "install", "quixstreams"])
        poll_command = partial(self._make_peer_command, sys.executable, "poll")
        quix_command = partial(self._make_peer_command, quix_python, "quix")
        run_command = self._make_run_command
        rates_by_load: dict[str, dict[str, float]] = {}
        for load in LOADS:
            frame = pl.read_csv(
                self.get_trace_path(load),
                separator="\t",
                has_header=False,
                new_columns=["t", "u", "v"],
                n_rows=PACKED_LINKS,
            )
            startup = {STARTUP_LINKS: self._fill_topic(frame.head(STARTUP_LINKS))}
            unpacked = startup | {UNPACKED_LINKS: self._fill_topic(frame.head(UNPACKED_LINKS))}
            for_quix = startup | {QUIX_LINKS: self._fill_topic(frame.head(QUIX_LINKS))}
            packed, text_ids = (
                startup | {PACKED_LINKS: self._fill_topic(links, is_packed=True)}
                for links in (frame, convert_ids_to_text(frame))
            )
            rates_by_load[load] = rates = {
                "kafka-python, polling only": measure_rate(poll_command, unpacked),
                "Quix Streams, counting pairs": measure_rate(quix_command, for_quix),
                "a link in each record": measure_rate(run_command, unpacked),
                "packed": measure_rate(run_command, packed),
                "packed, with text ids": measure_rate(run_command, text_ids),
                "packed, with --state": measure_rate(partial(run_command, has_state=True), packed),
            }
            poll_rate, quix_rate, unpacked_rate, packed_rate, *_ = rates.values()
            for label, value, target in [
                ("a link in each record, over polling only", unpacked_rate / poll_rate, 0.8),
                ("a link in each record, over Quix Streams", unpacked_rate / quix_rate, 3),
                ("packed, M links/s", packed_rate / 1e6, 2),
            ]:
                self.targets.add_lower_bound(f"{load}: {label}", value, target)
        reporting.print_heading("From Kafka, in million links per second", "Reader", *rates_by_load)
        for reader in rates:
            reporting.print_row([reader, *(rates_by_load[load][reader] / 1e6 for load in LOADS)])

    def measure_latency(self) -> None:
        capture_stdout([*COMMAND, "compile"])  # or else the first case would miss its windows
        title = "From the watermark passing to the forecast being read, in ms"
        reporting.print_heading(title, "Stream and sink", "Rows", "Median", "p99")
        # Each case has a pair generator, the rows per Kafka record (None for stdout) and --state.
        cases = {
            "groups, stdout": (draw_grouped_pairs, None, False),
            "groups, stdout, --state": (draw_grouped_pairs, None, True),
            "groups, Kafka, --pack 1000": (draw_grouped_pairs, 1000, False),
            "groups, Kafka, --pack 1000 --state": (draw_grouped_pairs, 1000, True),
            "groups, Kafka, a row in each record": (draw_grouped_pairs, 1, False),
            "uniform, stdout": (draw_uniform_pairs, None, False),
        }
        stateless_p99s_ms = {}
        for name, (draw_pairs, pack, has_state) in cases.items():
            if self._options.only in name:
                row_count, delays_ms = self._measure_delays(draw_pairs, pack, has_state)
                p99_ms = float(np.percentile(delays_ms, 99))
                reporting.print_row(
                    [name, f"{row_count:,}", round(np.median(delays_ms)), round(p99_ms)]
                )
                if has_state and (stateless_ms := stateless_p99s_ms.get((draw_pairs, pack))):
                    label = f"p99 latency, {name}, over that without --state"
                    self.targets.add_upper_bound(label, p99_ms / stateless_ms, 1.5)
                elif not has_state and pack != 1:
                    stateless_p99s_ms[draw_pairs, pack] = p99_ms
                    self.targets.add_upper_bound(f"p99 latency, {name}, ms", p99_ms, 100)

    def measure_long_run(self) -> None:
        """Every node is replaced by one with a new id about every 4M links."""
        quarters = [f"{SOAK_LINKS * quarter // 4_000_000}M" for quarter in range(1, 5)]
        reporting.print_heading(
            "The peak size in each quarter of a long run, in MB", "Model", *quarters
        )
        for model in ("linear", "adaptive"):
            state_directory = self._scratch_directory / f"soak-{model}"
            rng, sizes_mb = np.random.default_rng(0), []
            command = [*COMMAND, "run", "-", "--window", "1h", "--model", model, "--top", "10"]
            with subprocess.Popen(
                [*command, "--state", state_directory],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
            ) as process:
                for start in range(0, SOAK_LINKS, SOAK_BATCH_LINKS):
                    indices = start + np.arange(SOAK_BATCH_LINKS)
                    u, v = (
                        slots + (indices // 200 + slots * 7919) // SOAK_NODES * SOAK_NODES
                        for slots in draw_grouped_pairs(rng, SOAK_NODES, SOAK_BATCH_LINKS)
                    )
                    frame = pl.DataFrame({"t": 1_700_000_000 + indices // 20, "u": u, "v": v})
                    text = convert_ids_to_text(frame).write_csv(include_header=not start)
                    process.stdin.write(text.encode())
                    page_count = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
                    with suppress(FileNotFoundError):
                        checkpoints = state_directory.glob("checkpoint-*")
                        size_bytes = max((path.stat().st_size for path in checkpoints), default=0)
                        sizes_mb.append((page_count * 4096 / 1e6, size_bytes / 1e6))
            if process.returncode:
                raise RuntimeError(f"the run exited with status {process.returncode}")
            peaks = np.array([quarter.max(axis=0) for quarter in np.array_split(sizes_mb, 4)])
            for label, values in zip(("memory", "checkpoint"), peaks.T, strict=True):
                reporting.print_row([f"{model}, {label}", *(f"{value:.1f}" for value in values)])
                self.targets.add_upper_bound(
                    f"{model}: {label}, last quarter over second", values[3] / values[1], 1.1
                )

    def _fill_topic(self, frame: pl.DataFrame, is_packed: bool = False) -> str:
        """Send `frame` to a new topic, and return its name. Unpacked records are keyed by pair."""
        topic = self.kafka.create_topic(PARTITION_COUNT)
        for chunk in frame.iter_slices(300_000):
            lines = encode_lines(chunk)
            if is_packed:
                values = map(b"\n".join, batched(lines, LINKS_PER_RECORD, strict=False))
                self.kafka.send_values(topic, values, PARTITION_COUNT, **{"linger.ms": 100})
            else:
                keys = (f"{min(u, v)} {max(u, v)}" for u, v in chunk.select("u", "v").iter_rows())
                self.kafka.send_keyed(topic, zip(keys, lines, strict=True), **{"linger.ms": 100})
        return topic

    def _make_peer_command(self, python, reader: str, topic: str, link_count: int) -> list:
        return [python, PEERS_SCRIPT, reader, self.kafka.server, topic, link_count]

    def _make_run_command(self, topic: str, link_count: int, has_state: bool = False) -> list:
        options = "--window 1h --model linear --until-end --to /dev/null --json"
        state_options = self._make_state_options(has_state)
        return [*COMMAND, "run", self.kafka.get_url(topic), *options.split(), *state_options]

    def _make_state_options(self, has_state: bool) -> list[str]:
        return ["--state", tempfile.mkdtemp(dir=self._scratch_directory)] if has_state else []

    def _measure_delays(self, draw_pairs, pack: int | None, has_state: bool):
        """Send one-second windows in real time. Return the last row count, and the delays in ms."""
        kafka, window_count = self.kafka, WARMUP_WINDOWS + self._options.windows
        topic, output_topic = kafka.create_topic(PARTITION_COUNT), kafka.create_topic()
        command = [*COMMAND, "run", kafka.get_url(topic), "--window", "1s", "--lateness", "0"]
        command += ["--to", kafka.get_url(output_topic), "--pack", str(pack)] if pack else []
        command += self._make_state_options(has_state)
        sent_at, received_at, row_counts = {}, {}, {}  # by window start
        stop_event, rng = threading.Event(), np.random.default_rng(0)

        def read_stdout() -> None:
            while text := process.stdout.read1(1 << 22):
                if len(lines := text.rsplit(b"\n", 2)) == 3:
                    start = int(lines[1].split(b",")[0])
                    received_at[start] = time.monotonic()
                    row_counts[start] = row_counts.get(start, 0) + text.count(b"\n")

        def read_markers() -> None:
            consumer = kafka.create_consumer(output_topic, **{"fetch.wait.max.ms": 500})
            with closing(consumer):
                while not stop_event.is_set():
                    if (record := consumer.poll(0.1)) and b'"complete"' in record.value()[:80]:
                        marker = json.loads(record.value())
                        received_at[marker["start"]] = time.monotonic()
                        row_counts[marker["start"]] = marker["rows"]

        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as process:
            (reader := threading.Thread(target=read_markers if pack else read_stdout)).start()
            producer, started_at = kafka.create_producer(**{"linger.ms": 0}), time.monotonic() + 3
            link_count = LINKS_PER_SECOND // SENDS_PER_SECOND
            for step in range(window_count * SENDS_PER_SECOND + 1):
                u, v = draw_pairs(rng, LATENCY_NODES, link_count)
                t = (step + np.arange(link_count) / link_count) / SENDS_PER_SECOND
                lines = encode_lines(pl.DataFrame({"t": t, "u": u, "v": v}))
                time.sleep(max(started_at + step / SENDS_PER_SECOND - time.monotonic(), 0))
                for partition in range(PARTITION_COUNT):
                    value = b"\n".join(lines[partition::PARTITION_COUNT])
                    producer.produce(topic, value, partition=partition)
                sent_at.setdefault(step // SENDS_PER_SECOND, time.monotonic())
                producer.poll(0)
            time.sleep(3)
            process.terminate()
            stop_event.set()
            reader.join()
        starts = range(WARMUP_WINDOWS + 1, window_count + 1)
        delays_ms = [1000 * (received_at[start] - sent_at[start]) for start in starts]
        return row_counts[window_count], delays_ms


def main() -> None:
    parts = {
        "throughput": LiveBenchmark.measure_throughput,
        "latency": LiveBenchmark.measure_latency,
        "soak": LiveBenchmark.measure_long_run,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--loads", type=Path, help="a directory to cache the load files (900 MB) in"
    )
    parser.add_argument("--quix-python", help="a Python with quixstreams; by default one is set up")
    parser.add_argument("--windows", type=int, default=100, help="windows timed per latency case")
    parser.add_argument(
        "--only", default="", help="run only latency cases whose name contains this"
    )
    options = reporting.parse_arguments(parser, list(parts))
    with ExitStack() as stack:
        scratch_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        benchmark = LiveBenchmark(scratch_directory, stack, options)
        for part in options.parts:
            parts[part](benchmark)
    benchmark.targets.print_and_exit()


if __name__ == "__main__":
    main()
