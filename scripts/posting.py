"""A `streampred serve` process on 127.0.0.1, and clients that retry while it is killed."""

import itertools
import json
import random
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import polars as pl

_START_TIMEOUT_S, _RETRY_INTERVAL_S = 300, 0.02
_BATCH_SIZE, _PAIR_COUNT = 100, 500
_WINDOW_S = 10**6  # all the links of a crash trial are in the first window


class CrashResult(NamedTuple):
    acknowledged_counts: Counter  # links by pair
    forecast_counts: Counter  # the same, as the run counted them
    replayed_count: int  # retries of a request that had been counted, but whose response was lost


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_port_closed(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def create_client(port: int) -> httpx.Client:
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)


@contextmanager
def start_process(command: list[str], directory: Path, port: int):
    """Yield the process once its /ready succeeds, and send it SIGKILL afterwards."""
    log_path, deadline = directory / "server.log", time.monotonic() + _START_TIMEOUT_S
    with (
        log_path.open("wb") as log,
        subprocess.Popen(command, cwd=directory, stdout=log, stderr=log) as process,
    ):
        try:
            with create_client(port) as client:
                while not _is_ready(client):
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"the server did not start: {log_path.read_text()}")
                    time.sleep(_RETRY_INTERVAL_S)
            yield process
        finally:
            process.kill()


def start_service(directory: Path, port: int, options: str):
    arguments = f"-m streampred serve --state state --serve {port} {options}"
    return start_process([sys.executable, *arguments.split()], directory, port)


def run_crash_trial(directory: Path, kill_count: int, max_uptime_s: float = 3.0) -> CrashResult:
    """Post from three clients through `kill_count` SIGKILLs, and then close the window.

    The `persistence` model's forecast is then the run's count for each pair.
    """
    port, rng, has_ended = find_free_port(), random.Random(0), threading.Event()
    options = f"--window {_WINDOW_S} --model persistence --directed --to forecasts.csv --idle 1d"
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(_post_batches, port, index, has_ended) for index in range(3)]
        try:
            for _ in range(kill_count):
                with start_service(directory, port, options):
                    time.sleep(rng.uniform(0.1, max_uptime_s))
        finally:
            has_ended.set()
        with start_service(directory, port, options) as process, create_client(port) as client:
            results = [future.result() for future in futures]
            rows = [[_WINDOW_S + 100 + n, f"x{n}", f"y{n}"] for n in range(2000)]
            client.post("/api/links", json=rows).raise_for_status()
            process.terminate()
            process.wait()
    forecast_rows = pl.read_csv(directory / "forecasts.csv").select("u", "v", "links").rows()
    return CrashResult(
        sum((counts for counts, _ in results), Counter()),
        Counter({(u, v): round(links) for u, v, links in forecast_rows}),
        sum(replayed_count for _, replayed_count in results),
    )


def _is_ready(client: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return client.get("/ready").is_success
    return False


def _post_batches(port: int, client_index: int, has_ended: threading.Event) -> tuple[Counter, int]:
    """Return the acknowledged links by pair, and the number of replayed responses."""
    rng, counts, replayed_count = random.Random(client_index), Counter(), 0
    with create_client(port) as client:
        for batch_index in itertools.takewhile(lambda _: not has_ended.is_set(), itertools.count()):
            pairs = [(f"u{n}", f"v{n}") for n in rng.choices(range(_PAIR_COUNT), k=_BATCH_SIZE)]
            body = json.dumps([{"t": 1000, "u": u, "v": v} for u, v in pairs])
            response = _post_with_retries(client, body, f"{client_index}-{batch_index}")
            if response.json()["accepted"] != len(pairs):
                raise RuntimeError(f"expected {len(pairs)} accepted links: {response.text}")
            counts.update(pairs)
            replayed_count += "Idempotent-Replayed" in response.headers
    return counts, replayed_count


def _post_with_retries(client: httpx.Client, body: str, idempotency_key: str) -> httpx.Response:
    deadline, headers = time.monotonic() + _START_TIMEOUT_S, {"Idempotency-Key": idempotency_key}
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            return client.post("/api/links", content=body, headers=headers).raise_for_status()
        time.sleep(_RETRY_INTERVAL_S)
    raise TimeoutError(f"no response within {_START_TIMEOUT_S} s")
