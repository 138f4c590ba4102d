"""The expansion of a forecast to every pair of known nodes."""

from dataclasses import replace

import numpy as np

from streampred.data.base_forecast import BaseForecast
from streampred.data.cells import NodeIndex, is_complete
from streampred.data.pairs import RANK_BITS, Pairs, orient_pairs
from streampred.data.prediction import Prediction
from streampred.errors import InputError
from streampred.native import Int64s


def expand_all_pairs[F: BaseForecast](forecast: F, max_pairs: int) -> F:
    """Return a forecast that lists every pair of known nodes, and always has `expected`.

    The added pairs have `links` 0, and their `expected` is subtracted from `unlisted`. It is 0 if
    the model cannot evaluate unlisted pairs. Raises `InputError` for more than `max_pairs` pairs.
    """
    prediction, index = forecast.prediction, get_node_index(forecast)
    if (pair_count := _count_pairs(index, forecast.keeps_self_loops)) > max_pairs:
        raise InputError(
            f"the {len(index.keys):,} known nodes have {pair_count:,} pairs, which is more than"
            f" the limit of {max_pairs:,}: raise --max-candidates, or use --aggregate"
        )
    codes = np.sort(_enumerate_codes(index, forecast.keeps_self_loops))
    pairs = Pairs(index.keys, codes)
    rows = prediction.pairs.find_rows(pairs)
    is_listed, columns = rows >= 0, {}
    for name, values in ({"expected": prediction.links} | prediction.get_columns()).items():
        columns[name] = np.zeros(pairs.size)
        columns[name][is_listed] = values[rows[is_listed]]
    unlisted = prediction.unlisted
    if is_complete(prediction):
        added_rows, distribution = np.flatnonzero(~is_listed), prediction.unlisted_pairs
        rates = distribution.compute_rates(*pairs.keys(added_rows))
        columns["probability"][added_rows] = -np.expm1(-rates)
        columns["expected"][added_rows] = added_links = rates * distribution.links_per_pair
        unlisted = max(unlisted - float(added_links.sum()), 0.0)
    expanded = Prediction(pairs, total=prediction.total, unlisted=unlisted, **columns)
    return replace(forecast, prediction=expanded)


def get_node_index(forecast: BaseForecast) -> NodeIndex:
    """Return the nodes in the model's history or, if it does not say, those of the listed pairs."""
    if is_complete(prediction := forecast.prediction):
        return prediction.unlisted_pairs.node_index
    keys, names = prediction.pairs.nodes, forecast.names
    return NodeIndex(keys, forecast.directed, names.are_items(keys) if names.bipartite else None)


def _count_pairs(index: NodeIndex, keeps_self_loops: bool) -> int:
    node_count = len(index.keys)
    if index.is_item is not None:
        item_count = int(index.is_item.sum())
        return item_count * (node_count - item_count)
    pair_count = node_count * (node_count - 1) // (1 if index.directed else 2)
    return pair_count + node_count * keeps_self_loops


def _enumerate_codes(index: NodeIndex, keeps_self_loops: bool) -> Int64s:
    if index.is_item is not None:
        users, items = np.flatnonzero(~index.is_item), np.flatnonzero(index.is_item)
        u, v = orient_pairs(users[:, None], items[None], index.directed)
        return np.ravel(u << RANK_BITS | v)
    u, v = np.arange(len(index.keys))[:, None], np.arange(len(index.keys))
    is_pair = (u != v if index.directed else u < v) | ((u == v) & keeps_self_loops)
    return np.asarray((u << RANK_BITS | v)[is_pair])
