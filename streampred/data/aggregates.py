"""Forecasts of the links of each node or between groups, with prediction intervals."""

import numbers
from collections.abc import Sequence

import numpy as np
import polars as pl

from streampred.data import cells
from streampred.data.all_pairs import get_node_index
from streampred.data.base_forecast import BaseForecast
from streampred.data.cells import EXPECTED, GROUP, SOURCE, TARGET, is_complete
from streampred.data.forecast_tables import build_period_columns
from streampred.data.pandas_frames import ResultFrame
from streampred.errors import InputError
from streampred.native import Float64s

MAX_AGGREGATED_GROUPS = 2000

_KINDS = {"group": GROUP, "source": SOURCE, "target": TARGET}


def build_aggregate_frame(forecasts: Sequence[BaseForecast], by: str, level: float) -> pl.DataFrame:
    """Return `start,end,u,v,expected,lower,upper` for each cell of each of `forecasts`.

    With `by="group"`, a cell is a pair of groups, and a null stands for the nodes in no group.
    Otherwise it is a known node, in `u` for `"source"` and in `v` for `"target"`; a row without a
    node holds the nodes not yet seen. The bounds are null if the model has no count distribution.
    """
    if not isinstance(by, str) or by not in _KINDS:
        raise InputError(f"by must be 'group', 'source' or 'target', not {by!r:.60}")
    if not (isinstance(level, numbers.Real) and 0 < float(level) < 1):
        raise InputError(f"level must be above 0 and below 1, such as 0.8, not {level!r:.60}")
    tables = [_build_cell_table(forecast, _KINDS[by], float(level)) for forecast in forecasts]
    indices = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    columns = build_period_columns(forecasts, indices, whole_times=True, has_issued_at=False)
    return ResultFrame(pl.DataFrame(columns).hstack(pl.concat(tables, how="vertical_relaxed")))


def _build_cell_table(forecast: BaseForecast, kind: int, level: float) -> pl.DataFrame:
    prediction = forecast.prediction
    u, v, moments = _sum_groups(forecast) if kind == GROUP else _sum_nodes(forecast, kind)
    lower = upper = pl.Series(dtype=pl.Int64).clear(len(u))
    if is_complete(prediction):
        if unallocated := prediction.unlisted_pairs.unallocated_links:
            # Spreading these links over the cells keeps their sum equal to the forecast's total.
            allocated = prediction.get_expected_links().sum() + prediction.unlisted - unallocated
            moments[EXPECTED] *= 1 + unallocated / max(allocated, 1e-12)
        kind = kind if kind == GROUP or get_node_index(forecast).has_roles else SOURCE
        bounds = prediction.dispersion.compute_bounds(kind, moments, prediction.total, level)
        lower, upper = map(pl.Series, bounds)
    table = pl.DataFrame(
        {"u": u, "v": v, "expected": moments[EXPECTED], "lower": lower, "upper": upper}
    )
    return table if kind == GROUP else table.sort("u", "v", nulls_last=True)


def _sum_nodes(forecast: BaseForecast, role: int) -> tuple[pl.Series, pl.Series, Float64s]:
    prediction, index = forecast.prediction, get_node_index(forecast)
    if is_complete(prediction):
        unlisted = prediction.unlisted_pairs
        unlisted_links = unlisted.compute_node_links(role)
        moments = cells.compute_node_moments(prediction, unlisted, role, unlisted_links)
    else:
        expected = prediction.get_expected_links()[None]
        moments = index.sum_by_node(*index.find_endpoints(prediction.pairs), expected, role)
    ranks = np.arange(len(index.keys))
    if index.is_item is not None:
        ranks = ranks[index.is_item == (role == TARGET)]
    ids = forecast.names.decode_keys(index.keys[ranks])
    if moments[EXPECTED, -1]:
        ranks, ids = np.append(ranks, -1), ids.extend_constant(None, 1)
    nulls = ids.clear(len(ids))
    return (ids, nulls, moments[:, ranks]) if role == SOURCE else (nulls, ids, moments[:, ranks])


def _sum_groups(forecast: BaseForecast) -> tuple[pl.Series, pl.Series, Float64s]:
    prediction = forecast.prediction
    if not is_complete(prediction) or (groups := prediction.groups) is None:
        raise InputError(
            "aggregating by group needs the adaptive model and each node's group:"
            " pass --groups FILE, or groups= in Python"
        )
    if (group_count := len(groups.names)) > MAX_AGGREGATED_GROUPS:
        raise InputError(
            f"aggregating by group allows {MAX_AGGREGATED_GROUPS:,} groups, not {group_count:,}"
        )
    unlisted, blocks = prediction.unlisted_pairs, np.arange(group_count + 1)
    moments = cells.compute_block_moments(prediction, unlisted, groups, blocks)
    is_output = np.ones(moments.shape[1:], bool)
    if not (moments[EXPECTED, -1].any() or moments[EXPECTED, :, -1].any()):
        is_output[-1] = is_output[:, -1] = False
    u, v = np.nonzero(is_output if unlisted.node_index.has_roles else np.triu(is_output))
    names = pl.Series([*groups.names, None], dtype=pl.String)
    return names.gather(u), names.gather(v), moments[:, u, v]
