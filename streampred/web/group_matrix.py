"""The forecast between groups of nodes: those of `--groups`, or the community model's."""

from collections import Counter

import polars as pl

from streampred.data import Forecast
from streampred.data.cells import is_complete
from streampred.web.json_values import JsonObject


def compute_group_cells(forecast: Forecast, level: float) -> pl.DataFrame:
    """Return `u,v,expected,lower,upper`. Raise `InputError` if `forecast` has no groups."""
    if is_complete(forecast.prediction):
        cells = forecast.aggregate_links("group", level)
        return cells.select("u", "v", "expected", "lower", "upper")
    return forecast.between().select(
        pl.col("u", "v").cast(pl.String), expected="links", lower=None, upper=None
    )


def select_busiest_groups(cells: pl.DataFrame, max_groups: int) -> JsonObject:
    """Return the cells among the `max_groups` groups with the most expected links."""
    totals = Counter[str | None]()
    for column in "uv":
        totals.update(dict(cells.group_by(column).agg(pl.sum("expected")).iter_rows()))
    names = sorted(totals, key=_get_name_order)
    busiest = set(sorted(names, key=lambda name: -totals[name])[:max_groups])
    groups = [name for name in names if name in busiest]
    is_selected = pl.col("u", "v").is_in(
        pl.Series(groups, dtype=pl.String).implode(), nulls_equal=True
    )
    return {
        "groups": groups,
        "omitted": len(names) - len(groups),
        "rows": cells.filter(pl.all_horizontal(is_selected)).to_dicts(),
    }


def _get_name_order(name: str | None) -> tuple[bool, int, str]:
    """Numbers sort by value, and the nodes in no group come last."""
    return name is None, len(name) if name and name.isdecimal() else 1 << 30, name or ""
