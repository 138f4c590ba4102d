"""Ranking over a whole trace: scores for a file of queries, and recommendations at its end."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import batched

import numpy as np
import polars as pl
from msgspec.structs import replace

from streampred.config import RunConfig
from streampred.data import Links, Names, RecommendationRequest, RejectedRecord
from streampred.errors import InputError, log
from streampred.event_time import MAX_TIME_US
from streampred.ranking import Queries, RankingModel, Recommender, compute_scores
from streampred.ranking.rows import SOURCE, TARGET
from streampred.times import decode_times, find_zone, parse_instant_us
from streampred_connectors.bounded_input import BoundedInput
from streampred_connectors.inference.headers import ColumnNameError

_NODES_PER_FRAME = 1000


def create_model(config: RunConfig, names: Names) -> RankingModel:
    """The links of a bipartite stream are directed, from users to items."""
    return RankingModel(directed=config.stream.directed or names.bipartite, seed=config.stream.seed)


def read_links(source: BoundedInput) -> tuple[Iterator[Links], Links, Names]:
    """Return the sorted batches after the first, the first, and names that grow with them."""
    names = Names()

    def generate_batches() -> Iterator[Links]:
        for links in filter(None, source.read_sorted()):
            names.add_labels(*links.labels)
            yield links

    batches = generate_batches()
    if (first_links := next(batches, None)) is None:
        raise source.create_no_links_error()
    return batches, first_links, names


def recommend_nodes(source: BoundedInput, config: RunConfig) -> Iterator[pl.DataFrame]:
    """Train on `source` now, and return the tables of recommendations that `config` asks for."""
    batches, links, names = read_links(source)
    model, options = create_model(config, names), config.ranking
    while links:
        model.add_links(links, freeze_at_us=_get_freeze_time_us(config))
        links = next(batches, links[:0])
    model.preview_pending()
    recommender = Recommender(model, names, config.stream.keeps_self_loops)
    nodes = options.node
    if nodes is None:
        keys = np.sort(model.store.get_node_keys())
        role = SOURCE if options.direction == "out" else TARGET
        keys = keys[names.are_items(keys) == (role == TARGET)] if names.bipartite else keys
        nodes = names.decode_keys(keys).sort().to_list()
    request = RecommendationRequest(
        None,
        config.output.top or 0,
        options.direction,
        options.new_only,
        options.exclude_nodes or (),
    )
    return (
        _tabulate_recommendations(recommender, [request._replace(node=node) for node in batch])
        for batch in batched(nodes, _NODES_PER_FRAME, strict=False)
    )


def _tabulate_recommendations(
    recommender: Recommender, requests: list[RecommendationRequest]
) -> pl.DataFrame:
    results = list(map(recommender.recommend, requests))
    if unseen_count := sum(result.is_fallback for result in results):
        log.warning("%d node(s) have no link, so they get the recently popular nodes", unseen_count)
    id_dtype = pl.String if recommender.names.has_string_ids else pl.Int64
    rows = [
        (request.node, rank, partner, probability, result.is_fallback)
        for request, result in zip(requests, results, strict=True)
        for rank, (partner, probability) in enumerate(result, 1)
    ]
    schema = {
        "node": pl.String if isinstance(requests[0].node, str) else pl.Int64,
        "rank": pl.Int64,
        "partner": id_dtype,
        "probability": pl.Float64,
        "fallback": pl.Boolean,
    }
    return pl.DataFrame(rows, schema, orient="row")


def score_queries(source: BoundedInput, queries_path: str, config: RunConfig) -> pl.DataFrame:
    """Return `t`, `u`, `v` and both scores for each row of the file of queries, in its order."""
    batches, first_links, names = read_links(source)
    queries, query_names = _read_queries(queries_path, config, names.bipartite)
    if queries and queries.style.dated != first_links.style.dated:
        log.info("one of the links and the queries has dates, so the numbers are Unix times")
    model, order = create_model(config, names), _sort_times(queries.t_us)

    def answer_queries(unanswered: Queries) -> None:
        links, add_links = (
            first_links,
            partial(model.add_links, freeze_at_us=_get_freeze_time_us(config)),
        )
        while len(unanswered.t_us):
            next_links = next(batches, None)
            end_us = MAX_TIME_US if next_links is None else next_links.t_us[0]
            query_count = int(unanswered.t_us.searchsorted(end_us, "right"))
            add_links(links, unanswered.select_rows(0, query_count))
            links, unanswered = next_links or links, unanswered.select_rows(query_count)

    sorted_queries = queries[order]
    scores = compute_scores(
        sorted_queries.t_us, sorted_queries.u, sorted_queries.v, model.directed, answer_queries
    )
    columns = {
        "t": decode_times(queries.t_us, queries.style),
        "u": query_names.decode_keys(queries.u),
        "v": query_names.decode_keys(queries.v),
    }
    for name, sorted_scores in scores._asdict().items():
        values = np.empty_like(sorted_scores)
        values[order] = sorted_scores
        columns[name] = pl.Series(values)
    return pl.DataFrame(columns)


def _sort_times(times_us: np.ndarray) -> np.ndarray:
    return pl.Series(times_us).arg_sort().to_numpy().astype(np.int64)  # on several threads


def _read_queries(path: str, config: RunConfig, bipartite: bool) -> tuple[Links, Names]:
    """Read the columns named t, u and v or, without those, the columns that the links have."""

    def raise_reject(rejects: list[RejectedRecord]) -> None:
        for reject in rejects[:1]:  # to skip it would misalign the output
            raise InputError(f"row {reject.position} is not a valid query: {reject.reason}")

    def read_file(**changes: object) -> tuple[Links, Names]:
        zone, names, batches = find_zone(config.stream.timezone), Names(), []
        for links in BoundedInput(
            path, replace(input_format, **changes), zone, on_rejects=raise_reject
        ).read_unordered():
            names.add_labels(*links.labels)
            batches.append(links)
        return Links.concatenate_columns([links for links in batches if links]), names

    input_format = replace(
        config.input_format,
        **dict.fromkeys(("count", "where", "every", "sheet")),
        dedupe=False,
        keep_outliers=True,
        keeps_self_loops=True,
        bipartite=bipartite,
    )
    with suppress(ColumnNameError):
        return read_file(columns=None, time="t", source="u", target="v")
    return read_file()


def _get_freeze_time_us(config: RunConfig) -> int:
    freeze_at = config.runtime.freeze_at
    zone = find_zone(config.stream.timezone)
    return MAX_TIME_US if freeze_at is None else parse_instant_us(freeze_at, zone)
