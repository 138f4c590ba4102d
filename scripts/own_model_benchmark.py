"""Measure the conversions between a model's own ids and node keys, in rows per CPU second."""

import time
from collections.abc import Callable

import numpy as np
import polars as pl

from streampred import Prediction
from streampred.data import Links
from streampred.data.id_pairs import read_pair_table
from streampred.data.stream_ids import NamedLinks, StreamIds

ROW_COUNT, NODE_COUNT, RUN_COUNT = 200_000, 10_000, 3


def measure_rate(convert: Callable[[], object]) -> str:
    durations_s = []
    for _ in range(RUN_COUNT):
        started_s = time.process_time()
        convert()
        durations_s.append(time.process_time() - started_s)
    return f"{ROW_COUNT / min(durations_s) / 1e6:.1f}M"


def measure_conversions(id_type: type[pl.DataType]) -> dict[str, str]:
    rng = np.random.default_rng(0)
    u, v = (pl.Series(rng.integers(NODE_COUNT, size=ROW_COUNT)).cast(id_type) for _ in range(2))
    batch = Links.from_columns(np.arange(ROW_COUNT), u, v, keeps_self_loops=True)
    ids = StreamIds(batch.build_names(), directed=False)
    links = NamedLinks.from_links(batch, ids)
    frame = links.to_polars().select("u", "v", links=1.0)
    links_by_pair = links.to_dict()

    def encode_table(table: object) -> None:
        pairs, columns = read_pair_table(table)
        ids.encode_prediction(Prediction(pairs, **columns), pairs, keeps_self_loops=True)

    return {
        "links.to_polars()": measure_rate(links.to_polars),
        "list(links)": measure_rate(lambda: list(links)),
        "links.to_dict()": measure_rate(links.to_dict),
        "Prediction(frame)": measure_rate(lambda: encode_table(frame)),
        "Prediction(dict)": measure_rate(lambda: encode_table(links_by_pair)),
    }


if __name__ == "__main__":
    integer_rates, string_rates = map(measure_conversions, (pl.Int64, pl.String))
    print("| Conversion | Integer ids | String ids |\n|---|---|---|")
    for name, rate in integer_rates.items():
        print(f"| `{name}` | {rate} | {string_rates[name]} |")
