"""Option handling and input for the public functions that process a whole trace."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from streampred.api.factory import open_bounded_input
from streampred.config import OptionSet, RunConfig, load_config
from streampred.data import Forecast, Links, Outcome
from streampred.processing import ProcessorFactory, check_key_count
from streampred_connectors.bounded_input import BoundedInput

type OnProgress = Callable[[float], None] | None  # receives the completed fraction
type OnRejects = Callable[[list[Any]], None] | None  # receives invalid rows
type OnLinks = Callable[[str | None, Links], None] | None  # receives a stream key and its batch
type OnScore = Callable[[Forecast, Outcome], None] | None

_NON_OPTION_PARAMETERS = (
    "source",
    "sources",
    "options",
    "on_progress",
    "on_rejects",
    "on_score",
    "on_links",
)


def collect_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options among a public function's `arguments`, which are its initial `locals()`.

    The positional `source` and the callbacks are omitted, and `**options` is merged in. That keeps
    the option `source`, a column header, separate from the parameter. Iterators become lists, so
    the result can be loaded more than once.

    >>> collect_options({"source": "links.csv", "window": 60, "options": {"source": "from"}})
    {'window': 60, 'source': 'from'}
    """
    named = {name: arguments[name] for name in arguments if name not in _NON_OPTION_PARAMETERS}
    return {
        name: list(value) if isinstance(value, Iterator) else value
        for name, value in (named | arguments["options"]).items()
    }


def open_trace(
    arguments: Mapping[str, Any], accepted: OptionSet, keyed: bool = False
) -> tuple[BoundedInput, RunConfig]:
    """Validate the options among `arguments`, as in `collect_options`, and open their `source`."""
    config = load_config(collect_options(arguments), accepted)
    callbacks = {name: arguments[name] for name in ("on_progress", "on_rejects")}
    return open_bounded_input(arguments["source"], config, keyed=keyed, **callbacks), config


def read_traces(source: BoundedInput, factory: ProcessorFactory) -> dict[str | None, list[Links]]:
    """Return the sorted link batches of each stream key, in key order.

    A source without keys has the single key None.
    """
    traces: defaultdict[str | None, list[Links]] = defaultdict(list)
    for links in source.read_sorted():
        if links.keys:
            check_key_count(len(links.keys.names), factory.config.runtime.max_keys)
            for stream_key, key_links in links.group_by_key():
                zone = factory.zones.get(stream_key, factory.schedule.zone)
                key_links.style = replace(key_links.style, zone=zone)
                traces[stream_key].append(key_links.compact_labels())
        elif links:
            traces[None].append(links.compact_labels())
    if not traces:
        raise source.create_no_links_error()
    return {stream_key: traces[stream_key] for stream_key in sorted(traces, key=str)}
