"""Measure the server's latency and overhead, and a report's size. Run on an idle machine."""

import argparse
import http.client
import json
import re
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import polars as pl

import browsing
import reporting
import shared_data
from benchmark import COMMAND, capture_stdout

QUERY_COUNT, NODE_COUNT, CLIENT_COUNT, ROUND_COUNT = 2000, 100_000, 20, 11
GROUP_COUNT, PANEL_QUERY_COUNT = 50, 50
DASHBOARD_ROUTES = [
    *("forecast?limit=12", "horizon", "matrix", "network"),
    *("scores?limit=336&annotate=true", "weights", "nodes?limit=5"),
]
# A request's index replaces the braces, so that its response is not cached.
PANEL_ROUTES = [
    *("horizon", "groups?size=1{:02}", "network?limit=1{:02}"),
    *("alerts?limit=1{}", "clocks", "nodes?search=badge-1{}"),
]


class ApiClient(http.client.HTTPConnection):
    def get_json(self, route: str):
        self.request("GET", f"/api/{route}")
        response = self.getresponse()
        body = json.loads(response.read())
        if response.status != 200:
            raise OSError(f"{route}: {body}")
        return body


@contextmanager
def start_server(path: Path, model: str, top: int, *other_options: object):
    options = f"--window 60 --model {model} --top {top} --serve 127.0.0.1:0".split()
    command = [*COMMAND, "run", path, *options, *other_options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            port = int(re.search(rb":(\d+)$", process.stderr.readline().strip())[1])
            with closing(ApiClient("127.0.0.1", port)) as client:
                yield process, client
        finally:
            process.kill()


def write_links(
    directory: Path, link_count: int, node_count: int, duration_s: int, hub_fraction: float = 0.0
) -> Path:
    rng = np.random.default_rng(0)
    u, v = rng.integers(node_count, size=(2, link_count))
    u[rng.random(link_count) < hub_fraction] = 0
    frame = pl.DataFrame({"t": np.arange(link_count) * duration_s // link_count, "u": u, "v": v})
    frame = frame.with_columns(pl.format("badge-{}", column).alias(column) for column in "uv")
    frame.write_parquet(path := directory / f"{link_count}-{node_count}.parquet")
    return path


def wait_for_end(client: ApiClient) -> None:
    while client.get_json("status")["state"] != "ended":
        time.sleep(0.2)


def time_requests_ms(client: ApiClient, routes: list[str]) -> np.ndarray:
    times = [time.perf_counter()]
    for route in routes:
        client.get_json(route)
        times.append(time.perf_counter())
    return 1000 * np.diff(times)


def measure_queries(directory: Path, targets: reporting.Targets) -> None:
    path = write_links(directory, 2_200_000, NODE_COUNT, 120, hub_fraction=0.02)
    rng = np.random.default_rng(1)
    reporting.print_heading("Query latency, ms", "Model and query", "Pairs", "Median", "p99")
    for model in ("adaptive", "persistence"):
        with start_server(path, model, top=1) as (_, client):
            wait_for_end(client)
            forecast = client.get_json(f"forecast?limit={QUERY_COUNT}")
            ids = rng.integers(1, NODE_COUNT, size=QUERY_COUNT).tolist()
            for query_type, routes in {
                "pair": [f"pair?u={row['u']}&v={row['v']}" for row in forecast["rows"]],
                "unlisted pair": [f"pair?u=badge-{n}&v=badge-{n - 1}" for n in ids],
                "node": [f"forecast?node=badge-{n}" for n in ids],
                "hub node": ["forecast?node=badge-0"] * 500,
            }.items():
                label = f"{model}, {query_type}"
                median_ms, p99_ms = np.percentile(time_requests_ms(client, routes), [50, 99])
                reporting.print_row(
                    [label, f"{forecast['pairs']:,}", f"{median_ms:.1f}", f"{p99_ms:.1f}"]
                )
                targets.add_upper_bound(f"p99 latency of {label}, ms", p99_ms, 10)
            with (
                browsing.launch_browser() as browser,
                browsing.open_monitored_page(browser) as page,
            ):
                started_at = time.perf_counter()
                page.goto(f"http://127.0.0.1:{client.port}")
                page.locator("#top-pairs tbody tr").first.click()
                page.wait_for_selector("#history svg")
                targets.add_upper_bound(
                    f"Page and pair load time with {model}, s", time.perf_counter() - started_at, 5
                )


def measure_panels(directory: Path, targets: reporting.Targets) -> None:
    """A route's first request for a forecast scans all pairs, and later ones reuse the result."""
    path = write_links(directory, 2_200_000, NODE_COUNT, 120, hub_fraction=0.02)
    groups_path, alerts_path = directory / "groups.csv", directory / "alerts.jsonl"
    rows = (f"badge-{node},group-{node % GROUP_COUNT}\n" for node in range(NODE_COUNT))
    groups_path.write_text("node,group\n" + "".join(rows))
    options = "--groups", groups_path, "--alerts", alerts_path
    reporting.print_heading("Panel latency with adaptive, ms", "Route", "First", "Later, median")
    with start_server(path, "adaptive", 1, *options) as (_, client):
        wait_for_end(client)
        for template in PANEL_ROUTES:
            routes = list(map(template.format, range(PANEL_QUERY_COUNT)))
            first_ms, *later_ms = time_requests_ms(client, routes)
            name = template.partition("?")[0]
            reporting.print_row([name, f"{first_ms:.1f}", f"{np.median(later_ms):.1f}"])
            targets.add_upper_bound(f"First request for {name}, ms", first_ms, 1000)


def poll_like_dashboard(port: int, stop: threading.Event) -> None:
    with closing(ApiClient("127.0.0.1", port)) as client:
        previous_start = None
        while not stop.wait(0.5):
            start = (client.get_json("status")["stream"] or {}).get("start")
            for route in DASHBOARD_ROUTES if start not in (None, previous_start) else ():
                client.get_json(route)
            previous_start = start


def poll_continuously(port: int, stop: threading.Event) -> None:
    with closing(ApiClient("127.0.0.1", port)) as client:
        while not stop.is_set():
            client.get_json("forecast?limit=100")


def measure_ingestion_seconds(path: Path, model: str, run_client) -> float:
    """Time the run after its first forecast, and extrapolate to all links."""
    stop = threading.Event()
    with start_server(path, model, top=10) as (process, client), ExitStack() as stack:
        while not (stream := client.get_json("status")["stream"]) or stream["start"] is None:
            time.sleep(0.05)
        started_at = time.perf_counter()
        if run_client:
            # One client sends requests and never reads the responses.
            stalled = stack.enter_context(socket.create_connection(("127.0.0.1", client.port)))
            request = b"GET /api/%s HTTP/1.1\r\nHost: localhost\r\n\r\n"
            stalled.sendall(request % b"forecast?limit=10000" * 20 + request % b"events")
            for _ in range(CLIENT_COUNT - 1):
                threading.Thread(target=run_client, args=(client.port, stop)).start()
        match = next(filter(None, map(re.compile(rb"([\d,]+) links,").search, process.stderr)))
        elapsed_s = time.perf_counter() - started_at
        stop.set()
        time.sleep(1)
    return elapsed_s / (1 - stream["links"] / int(match[1].replace(b",", b"")))


def measure_client_overhead(directory: Path, targets: reporting.Targets) -> None:
    reporting.print_heading(
        f"Ingestion time with {CLIENT_COUNT} clients, relative to no clients",
        "Model",
        "Dashboards",
        "Continuous polling",
    )
    for model, link_count in (("adaptive", 800_000), ("linear", 8_000_000)):
        path = write_links(directory, link_count, 2000, link_count // 60)
        seconds = np.array(
            [
                [
                    measure_ingestion_seconds(path, model, run_client)
                    for run_client in (None, poll_like_dashboard, poll_continuously)
                ]
                for _ in range(ROUND_COUNT)
            ]
        )
        ratios = np.median(seconds[:, 1:] / seconds[:, :1], axis=0)
        reporting.print_row([model, *ratios])
        targets.add_upper_bound(
            f"Relative ingestion time of {model} with dashboards", ratios[0], 1.1
        )


def measure_report(directory: Path, targets: reporting.Targets) -> None:
    path, options = directory / "report.html", ["--columns", "t,u,v", "--window", "1h"]
    capture_stdout(
        [
            *COMMAND,
            "backtest",
            shared_data.get_stream_path("mit_reality"),
            *options,
            "--report",
            path,
        ]
    )
    with browsing.launch_browser() as browser, browsing.open_monitored_page(browser) as page:
        started_at = time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector("[data-drawn]")
        targets.add_upper_bound(
            "Report render time, mit_reality 1h, s", time.perf_counter() - started_at, 2
        )
    targets.add_upper_bound("Report size, MB", path.stat().st_size / 1e6, 2)


def main() -> None:
    parts = {
        "queries": measure_queries,
        "panels": measure_panels,
        "clients": measure_client_overhead,
        "report": measure_report,
    }
    arguments = reporting.parse_arguments(argparse.ArgumentParser(description=__doc__), parts)
    shared_data.exit_if_missing()
    targets = reporting.Targets()
    with tempfile.TemporaryDirectory() as directory:
        for name in arguments.parts:
            parts[name](Path(directory), targets)
    targets.print_and_exit()


if __name__ == "__main__":
    main()
