"""Keyed runs and sweeps on Dask workers, with files and with Apache Kafka."""

import json
import subprocess
import sys
from contextlib import ExitStack
from functools import partial

import dask
import polars as pl
import psutil
import pytest

import streampred
from brokers import wait_until
from ports import find_free_port
from streampred.api.factory import open_source
from streampred.cluster.dask.connection import connect_cluster
from streampred.cluster.dask.monitor import WorkerMonitor
from streampred.cluster.shard import Shard, ShardConfig
from streampred.processing.keyed_state import create_keyed_runtime
from streampred.protocols.processor import PublishBatch
from streampred.protocols.source import SourceSplit
from streampred.runner.output_tables import OutputFormatter
from streampred_connectors.encoding.formats import encode_text
from support.processes import read_text_or_empty
from support.processors import create_factory
from support.sites import (
    HOUR,
    HOURLY,
    KEYED_LINKS,
    SITES,
    assert_keys_independent,
    forecast_single_key,
    to_json_lines,
    to_keyed_csv,
    to_records,
)

PARTITIONED = "each worker reads its own partitions"


def to_keyed_records(rows):
    return zip((row[0] for row in rows), to_records(rows), strict=True)


def wait_for_hour(process, path, hour):
    process.wait_until(
        lambda: all(f"{key},{hour * HOUR}," in read_text_or_empty(path) for key in ("lyon", "oslo"))
    )


def write_first_hours(process, output_path):
    """Write part of KEYED_LINKS. The run cannot end before `write_remaining_hours`."""
    process.write_stdin(to_json_lines(*(row for row in KEYED_LINKS if row[1] < 8 * HOUR)))
    wait_for_hour(process, output_path, 4)


def write_remaining_hours(process):
    process.write_stdin(to_json_lines(*(row for row in KEYED_LINKS if row[1] >= 8 * HOUR)))
    process.process.stdin.close()


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("workers", "model"), [(1, "linear"), (3, "adaptive")])
def test_workers_give_each_key_its_own_forecasts(run_command, write_file, workers, model):
    result = run_command(
        "run",
        write_file(to_keyed_csv(KEYED_LINKS)),
        *HOURLY,
        "--model",
        model,
        "--workers",
        workers,
    )
    assert_keys_independent(result.stdout, model)
    assert all(line.startswith("streampred: ") for line in result.stderr.splitlines()), (
        result.stderr
    )


def test_a_local_worker_that_loses_its_connection_is_replaced():
    with (
        connect_cluster(1, None) as client,
        dask.config.set({"distributed.deploy.lost-worker-timeout": "2s"}),
    ):
        monitor, scheduler = WorkerMonitor(client), client.cluster.scheduler
        [(address, stream)] = scheduler.stream_comms.items()
        scheduler.loop.add_callback(stream.comm.abort)

        def is_replaced():
            monitor.poll_workers()
            return monitor.running.keys() - {address}

        wait_until(is_replaced)


def test_a_killed_worker_needs_no_state_directory(start_process, tmp_path):
    process = start_process("run", "-", *HOURLY, "--to", "out.csv", "--workers", 2)
    write_first_hours(process, tmp_path / "out.csv")
    processes = [psutil.Process(process.process.pid), *process.find_workers()]
    listening = [
        connection
        for member in processes
        for connection in member.net_connections()
        if connection.status == "LISTEN"
    ]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    processes[1].kill()
    write_remaining_hours(process)
    assert process.process.wait(120) == 0, process.log
    assert "was lost" in process.log
    assert f"{len(KEYED_LINKS):,} links" in process.log
    assert_keys_independent(read_text_or_empty(tmp_path / "out.csv"), "adaptive")


@pytest.mark.parametrize("workers", [(), ("--workers", 2)], ids=["local", "workers"])
def test_a_topic_with_keys_in_every_partition(kafka, run_command, workers):
    topic, output = kafka.create_topic(4), kafka.create_topic()
    kafka.send_values(topic, to_records(KEYED_LINKS), 4)
    arguments = *HOURLY, "--model", "linear", "--until-end", "--to", kafka.get_url(output), *workers
    assert PARTITIONED not in run_command("run", kafka.get_url(topic), *arguments).stderr
    records = kafka.read_records(output)
    assert len({record.key() for record in records}) == len(records)
    rows = pl.DataFrame(
        [json.loads(record.value()) for record in records if b'"u"' in record.key()]
    )
    assert_keys_independent(encode_text(rows, ",", include_header=True).decode(), "linear")


def test_a_partitioned_topic_through_kills_and_other_numbers_of_workers(
    kafka, start_process, run_command, tmp_path
):
    topic, output = kafka.create_topic(4), tmp_path / "out.csv"
    arguments = "run", kafka.get_url(topic), "--window", "1h", "--key", "@record", "--idle", "1h"
    arguments += "--state", "state", "--to", output

    def send_hours(first, stop):
        rows = [row for row in KEYED_LINKS if first * HOUR <= row[1] < stop * HOUR]
        kafka.send_keyed(topic, to_keyed_records(rows))

    process = start_process(*arguments, "--workers", 2)
    send_hours(0, 3)
    process.wait_for_log(PARTITIONED)
    send_hours(3, 8)
    wait_for_hour(process, output, 6)
    for worker in process.find_workers():
        worker.kill()
    send_hours(8, 12)
    wait_for_hour(process, output, 10)
    orphans = process.find_workers()
    process.force_kill()
    wait_until(lambda: all(map(has_exited, orphans)), 30)

    process = start_process(*arguments, "--workers", 3)
    send_hours(12, 14)
    process.wait_for_log(PARTITIONED)
    send_hours(14, 20)
    wait_for_hour(process, output, 18)
    process.stop_gracefully()

    send_hours(20, 99)
    assert (
        f"{len(KEYED_LINKS):,} links, 0 self-loops dropped, 0 late"
        in run_command(*arguments, "--until-end").stderr
    )
    # The state keeps each last window open.
    lines = read_text_or_empty(output).splitlines()
    for key in SITES:
        key_rows = [line.split(",", 1)[1] for line in lines if line.startswith(f"{key},")]
        expected, last = forecast_single_key(key, "adaptive")
        assert key_rows == expected[: len(key_rows)]
        assert int(key_rows[-1].split(",")[0]) >= last - 2 * HOUR


def test_keys_that_move_to_new_partitions(kafka, start_process, tmp_path):
    topic, output = kafka.create_topic(2), tmp_path / "out.csv"
    arguments = *HOURLY, "--model", "linear", "--idle", "1h", "--to", output, "--workers", 2
    process = start_process("run", kafka.get_url(topic), *arguments)
    kafka.send_keyed(topic, to_keyed_records(KEYED_LINKS[:1000]))
    process.wait_for_log(PARTITIONED)
    kafka.add_partitions(topic, 5)
    kafka.send_keyed(topic, to_keyed_records(KEYED_LINKS[1000:]))
    wait_for_hour(process, output, 28)
    process.stop_gracefully()
    assert "no longer partitioned" in process.log
    key_rows = [
        line[5:] for line in read_text_or_empty(output).splitlines() if line.startswith("lyon,")
    ]
    assert key_rows == forecast_single_key("lyon", "linear")[0][: len(key_rows)]
    assert "0 late" in process.log


def test_a_backlog_in_which_a_key_has_moved(kafka, run_command):
    """One worker reaches the key's later links long before the other reaches its earlier ones."""
    topic, producer = kafka.create_topic(2), kafka.create_producer()
    filler = [("busy", t // 10, "a", "b") for t in range(60_000)]
    lyon, half = [("lyon", *link) for link in SITES["lyon"]], len(SITES["lyon"]) // 2
    rows_by_partition = [
        (0, [("first", 0, "a", "b")] * 2),
        (1, filler + lyon[:half]),
        (0, lyon[half:]),
    ]
    for partition, rows in rows_by_partition:
        for key, value in to_keyed_records(rows):
            producer.produce(topic, value, key=key, partition=partition)
        producer.flush()
    result = run_command(
        "run", kafka.get_url(topic), *HOURLY, "--model", "linear", "--until-end", "--workers", 2
    )
    assert PARTITIONED in result.stderr
    key_rows = [line[5:] for line in result.stdout.splitlines() if line.startswith("lyon,")]
    assert key_rows == forecast_single_key("lyon", "linear")[0]


def test_a_shard_that_restarts_at_the_end_reads_its_partitions_before_finishing(kafka):
    topic = kafka.create_topic(2)
    kafka.send_keyed(topic, to_keyed_records(KEYED_LINKS))
    factory = create_factory(window="1h", model="ewma", key="site", until_end=True)
    create_source = partial(open_source, kafka.get_url(topic), factory.config, keyed=True)
    runtime = create_keyed_runtime(factory, create_source(), factory.config.runtime)
    split = SourceSplit(0, 1, {"offsets": {}, "topic_id": None, "skip_before_us": None}, None)
    shard = Shard(ShardConfig(factory, OutputFormatter(), False, runtime, {}, split, create_source))
    results = [shard.run_step([], finish=True, is_last=True)]
    while results[-1].has_work or results[-1].is_reading:
        results.append(shard.run_step([], finish=True, is_last=True))
    shard.close()
    outputs = [*result.outputs for result in results]
    tables = [*output.tables for output in outputs if isinstance(output, PublishBatch)]
    rows = pl.concat(table.rows for _, table in tables)
    assert_keys_independent(encode_text(rows, ",", True).decode(), "ewma")


def test_replay_sends_each_key_to_its_partition(kafka, run_command, write_file):
    topic = kafka.create_topic(3)
    run_command(
        "replay",
        write_file(to_keyed_csv(KEYED_LINKS)),
        "--key",
        "site",
        "--speed",
        "max",
        "--pack",
        50,
        "--to",
        kafka.get_url(topic),
    )
    arguments = "--window", "1h", "--model", "ewma", "--key", "@record", "--until-end"
    assert_keys_independent(run_command("run", kafka.get_url(topic), *arguments).stdout, "ewma")


@pytest.fixture
def scheduler(tmp_path):
    """A scheduler and two workers, each started by Dask's own command."""
    address, local = f"tcp://127.0.0.1:{find_free_port()}", ["--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny"]
    lines = [["scheduler", "--host", address], worker, worker]
    with ExitStack() as stack:
        processes = []
        for line in lines:
            arguments = [sys.executable, "-m", "dask", *line, "--no-dashboard", *local]
            child = subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.DEVNULL)
            processes.append(stack.enter_context(child))
            stack.callback(child.kill)
        yield address, processes[1:]


def test_joining_a_cluster_that_permanently_loses_a_worker(
    scheduler, start_process, run_command, write_file, tmp_path
):
    address, workers = scheduler
    cluster_arguments = "--scheduler", address, "--workers", 2
    files = [write_file(to_keyed_csv(KEYED_LINKS[n::2]), f"{n}.csv") for n in (0, 1)]
    arguments = "--window", "1h", "--window", "2h", "--model", "ewma", "--model", "linear"
    table = run_command(
        "backtest", *files, "--each", "--columns", "_,t,u,v", *arguments, *cluster_arguments
    ).stdout
    rows = pl.read_csv(table.encode()).select("source", "window", "model", "f_score").rows()
    assert len(rows) == 8
    for source, window, model, f_score in rows:
        report = streampred.backtest(source, window, model=model, columns="_,t,u,v")
        assert f_score == pytest.approx(report.f_score)

    process = start_process("run", "-", *HOURLY, "--to", "out.csv", *cluster_arguments)
    write_first_hours(process, tmp_path / "out.csv")
    workers[0].kill()
    write_remaining_hours(process)
    assert process.process.wait(120) == 0, process.log
    assert "was lost" in process.log
    assert_keys_independent(read_text_or_empty(tmp_path / "out.csv"), "adaptive")
