"""Writing links to a sink, paced by their own times."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain

from streampred.api.factory import create_sink_target, open_bounded_input
from streampred.api.link_tables import read_sorted_links, tabulate_links
from streampred.config import RunConfig
from streampred.data import Links, Names
from streampred.runner.log_throttle import OnRejects
from streampred_connectors.bounded.pacing import pace_batches, parse_speed
from streampred_connectors.sink_registry import SinkTarget


def replay_trace(sources: Sequence[str], config: RunConfig, on_rejects: OnRejects | None) -> int:
    """Read and validate the whole trace, write its links, and return their number."""
    trace = open_bounded_input(sources, config, keyed=True, on_rejects=on_rejects)
    target = create_sink_target(config.output.to, config, sources)
    batches, whole_times = read_sorted_links(trace)
    return _write_links(batches, target, config, whole_times)


def write_simulated_links(batches: Iterable[Links], config: RunConfig) -> int:
    return _write_links(batches, create_sink_target(config.output.to, config), config, True)


def _write_links(
    batches: Iterable[Links], target: SinkTarget, config: RunConfig, whole_times: bool
) -> int:
    speed, link_count, names, labels = parse_speed(config.source.speed), 0, Names(), None
    with target.open_sink(append=speed < math.inf) as sink:
        for links, _ in pace_batches(chain.from_iterable(map(Links.expand_counts, batches)), speed):
            if len(links):
                if links.labels is not labels:
                    names, labels = links.build_names(), links.labels
                sink.write_frame(tabulate_links(links, names, whole_times))
                link_count += len(links)
    return link_count
