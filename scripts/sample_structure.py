"""Compares the graphs of sampled days with those of the real days that were forecast.

Each day is forecast at midnight, as one window or as 24. A trace's groups are the communities of
its whole graph. Each cell has the sampled mean, then the real mean, over the days.
"""

import argparse
import time
from collections.abc import Iterator
from typing import NamedTuple

import networkx as nx
import numpy as np
import polars as pl
from scipy import sparse

import reporting
import shared_data
from streampred import Engine, Forecast
from streampred.data.samples import build_sample_frame
from streampred_connectors.simulation.school import School

DAY = 86_400
DAY_COUNT, SAMPLE_COUNT = 5, 40
MAX_ERROR = 0.2
COLUMNS = ("Within groups", "Transitivity", "Degree", "Pairs", "Repeated", "Links")


class Stream(NamedTuple):
    directory: str = "streams"
    day_count: int = 1000  # later days are not read
    directed: bool = False


STREAMS = {
    "highschool2012": Stream(),
    "primaryschool": Stream(),
    "hospital": Stream(),
    "invs15": Stream(),
    "malawi": Stream(),
    "email_eu_core": Stream(day_count=60, directed=True),
    "wikipedia": Stream(day_count=12),
    "edinburgh_bikes": Stream("periodic", 200, directed=True),
    "simulated": Stream(),
}


def read_links(name: str) -> tuple[pl.DataFrame, dict[int, int]]:
    """Return the links of the stream `name` without self-loops, and each node's group."""
    stream = STREAMS[name]
    if name == "simulated":
        school = School(turnover=0)
        links = pl.concat(
            pl.DataFrame({"t": day.t_us // 10**6, "u": day.u, "v": day.v}) for day in school
        )
        groups = {node: node // school.group_size for node in range(school.nodes)}
        return links.filter(pl.col("u") != pl.col("v")), groups
    path = shared_data.SHARED_DIRECTORY / "data" / stream.directory / f"{name}.tsv.gz"
    links = pl.read_csv(path, separator="\t", has_header=False, new_columns=["t", "u", "v"])
    days = pl.col("t") // DAY
    links = links.filter(pl.col("u") != pl.col("v"), days < days.min() + stream.day_count)
    graph = nx.Graph(links.select("u", "v").rows())
    communities = nx.community.louvain_communities(graph, seed=0)
    return links, {node: index for index, nodes in enumerate(communities) for node in nodes}


def forecast_days(
    links: pl.DataFrame, window: int, **options: object
) -> Iterator[tuple[list[Forecast], pl.DataFrame]]:
    """Yield the forecasts and the links of the last busy days, none of which is the first."""
    days = links.with_columns(day=pl.col("t") // DAY).partition_by("day")
    min_link_count = np.median([len(day) for day in days]) / 2
    indices = [index for index, day in enumerate(days) if index and len(day) >= min_link_count]
    engine = Engine(window=window, **options)
    for index, day in enumerate(days):
        if index in indices[-DAY_COUNT:]:
            engine.advance(day["day"][0] * DAY)
            yield list(engine.forecast_horizon(DAY)), day
        engine.update_many(day["t"], day["u"], day["v"])


def measure_day(links: pl.DataFrame, groups: dict[int, int], window: int) -> list[float]:
    """Return the figures of `COLUMNS` for one day, ignoring directions."""
    active = links.select(
        window=pl.col("t") // window, u=pl.min_horizontal("u", "v"), v=pl.max_horizontal("u", "v")
    ).unique()
    repeats = active.join(active.with_columns(pl.col("window") + 1), on=["window", "u", "v"])
    edges = active.select("u", "v").unique().to_numpy()
    nodes, ranks = np.unique(edges, return_inverse=True)
    matrix = sparse.csr_array((np.ones(len(edges)), ranks.T), shape=(len(nodes),) * 2)
    matrix += matrix.T
    degrees = matrix.sum(axis=1)
    node_groups = np.array([groups[node] for node in nodes.tolist()])[ranks]
    return [
        np.mean(node_groups[:, 0] == node_groups[:, 1]),
        (matrix @ matrix * matrix).sum() / max(degrees @ (degrees - 1), 1),
        degrees.mean(),
        len(edges),
        len(repeats) / len(active),
        len(links),
    ]


def compare_day(
    forecasts: list[Forecast], links: pl.DataFrame, groups: dict[int, int], window: int
) -> list[float]:
    """Return the sampled and the real figures, then three on the samples' totals and cost."""
    start_seconds = time.process_time()
    frame = build_sample_frame(forecasts, SAMPLE_COUNT, seed=0)
    seconds = time.process_time() - start_seconds
    sampled = [measure_day(sample, groups, window) for sample in frame.partition_by("sample")]
    totals = np.zeros((SAMPLE_COUNT, len(forecasts)))
    np.add.at(totals, (frame["sample"], (frame["t"] - forecasts[0].start) // window), 1)
    expected = np.array([part.prediction.expected.sum() + part.unlisted for part in forecasts])
    low, high = np.array([part.total_interval for part in forecasts]).T
    widths = np.ptp(np.quantile(totals, [0.1, 0.9], axis=0), axis=0)
    return [
        *np.mean(sampled, axis=0),
        *measure_day(links, groups, window),
        len(frame) / SAMPLE_COUNT / expected.sum(),
        widths.sum() / (high - low).sum(),
        seconds,
    ]


def format_figures(figures: np.ndarray) -> list[str]:
    sampled, real, others = np.split(figures, [len(COLUMNS), 2 * len(COLUMNS)])
    digits = (2, 2, 1, 0, 2, 0)
    cells = [f"{a:.{n}f} / {b:.{n}f}" for a, b, n in zip(sampled, real, digits, strict=True)]
    return cells + [f"{value:.2f}" for value in others]


def main() -> None:
    names = reporting.parse_arguments(argparse.ArgumentParser(description=__doc__), STREAMS).parts
    shared_data.exit_if_missing()
    targets, other_columns = reporting.Targets(), ("Over expected", "Over interval", "Seconds")
    reporting.print_heading("Sampled days", "Case", *COLUMNS, *other_columns)
    for name in names:
        links, groups = read_links(name)
        for window, uses_groups in ((DAY, False), (DAY, True), (3600, False), (3600, True)):
            options = {
                "directed": STREAMS[name].directed,
                "groups": groups if uses_groups else None,
            }
            days = forecast_days(links, window, **options)
            figures = np.mean([compare_day(*day, groups, window) for day in days], axis=0)
            label = f"{name}, {window // 3600} h{', groups' * uses_groups}"
            reporting.print_row([label, *format_figures(figures)])
            errors = np.abs((figures[:2] + 1e-3) / (figures[len(COLUMNS) :][:2] + 1e-3) - 1)
            targets.add_upper_bound(f"{label}: error of the first two", errors.max(), MAX_ERROR)
    targets.print_and_exit()


if __name__ == "__main__":
    main()
