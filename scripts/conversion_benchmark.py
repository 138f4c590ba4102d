"""Measures the conversions of a forecast of a million pairs, beside NetworkX's own."""

from collections.abc import Callable

import networkx as nx
import numpy as np
import polars as pl

from benchmark import measure_best_seconds
from reporting import print_heading, print_row
from streampred import Engine, Forecast

LINK_COUNT, NODE_COUNT = 1_000_000, 100_000


def create_forecast(id_type: type[pl.DataType], link_count: int) -> Forecast:
    endpoints = np.random.default_rng(0).integers(NODE_COUNT, size=(2, link_count))
    u, v = (pl.Series(ids) for ids in endpoints)
    if id_type is pl.String:
        u, v = ("node-" + ids.cast(pl.String) for ids in (u, v))
    engine = Engine(60, model="persistence")
    engine.update_many(np.zeros(link_count), u, v)
    return engine.forecast()


def list_conversions(forecast: Forecast) -> dict[str, Callable[[], object]]:
    nodelist = forecast.nodes[::-1]
    return {
        "to_polars": forecast.to_polars,
        "to_pandas": forecast.to_pandas,
        "to_scipy": forecast.to_scipy,
        "to_scipy with nodelist": lambda: forecast.to_scipy(nodelist),
        "to_networkx": forecast.to_networkx,
        "from_pandas_edgelist": lambda: nx.from_pandas_edgelist(
            forecast.to_pandas().eval("weight = links"), "u", "v", ["links", "weight"]
        ),
    }


def main() -> None:
    rows = []
    for id_type in (pl.Int64, pl.String):
        for convert in list_conversions(create_forecast(id_type, 100)).values():
            convert()  # imports the libraries and compiles the kernels
        conversions = list_conversions(create_forecast(id_type, LINK_COUNT))
        rows.append([id_type, *map(measure_best_seconds, conversions.values())])
    print_heading(f"Seconds for {LINK_COUNT:,} pairs", "Ids", *conversions)
    for row in rows:
        print_row(row)


if __name__ == "__main__":
    main()
