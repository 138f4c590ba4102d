"""Measures how often the intervals of group and node aggregates contain the actual link count.

Each interval comes from a forecast issued before its window. The public traces have no list of
groups, so theirs are the Louvain communities of the whole trace.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import networkx as nx
import numpy as np
import polars as pl

import reporting
import shared_data
from streampred import Engine, Forecast
from streampred_connectors.simulation.school import School

LEVELS = (0.8, 0.5, 0.95)
HOUR, DAY = 3600, 86_400
EARLY_DAYS = 3
MAX_EVALUATED_BOUNDARIES = 200


class Case(NamedTuple):
    stream: str  # a path in the data directory, or "school" for the simulator
    window: int
    lead_count: int
    days: int
    directed: bool = False


CASES = {
    "highschool_hourly": Case("streams/highschool2012.tsv.gz", HOUR, 24, 9),
    "highschool_daily": Case("streams/highschool2012.tsv.gz", DAY, 2, 9),
    "office_hourly": Case("streams/invs15.tsv.gz", HOUR, 24, 12),
    "village_daily": Case("streams/malawi.tsv.gz", DAY, 3, 14),
    "hospital_hourly": Case("streams/hospital.tsv.gz", HOUR, 24, 5),
    "school_hourly": Case("school", HOUR, 24, 12),
    "school_daily": Case("school", DAY, 7, 42),
    "bikes_hourly": Case("periodic/edinburgh_bikes.tsv.gz", HOUR, 24, 40, directed=True),
    "bikes_daily": Case("periodic/edinburgh_bikes.tsv.gz", DAY, 7, 320, directed=True),
    "metro": Case("periodic/hangzhou_metro.parquet", HOUR // 2, 4, 9, directed=True),
    "flights_hourly": Case("periodic/nycflights13.tsv.gz", HOUR, 24, 21, directed=True),
    "email_daily": Case("streams/email_eu_core.tsv.gz", DAY, 7, 200, directed=True),
    "messages_daily": Case("streams/collegemsg.tsv.gz", DAY, 7, 120),
}


def load_links(case: Case) -> tuple[pl.DataFrame, dict[int, str]]:
    """Return the columns `t,u,v,count` without self-loops, and each node's group."""
    path = shared_data.SHARED_DIRECTORY / "data" / case.stream
    if case.stream == "school":
        school = School(days=case.days, turnover=0)
        links = pl.concat(
            pl.DataFrame({"t": day.t_us // 10**6, "u": day.u, "v": day.v}) for day in school
        )
    elif path.suffix == ".parquet":
        links = pl.read_parquet(path)
    else:
        links = pl.read_csv(path, separator="\t", has_header=False, new_columns=list("tuv"))
    links = links if "count" in links.columns else links.with_columns(count=1)
    links = links.filter(pl.col("u") != pl.col("v"), pl.col("t") < links["t"][0] + case.days * DAY)
    if case.stream == "school":
        return links, {node: str(node // school.group_size) for node in range(school.nodes)}
    graph, ends = nx.Graph(), {"u": pl.min_horizontal("u", "v"), "v": pl.max_horizontal("u", "v")}
    pairs = links.with_columns(**ends).group_by("u", "v").agg(pl.col("count").sum().sqrt())
    graph.add_weighted_edges_from(pairs.sort("u", "v").rows())
    communities = nx.community.louvain_communities(graph, seed=0)
    return links, {node: str(i) for i, members in enumerate(communities) for node in members}


def generate_forecasts(
    case: Case, links: pl.DataFrame, groups: dict[int, str]
) -> Iterator[tuple[Forecast, int]]:
    """Yield the forecasts for the first and last leads whose windows the trace covers."""
    horizon = case.window * case.lead_count
    engine = Engine(case.window, horizon=horizon, directed=case.directed, groups=groups)
    for forecast in engine.run(links, count="count"):
        lead_index = (forecast.start_us - forecast.issued_us) // (case.window * 10**6)
        if lead_index in (0, case.lead_count - 1) and forecast.end_us <= links["t"][-1] * 10**6:
            yield forecast, lead_index


def count_links(
    forecast: Forecast, by: str, links: pl.DataFrame, groups: dict[int, str]
) -> pl.DataFrame:
    """Return `u,v,actual` for the cells of `forecast` that had a link."""
    start, end = np.searchsorted(links["t"], [forecast.start_us // 10**6, forecast.end_us // 10**6])
    links = links[start:end]
    if by == "group":
        links = links.with_columns(pl.col("u", "v").replace_strict(groups, return_dtype=pl.String))
        if not forecast.directed:
            links = links.with_columns(u=pl.min_horizontal("u", "v"), v=pl.max_horizontal("u", "v"))
    else:
        if not forecast.directed:
            links = pl.concat([links, links.with_columns(u="v", v="u")])
        links = links.with_columns(pl.lit(None, pl.Int64).alias("v" if by == "source" else "u"))
    return links.group_by("u", "v").agg(actual=pl.col("count").sum())


def measure_coverage(case: Case) -> dict[tuple[str, int], pl.DataFrame]:
    """Return by aggregate and lead the cells, with a boolean column for each level."""
    links, groups = load_links(case)
    tables, rng = defaultdict(list), np.random.default_rng(0)
    share = MAX_EVALUATED_BOUNDARIES * case.window / (case.days * DAY)
    for forecast, lead_index in generate_forecasts(case, links, groups):
        is_early = forecast.issued_us < (links["t"][0] + EARLY_DAYS * DAY) * 10**6
        is_sampled = rng.random() < share
        if not (is_early or is_sampled):
            continue
        for by in ("group", "source", "target")[: 2 + case.directed]:
            actual, columns = count_links(forecast, by, links, groups), {}
            for level in LEVELS:
                cells = forecast.aggregate_links(by, level)
                cells = cells.join(
                    actual, ["u", "v"], "left", nulls_equal=True, maintain_order="left"
                ).filter(pl.col("u").is_not_null() | pl.col("v").is_not_null())
                is_covered = cells["actual"].fill_null(0).is_between(cells["lower"], cells["upper"])
                columns[str(level)] = is_covered
            tables[by, lead_index].append(
                cells.select("expected", early=is_early, sampled=is_sampled, **columns)
            )
    return {key: pl.concat(parts) for key, parts in sorted(tables.items())}


def main() -> None:
    arguments = reporting.parse_arguments(argparse.ArgumentParser(description=__doc__), CASES)
    shared_data.exit_if_missing()
    targets = reporting.Targets()
    reporting.print_heading(
        "Coverage in cells that expect at least one link, except under `All cells`",
        *("Case", "By", "Lead", "Cells", *(f"{level:.0%}" for level in LEVELS)),
        *(f"80%, first {EARLY_DAYS} days", "80%, all cells"),
    )
    covered_streams = set()
    for name in arguments.parts:
        deviations = []
        for (by, lead_index), cells in measure_coverage(CASES[name]).items():
            busy = cells.filter(pl.col("expected") >= 1)
            sampled = busy.filter("sampled")
            coverages = [sampled[str(level)].mean() for level in LEVELS]
            others = busy.filter("early")["0.8"].mean(), cells.filter("sampled")["0.8"].mean()
            reporting.print_row([name, by, lead_index, len(sampled), *coverages, *others])
            deviations.append(abs(coverages[0] - 0.8))
        if max(deviations) <= 0.08:
            covered_streams.add(CASES[name].stream)
    label = "Streams with a case whose rows all cover 72% to 88%"
    targets.add_lower_bound(label, len(covered_streams), 3)
    targets.print_and_exit()


if __name__ == "__main__":
    main()
