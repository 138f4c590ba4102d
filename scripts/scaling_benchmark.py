"""Many keys in one process, and two workers against one. Run it on an idle machine."""

import argparse
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
import psutil

import brokers
import reporting
import shared_data
from benchmark import COMMAND, capture_stdout
from streampred import KeyedEngine
from streampred.api.run import run_stream
from streampred.cluster.dask.connection import connect_cluster
from streampred.cluster.dask.pool import DaskWorkerPool
from streampred.cluster.shard_client import WorkerPool
from streampred.config.loader import load_config
from streampred.config.schema import COMMAND_OPTIONS
from streampred.evaluation.backtest import sweep
from streampred.native.process import tune_process
from streampred.processing import processor_cache
from streampred_connectors.simulation.school import School

KEY_COUNT, NODE_COUNT, ROUNDS = 1000, 50, 3
SWEEP_STREAMS = ["hospital", "highschool2012", "malawi", "primaryschool", "invs15", "sfhh"]


def simulate_sites(site_count: int, node_count: int, days: int) -> pl.DataFrame:
    frames = [
        pl.DataFrame({"t": day.t_us // 10**6, "u": day.u, "v": day.v}).with_columns(
            key=pl.lit(f"site{n}")
        )
        for n in range(site_count)
        for day in School(node_count, days, seed=n)
    ]
    return pl.concat(frames).sort("t", maintain_order=True)


def time_run(source, model: str, pool: WorkerPool | None, to: Path, **options) -> float:
    """Return the seconds that `run` takes after start-up. Without a `pool` there are no keys."""
    started_at, key = time.perf_counter(), "key" if pool else None
    options |= {"window": "1h", "model": model, "lateness": 0, "to": str(to), "key": key}
    run_stream([str(source)], load_config(options, COMMAND_OPTIONS["run"]), pool=pool)
    return time.perf_counter() - started_at


def benchmark_keys(directory: Path, targets: reporting.Targets) -> None:
    links, to = simulate_sites(KEY_COUNT, NODE_COUNT, 2), directory / "out.csv"
    links.write_csv(keyed_path := directory / "keyed.csv")
    paths = [directory / f"{number}.csv" for number in range(KEY_COUNT)]
    for path, key_links in zip(paths, links.partition_by("key", include_key=False), strict=True):
        key_links.write_csv(path)
    title = f"{KEY_COUNT:,} keys of {NODE_COUNT} nodes, with {len(links):,} links"
    reporting.print_heading(
        *(title, "Model", "Separate, s", "As keys, s", "Ratio", "Links a second"),
        *("Loaded key, KB", "Evicted key, KB"),
    )
    for model, max_kb in (("linear", 200), ("adaptive", 1000)):
        time_run(paths[0], model, None, to)
        separate_s = sum(time_run(path, model, None, to) for path in paths)
        keyed_s = time_run(keyed_path, model, WorkerPool(), to)
        loaded_kb, evicted_kb = (
            float(capture_stdout([*COMMAND[:1], __file__, "--memory", directory, model, timeout_s]))
            for timeout_s in (1e9, 0)
        )
        times, link_rate = (f"{separate_s:.1f}", f"{keyed_s:.1f}"), len(links) / keyed_s
        sizes = f"{loaded_kb:.0f}", f"{evicted_kb:.0f}"
        reporting.print_row([model, *times, keyed_s / separate_s, f"{link_rate:,.0f}", *sizes])
        if model == "adaptive":
            targets.add_lower_bound(f"Links a second, {model}", link_rate, 600_000)
        targets.add_upper_bound(f"KB for a loaded key, {model}", loaded_kb, 400)
        targets.add_upper_bound(f"Keys over separate runs, {model}", keyed_s / separate_s, 1.5)
        targets.add_upper_bound(f"KB for an evicted key, {model}", evicted_kb, max_kb)


def print_memory_per_key(directory: str, model: str, timeout_s: str) -> None:
    """Print the growth of this process in KB per key, after the first 20 keys."""
    processor_cache.EVICTION_TIMEOUT_S = float(timeout_s)
    engine, sizes = KeyedEngine("1h", model=model), []
    for number in range(KEY_COUNT // 2):
        t, u, v = np.loadtxt(
            Path(directory, f"{number}.csv"), np.int64, delimiter=",", skiprows=1
        ).T
        engine.update_many([number] * len(t), t, u, v)
        sizes.append(psutil.Process().memory_info().rss)
    print((sizes[-1] - sizes[19]) / (len(sizes) - 20) / 1000)


def benchmark_workers(directory: Path, targets: reporting.Targets) -> None:
    links, to = simulate_sites(24, 200, 5), directory / "out.parquet"
    links.write_csv(path := directory / "sites.csv")
    sources = [str(shared_data.get_stream_path(name)) for name in SWEEP_STREAMS]
    tasks = list(
        sweep.create_tasks(sources, ["15m", "1h"], ["adaptive", "linear"], {"columns": "t,u,v"}, {})
    )

    def time_sweep(client) -> float:
        started_at = time.perf_counter()
        sweep.run_on_cluster(client, tasks)
        return time.perf_counter() - started_at

    with ExitStack() as stack:
        kafka = stack.enter_context(brokers.Kafka(directory))
        url = kafka.get_url(kafka.create_topic(12))
        capture_stdout(
            [*COMMAND, "replay", path, "--key", "key", "--speed", "max", "--pack", 200, "--to", url]
        )
        workloads = {
            "a keyed file": lambda client: time_run(path, "adaptive", DaskWorkerPool(client), to),
            "a sweep": time_sweep,
            "a keyed topic": lambda client: time_run(
                url, "adaptive", DaskWorkerPool(client), to, until_end=True
            ),
        }
        best = {}
        for worker_count in (1, 2):
            with connect_cluster(worker_count, None) as client:
                for name, workload in workloads.items():
                    best[name, worker_count] = min(workload(client) for _ in range(ROUNDS))
    reporting.print_heading(f"Best of {ROUNDS}, in seconds", "Work", "One worker", "Two", "Ratio")
    for name in workloads:
        one_s, two_s = best[name, 1], best[name, 2]
        reporting.print_row([name, f"{one_s:.1f}", f"{two_s:.1f}", f"{one_s / two_s:.2f}"])
        if name != "a keyed topic":
            targets.add_lower_bound(f"Two workers over one, on {name}", one_s / two_s, 1.6)


def main() -> None:
    parts = {"keys": benchmark_keys, "workers": benchmark_workers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", nargs=3, help=argparse.SUPPRESS)
    arguments = reporting.parse_arguments(parser, parts)
    tune_process()
    if arguments.memory:
        print_memory_per_key(*arguments.memory)
        return
    shared_data.exit_if_missing()
    targets = reporting.Targets()
    with tempfile.TemporaryDirectory() as directory:
        for name in arguments.parts:
            parts[name](Path(directory), targets)
    targets.print_and_exit()


if __name__ == "__main__":
    main()
