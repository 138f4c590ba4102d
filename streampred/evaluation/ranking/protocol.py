"""Evaluation of the ranker on a trace, under the protocols of DyGLib and TGB."""

import random
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streampred.api.ranking import create_model, read_links
from streampred.config import RunConfig
from streampred.data import RANK_BITS, RANK_MASK, Links, rank_endpoints
from streampred.errors import InputError
from streampred.evaluation.ranking.baselines import PairHistory
from streampred.evaluation.ranking.negatives import (
    STRATEGIES,
    Trace,
    sample_negatives,
    sample_targets,
)
from streampred.evaluation.ranking.scoring import (
    compute_batch_scores,
    compute_ranks,
    summarize_ranks,
)
from streampred.native import Float64s, Int64s, Mask
from streampred.ranking import RankingModel, compute_scores
from streampred_connectors.bounded_input import BoundedInput

_SPLIT_QUANTILES = (0.7, 0.85)
_HELD_OUT_SHARE, _HELD_OUT_SEED = 0.1, 2020
_MAX_RANKED_TARGETS = frozendict(dyglib=100, tgb=2000)
_QUERIES_PER_BLOCK = 1 << 20
_PAIR_COLUMNS = 1 + len(STRATEGIES)  # the link and its negatives, before the ranked targets


class ProtocolResult(NamedTuple):
    protocol: str
    links: int
    test_links: int
    new_test_links: int  # those whose pair has no earlier link
    held_out_nodes: int
    ranked_targets: int
    scores: dict[str, dict[str, dict[str, float | None]]]  # by method, subset and measure

    @property
    def title(self) -> str:
        return (
            f"The {self.protocol} protocol: {self.test_links:,} test links, each ranked among"
            f" {self.ranked_targets:,} targets"
        )

    def to_dict(self) -> dict[str, Any]:
        return self._asdict()

    def to_frame(self) -> pl.DataFrame:
        return pl.DataFrame(
            [
                {"method": method, "pairs": subset} | measures
                for method, subsets in self.scores.items()
                for subset, measures in subsets.items()
            ],
            infer_schema_length=None,
        )


def evaluate_protocol(source: BoundedInput, config: RunConfig) -> ProtocolResult:
    protocol, (batches, first_links, names) = (
        str(config.ranking.protocol).lower(),
        read_links(source),
    )
    links = Links.concatenate_columns([first_links, *batches])
    training_count, test_start = links.t_us.searchsorted(
        np.quantile(links.t_us, _SPLIT_QUANTILES, method="lower"), "right"
    ).tolist()
    if test_start == len(links):
        raise InputError(
            f"{source.name} has no test links: the last 15% of its links have one time"
        )
    nodes, u, v = rank_endpoints(links.u, links.v)
    trace, model = Trace(links.t_us, u, v, test_start), create_model(config, names)
    held_out = (
        _select_held_out_nodes(trace, training_count, len(nodes)) if protocol == "dyglib" else []
    )
    is_visible = ~(np.isin(u, held_out) | np.isin(v, held_out))
    is_visible[training_count:] = True
    model.add_links(links[:training_count][is_visible[:training_count]])
    model.freeze_weights()
    if held_out:  # as in DyGLib, their links are history in the test period
        model = RankingModel(directed=model.directed, network=model.network)
        model.freeze_weights()
    unread = links if held_out else links[training_count:]
    rng, targets = np.random.default_rng(config.stream.seed % 2**63), np.unique(v)
    pairs = np.column_stack(
        [trace.codes[test_start:], *(sample_negatives(trace, name, rng) for name in STRATEGIES)]
    )
    target_count = min(len(targets), _MAX_RANKED_TARGETS[protocol])
    history, pair_scores, ranks = (
        PairHistory(trace, is_visible),
        defaultdict(list),
        defaultdict(list),
    )
    for rows in _split_test_rows(trace, _QUERIES_PER_BLOCK // (target_count + _PAIR_COLUMNS)):
        ranked = u[rows, None] << RANK_BITS | sample_targets(targets, len(rows), target_count, rng)
        codes, times_us = np.hstack([pairs[rows - test_start], ranked]), links.t_us[rows]
        link_count = int(unread.t_us.searchsorted(times_us[-1]))
        earlier_links, unread = unread[:link_count], unread[link_count:]
        scores = compute_scores(
            times_us.repeat(codes.shape[1]),
            nodes[codes.ravel() >> RANK_BITS],
            nodes[codes.ravel() & RANK_MASK],
            model.directed,
            partial(model.add_links, earlier_links),
        )
        slots = history.find_slots(codes)
        # A true target of the source at that time is no negative.
        latest_rows = history.find_latest_rows(
            slots[:, _PAIR_COLUMNS:], links.t_us.searchsorted(times_us, "right")[:, None]
        )
        is_negative = (latest_rows < 0) | (links.t_us[latest_rows] < times_us[:, None])
        for method, values in (
            *((name, column.reshape(codes.shape)) for name, column in scores._asdict().items()),
            ("edgebank", history.score_edgebank(slots, rows[:, None])),
            ("recency", history.score_recency(slots, rows[:, None])),
        ):
            pair_scores[method].append(values[:, :_PAIR_COLUMNS].copy())
            ranks[method].append(
                compute_ranks(values[:, 0], values[:, _PAIR_COLUMNS:], is_negative)
            )
    is_new = np.concatenate(pair_scores["recency"])[:, 0] == -np.inf
    subsets = {"all": np.ones_like(is_new), "new": is_new, "repeated": ~is_new}
    results = {
        method: {
            subset: _summarize_scores(
                np.concatenate(pair_scores[method]), np.concatenate(ranks[method]), is_selected
            )
            for subset, is_selected in subsets.items()
        }
        for method in ranks
    }
    counts = len(links), len(is_new), int(is_new.sum()), len(held_out), target_count
    return ProtocolResult(protocol, *counts, results)


def _select_held_out_nodes(trace: Trace, training_count: int, node_count: int) -> list[int]:
    """Return a tenth of all nodes, drawn from those that have a link after the training period."""
    later_nodes = np.union1d(trace.u[training_count:], trace.v[training_count:]).tolist()
    held_out_count = min(int(_HELD_OUT_SHARE * node_count), len(later_nodes))
    return random.Random(_HELD_OUT_SEED).sample(later_nodes, held_out_count)


def _split_test_rows(trace: Trace, block_size: int) -> Iterator[Int64s]:
    for start in range(trace.test_start, len(trace.t_us), block_size):
        yield np.arange(start, min(start + block_size, len(trace.t_us)))


def _summarize_scores(
    pair_scores: Float64s, ranks: Float64s, is_selected: Mask
) -> dict[str, float | None]:
    measures = {}
    for column, strategy in enumerate(STRATEGIES, 1):
        measures[f"ap_{strategy}"], measures[f"auc_{strategy}"] = compute_batch_scores(
            pair_scores[:, 0], pair_scores[:, column], is_selected
        )
    return measures | summarize_ranks(ranks[is_selected])
