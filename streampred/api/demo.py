"""The simulated school as a live run, with every option that the dashboard has a panel for."""

import os
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from streampred.api.run import run_stream
from streampred.config.loader import load_config
from streampred.protocols import Processor, UpdateSubscriber
from streampred_connectors.simulation.school_feed import CLASS_BY_PUPIL, SchoolFeed


def run_live_demo(
    subscriber: UpdateSubscriber, window: str, on_end: Callable[[Processor], None] | None = None
) -> None:
    """Only `subscriber` receives the results. `on_end` is as in `run_stream`."""
    with TemporaryDirectory() as directory:
        options = {
            "window": window,
            "horizon": "24h",
            "groups": CLASS_BY_PUPIL,
            "rank": True,
            "alerts": str(Path(directory, "alerts.jsonl")),
            "to": os.devnull,
            "json": True,
            "top": 1,
        }
        config = load_config(options, list(options))
        run_stream([], config, source=SchoolFeed(), subscriber=subscriber, on_end=on_end)
