"""The links of a whole trace as tables, in time order."""

from collections.abc import Iterator
from itertools import chain

import polars as pl

from streampred.api.traces import OnProgress
from streampred.data import Links, Names
from streampred.times import SECOND_US, decode_times
from streampred_connectors.bounded.ordering import sort_by_time
from streampred_connectors.bounded_input import BoundedInput


def read_sorted_links(
    trace: BoundedInput, on_progress: OnProgress = None
) -> tuple[Iterator[Links], bool]:
    """Validate the whole trace. Return its sorted batches, and whether all times are integers."""

    def start_sorting(input_batches: Iterator[Links]) -> tuple[Iterator[Links], bool]:
        whole_times = True

        def read_batches() -> Iterator[Links]:
            nonlocal whole_times
            for links in input_batches:
                whole_times = whole_times and not (links.t_us % SECOND_US).any()
                yield links

        batches = sort_by_time(read_batches(), on_progress)
        if not len(first_batch := next(batches)):
            raise trace.create_no_links_error()
        return chain([first_batch], batches), whole_times

    return trace.process_unordered(start_sorting)


def tabulate_links(links: Links, names: Names, whole_times: bool) -> pl.DataFrame:
    """Return the columns `t`, `u` and `v`, after `key` if the links have stream keys."""
    keys = links.keys and {"key": pl.Series(links.keys.names).gather(links.keys.codes)}
    t = decode_times(links.t_us, links.style, allow_integers=whole_times)
    columns = {"t": t, "u": names.decode_keys(links.u), "v": names.decode_keys(links.v)}
    return pl.DataFrame((keys or {}) | columns)
