"""Kills runs at random times, and checks that their output equals that of an uninterrupted run."""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import polars as pl

import reporting
from brokers import Kafka, encode_links
from incident_stream import create_incident_links
from streampred.data.links import Links
from streampred_connectors.simulation.school import School

COMMAND = [sys.executable, "-m", "streampred"]
OUT_OF_ORDER_FRACTION, MAX_DELAY_S = 0.02, 300
PARTITION_COUNT = 6
BAD_RECORD = b"not a link"


def run_subprocess(*arguments) -> None:
    result = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(result.stderr)


def _read_json_lines(path: Path) -> list[dict]:
    return list(map(json.loads, path.read_text().splitlines()))


def _sort_by_key(rows: list[dict]) -> list[dict]:
    return sorted(rows, key=lambda row: row.get("key", ""))


class CrashTrial:
    """Starts and kills each case `attempt_count` times, on a trace that grows with that number.

    `run_command` performs the runs that are not killed. `kill_count` is the number of runs in the
    last case that were still running when they were killed.
    """

    def __init__(
        self, directory: Path, attempt_count: int, model: str, seed=0, run_command=run_subprocess
    ) -> None:
        self._directory, self._attempt_count = directory, attempt_count
        self._random, self._run_command, self.kill_count = random.Random(seed), run_command, 0
        school = School(nodes=60, days=2 + attempt_count // 5, group_size=15, seed=seed)
        links = Links.concatenate_columns(list(school))
        names = [[f"pupil {key}" for key in keys.tolist()] for keys in (links.u, links.v)]
        self.links = list(zip((links.t_us // 10**6).tolist(), *names, strict=True))
        self._arguments = ("run", "--window", "1h", "--step", "30m", "--model", model)

    def check_paced_file(self, suffix: str) -> bool:
        """Return whether a paced file gives the expected output file, of type `suffix`."""
        trace = self._directory / "trace.csv"
        pl.DataFrame(self.links, schema=["t", "u", "v"], orient="row").write_csv(trace)
        actual, expected = (self._directory / f"{name}.{suffix}" for name in ("actual", "expected"))
        self._run_command(*self._arguments, trace, "--to", expected)
        speed = (self.links[-1][0] - self.links[0][0]) / (1 + self._attempt_count)
        state = self._directory / f"state-{suffix}"
        arguments = (*self._arguments, trace, "--to", actual, "--state", state)
        self._kill_repeatedly((*arguments, "--speed", speed))
        self._run_command(*arguments)
        if suffix == "parquet":
            return pl.read_parquet(actual).equals(pl.read_parquet(expected))
        return actual.read_bytes() == expected.read_bytes()

    def check_topic(self, kafka: Kafka, to_kafka: bool, restart_broker: bool = False) -> bool:
        """Return whether a topic with out-of-order and bad records gives the expected output."""
        topic, output_topic = kafka.create_topic(PARTITION_COUNT), kafka.create_topic()
        records = encode_links(sorted(self.links, key=lambda link: link[0] + self._draw_delay_s()))
        records[100::997] = [BAD_RECORD] * len(records[100::997])
        actual, expected, rejects_path = (
            self._directory / f"{topic}-{name}.jsonl" for name in ("actual", "expected", "rejects")
        )
        # Beyond the lateness, results depend on arrival times, which differ between the two runs.
        event_time_options = "--idle", "1h", "--lateness", MAX_DELAY_S
        common = (*self._arguments, kafka.get_url(topic), *event_time_options, "--state")
        to = kafka.get_url(output_topic) if to_kafka else actual
        arguments = (*common, self._directory / topic, "--to", to, "--rejects", rejects_path)
        (
            producer := threading.Thread(target=self._send_slowly, args=(kafka, topic, records))
        ).start()
        self._kill_repeatedly(arguments, kafka if restart_broker else None)
        producer.join()
        self._run_command(*arguments, "--until-end")
        self._run_command(*common, self._directory / f"{topic}-2", "--until-end", "--to", expected)
        rejects = pl.read_ndjson(rejects_path)
        if len(rejects) != records.count(BAD_RECORD) or rejects.is_duplicated().any():
            return False
        if not to_kafka:
            return actual.read_bytes() == expected.read_bytes()
        objects = kafka.read_json_objects(output_topic)
        starts = [marker["start"] for marker in objects if "complete" in marker]
        expected_rows = _read_json_lines(expected)
        return (
            starts == sorted(set(starts))
            and [row for row in objects if "u" in row] == expected_rows
        )

    def check_alerts(self, kafka: Kafka | None = None, is_keyed: bool = False) -> bool:
        """Return whether a paced file gives the expected alerts, in a file or in a topic."""
        directory = Path(tempfile.mkdtemp(dir=self._directory))
        trace, actual, expected = (directory / name for name in ("in.csv", "a.jsonl", "b.jsonl"))
        links = pl.DataFrame(create_incident_links(), schema=["t", "u", "v"], orient="row")
        sites = pl.DataFrame({"site": ["east", "west"]})
        (links.join(sites, how="cross", maintain_order="left") if is_keyed else links).write_csv(
            trace
        )
        common = *self._arguments, trace, *("--key", "site") * is_keyed
        common += "--to", directory / "forecasts.csv"
        self._run_command(*common, "--alerts", expected)
        topic = kafka and kafka.create_topic()
        arguments = *common, "--state", directory / "state"
        arguments += "--alerts", kafka.get_url(topic) if kafka else actual
        speed = (links["t"].max() - links["t"].min()) / (1 + self._attempt_count)
        self._kill_repeatedly((*arguments, "--speed", speed))
        self._run_command(*arguments)
        rows = kafka.read_json_objects(topic) if kafka else _read_json_lines(actual)
        return bool(rows) and _sort_by_key(rows) == _sort_by_key(_read_json_lines(expected))

    def _draw_delay_s(self) -> float:
        return self._random.uniform(0, MAX_DELAY_S) * (
            self._random.random() < OUT_OF_ORDER_FRACTION
        )

    def _send_slowly(self, kafka: Kafka, topic: str, records: list[bytes]) -> None:
        """Spread `records` over about the time that all the killed runs take."""
        producer, interval_s = kafka.create_producer(), 2.2 * self._attempt_count / len(records)
        for index, record in enumerate(records):
            producer.produce(topic, record, partition=index % PARTITION_COUNT)
            if index % 60 == 59:
                time.sleep(60 * interval_s)
        producer.flush(120)

    def _kill_repeatedly(self, arguments, broker_to_restart: Kafka | None = None) -> None:
        self.kill_count, command = 0, [*COMMAND, *map(str, arguments)]
        for attempt in range(self._attempt_count):
            with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
                if broker_to_restart and attempt == self._attempt_count // 2:
                    time.sleep(2)  # until the run has connected
                    broker_to_restart.stop_process()
                    broker_to_restart.start_process()
                try:
                    # Most kills come after start-up. One run in five may reach a checkpoint.
                    process.wait(self._random.uniform(0.8, 4.5 if attempt % 5 == 1 else 2.4))
                except subprocess.TimeoutExpired:
                    process.kill()
                if process.wait() not in (0, -signal.SIGKILL):
                    raise RuntimeError(process.stderr.read().decode())
                self.kill_count += process.returncode != 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--model", default="adaptive")
    parser.add_argument("--seed", type=int, default=0)
    options, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as directory, Kafka(Path(directory)) as kafka:
        trial = CrashTrial(Path(directory), options.kills, options.model, options.seed)
        cases = {
            "paced file to CSV": lambda: trial.check_paced_file("csv"),
            "paced file to Parquet": lambda: trial.check_paced_file("parquet"),
            "Kafka to JSON Lines": lambda: trial.check_topic(kafka, to_kafka=False),
            "Kafka to Kafka, broker killed too": lambda: trial.check_topic(
                kafka, to_kafka=True, restart_broker=True
            ),
            "alerts to JSON Lines": trial.check_alerts,
            "alerts of two keys to Kafka": lambda: trial.check_alerts(kafka, is_keyed=True),
        }
        title = f"{len(trial.links):,} links with {options.model}"
        reporting.print_heading(title, "Case", "Kills", "Same output")
        for name, check_case in cases.items():
            results.append(check_case())
            reporting.print_row([name, trial.kill_count, "yes" if results[-1] else "NO"])
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
