"""Loads or compiles the kernels of a service before it reports that it is ready."""

import json
from collections import deque
from collections.abc import Iterable
from datetime import UTC, datetime

from streampred.api.factory import add_default_alert_rate, create_http_source
from streampred.config import ENGINE_OPTIONS, RunConfig, load_config
from streampred.processing import ProcessorFactory
from streampred.protocols.requests import LinkReply, LinkRequest
from streampred.runner.runner import Runner

_LINK_COUNT, _NODE_COUNT, _LINK_INTERVAL_S = 1000, 31, 20


class _SampleChannel:
    """A `RequestChannel` with two requests, which have Unix times and ISO 8601 times."""

    def __init__(self) -> None:
        times = range(0, _LINK_COUNT * _LINK_INTERVAL_S, _LINK_INTERVAL_S)
        dates = [datetime.fromtimestamp(times[-1], UTC).isoformat()] * _LINK_COUNT
        self._requests = deque(map(_create_request, (times, dates)))

    def has_request(self, timeout_s: float = 0) -> bool:
        return bool(self._requests)

    def receive_request(self) -> LinkRequest:
        return self._requests.popleft()

    def send_reply(self, reply: LinkReply) -> None:
        pass


def _create_request(times: Iterable[object]) -> LinkRequest:
    rows = [(time, f"u{index % _NODE_COUNT}", f"v{index % 7}") for index, time in enumerate(times)]
    return LinkRequest(0, json.dumps(rows).encode())


def warm_up_kernels(config: RunConfig) -> None:
    """Process sample requests, so that no client waits for the compiler and times out."""
    model = "adaptive" if config.model.model == "adaptive" else "persistence"
    options = {"window": "1h", "lateness": "1m", "model": model, "rank": config.stream.rank}
    sample_config = load_config(options, ENGINE_OPTIONS)
    if config.output.alerts is not None:
        sample_config = add_default_alert_rate(sample_config)
    source = create_http_source(_SampleChannel(), sample_config)
    for output in Runner(source, ProcessorFactory(sample_config).template).stream_outputs():
        if output is None:  # which follows the outputs of a poll
            break
