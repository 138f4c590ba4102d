"""Measure the throughput of POST /api/links, and count links through SIGKILLs.

Run it on an idle machine. The peer is a FastAPI route that only parses, appends and syncs a body.
"""

import argparse
import http.client
import os
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import psutil
from fastapi import FastAPI, Request

import posting
import reporting

BATCH_SIZE, WARM_UP_COUNT, REQUEST_COUNT = 1000, 300, 2000
NODE_COUNT, PAIR_COUNT = 1000, 10_000
LINKS_PER_WINDOW, START_S = 100_000, 1_704_067_200
TARGET_LINKS_PER_SECOND, KILL_COUNT = 200_000, 50
CASES = [  # the server, the body's format, the number of clients and their library
    ("peer", "objects", 1, "http.client"),
    ("serve", "objects", 1, "http.client"),
    ("serve", "objects", 1, "httpx"),
    ("serve", "objects, ISO times", 1, "http.client"),
    ("serve", "lines", 1, "http.client"),
    ("serve", "arrays", 1, "http.client"),
    ("peer", "objects", 4, "http.client"),
    ("serve", "objects", 4, "http.client"),
]


def create_peer_app() -> FastAPI:
    app, journal = FastAPI(), os.open("journal", os.O_WRONLY | os.O_CREAT)

    @app.get("/ready")
    async def get_readiness() -> None: ...

    @app.post("/api/links")
    async def post_links(request: Request) -> dict[str, int]:
        rows = msgspec.json.decode(body := await request.body())
        os.write(journal, body)
        os.fsync(journal)
        return {"accepted": len(rows)}

    return app


def start_peer(directory: Path, port: int):
    command = [sys.executable, "-m", "uvicorn", "--factory", "ingest_benchmark:create_peer_app"]
    options = ["--app-dir", str(Path(__file__).resolve().parent), "--no-access-log"]
    return posting.start_process([*command, *options, "--port", str(port)], directory, port)


def start_service(directory: Path, port: int):
    return posting.start_service(directory, port, "--window 1h")


def generate_bodies(body_format: str) -> list[bytes]:
    rng, link_count = np.random.default_rng(0), (WARM_UP_COUNT + REQUEST_COUNT) * BATCH_SIZE
    pairs = rng.integers(NODE_COUNT, size=(PAIR_COUNT, 2))
    u, v = pairs[rng.integers(PAIR_COUNT, size=link_count)].T
    times = START_S + np.arange(link_count) * 3600 // LINKS_PER_WINDOW
    iso_times = pl.from_epoch("t").dt.strftime("%FT%TZ")
    frame = pl.DataFrame({"t": times, "u": u, "v": v}).select(
        t=iso_times if body_format == "objects, ISO times" else "t",
        u=pl.format("host-{}", "u"),
        v=pl.format("service-{}", "v"),
    )
    batches = frame.iter_slices(BATCH_SIZE)
    if body_format == "arrays":
        return [msgspec.json.encode(batch.rows()) for batch in batches]
    write_text = pl.DataFrame.write_ndjson if body_format == "lines" else pl.DataFrame.write_json
    return [write_text(batch).encode() for batch in batches]


def post_bodies(port: int, bodies: Iterator[bytes], library: str) -> list[float]:
    """Post `bodies`, which clients may share, on one connection. Return the latencies."""
    latencies_s, connection = [], http.client.HTTPConnection("127.0.0.1", port)
    with closing(connection), posting.create_client(port) as client:
        for body in bodies:
            headers, started_at = {"Idempotency-Key": uuid.uuid4().hex}, time.perf_counter()
            if library == "httpx":
                text = client.post("/api/links", content=body, headers=headers).content
            else:
                connection.request("POST", "/api/links", body, headers)
                text = connection.getresponse().read()
            latencies_s.append(time.perf_counter() - started_at)
            assert msgspec.json.decode(text).get("accepted") == BATCH_SIZE, text
    return latencies_s


def get_cpu_time_s(pid: int) -> float:
    process = psutil.Process(pid)
    return sum(sum(member.cpu_times()[:2]) for member in (process, *process.children()))


def measure_case(server: str, body_format: str, client_count: int, library: str) -> float:
    """Print the case's row, and return its links per second."""
    bodies, port = iter(generate_bodies(body_format)), posting.find_free_port()
    start_server = start_peer if server == "peer" else start_service
    with (
        tempfile.TemporaryDirectory() as directory,
        start_server(Path(directory), port) as process,
        ThreadPoolExecutor(client_count) as pool,
    ):
        post_bodies(port, islice(bodies, WARM_UP_COUNT), library)
        started_at, start_cpu_s = time.monotonic(), get_cpu_time_s(process.pid)
        futures = [pool.submit(post_bodies, port, bodies, library) for _ in range(client_count)]
        latencies_s = np.concatenate([future.result() for future in futures])
        rate = REQUEST_COUNT * BATCH_SIZE / (time.monotonic() - started_at)
        cpu_s = (get_cpu_time_s(process.pid) - start_cpu_s) / REQUEST_COUNT
    durations = (f"{1000 * value:.1f}" for value in (*np.percentile(latencies_s, [50, 99]), cpu_s))
    clients = f"{client_count} of {library}"
    reporting.print_row([server, body_format, clients, f"{rate:,.0f}", *durations])
    return rate


def measure_throughput(targets: reporting.Targets) -> None:
    columns = "Server", "Body", "Clients", "Links a second", "Median ms", "p99 ms", "CPU ms"
    reporting.print_heading(f"Posts of {BATCH_SIZE:,} links", *columns)
    for server, *case in CASES:
        rate = measure_case(server, *case)
        if server == "serve":
            label = f"Links a second: {', '.join(map(str, case))}"
            targets.add_lower_bound(label, rate, TARGET_LINKS_PER_SECOND)


def measure_crashes(targets: reporting.Targets) -> None:
    with tempfile.TemporaryDirectory() as directory:
        acknowledged, counted, replayed_count = posting.run_crash_trial(Path(directory), KILL_COUNT)
    columns = "SIGKILLs", "Acknowledged links", "Counted links", "Replayed responses"
    reporting.print_heading("Retries through crashes", *columns)
    counts = KILL_COUNT, acknowledged.total(), counted.total(), replayed_count
    reporting.print_row(f"{count:,}" for count in counts)
    targets.add_upper_bound("Links lost", (acknowledged - counted).total(), 0)
    targets.add_upper_bound("Links counted twice", (counted - acknowledged).total(), 0)


PARTS = {"throughput": measure_throughput, "crashes": measure_crashes}


def main() -> None:
    arguments = reporting.parse_arguments(argparse.ArgumentParser(description=__doc__), PARTS)
    targets = reporting.Targets()
    for part in arguments.parts:
        PARTS[part](targets)
    targets.print_and_exit()


if __name__ == "__main__":
    main()
