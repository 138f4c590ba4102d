"""Measure the cost of an alert for a webhook, with an empty outbox and with large backlogs."""

import json
import logging
import tempfile
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import polars as pl

from brokers import wait_until
from streampred_connectors.sink_registry import SinkTarget
from streampred_connectors.webhook.outbox import Outbox

ALERT_COUNT = 500
ALERT = {"time": 60, "kind": "burst", "status": "open", "u": "ann", "v": "bob", "observed": 40}
ALERT |= {"expected": 0.5, "reason": "40 links in this window, where 0.5 were expected"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.is_available.wait()
        self.server.received_times.append(time.perf_counter())
        self.send_response_only(204)
        self.end_headers()


def measure_costs(backlog_size: int, directory: Path) -> tuple[float, float]:
    """Return the milliseconds to write an alert while the receiver hangs, and to deliver one."""
    with closing(Outbox(directory)) as outbox:
        outbox.add_alerts(json.dumps({"id": -1 - n} | ALERT).encode() for n in range(backlog_size))
    frames = [pl.DataFrame([{"id": index} | ALERT]) for index in range(ALERT_COUNT)]
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.is_available, server.received_times = threading.Event(), []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        with SinkTarget(url, is_for_alerts=True, state_directory=directory).open_sink() as sink:
            started_at = time.perf_counter()
            for frame in frames:
                sink.write_frame(frame)
            write_s = time.perf_counter() - started_at
            server.is_available.set()
            wait_until(lambda: len(server.received_times) >= ALERT_COUNT)
            sink.prepare_shutdown()
        server.shutdown()
    delivery_s = server.received_times[ALERT_COUNT - 1] - server.received_times[0]
    return 1000 * write_s / ALERT_COUNT, 1000 * delivery_s / (ALERT_COUNT - 1)


def main() -> None:
    logging.disable(logging.WARNING)  # each backlog is left undelivered
    print("| Backlog | Write, ms per alert | Delivery, ms per alert |\n|--:|--:|--:|")
    for backlog_size in (0, 10_000, 300_000):
        with tempfile.TemporaryDirectory() as directory:
            write_ms, delivery_ms = measure_costs(backlog_size, Path(directory))
        print(f"| {backlog_size:,} | {write_ms:.1f} | {delivery_ms:.1f} |", flush=True)


if __name__ == "__main__":
    main()
