"""The candidate pairs after a sequence of snapshots, with their feature series and link counts."""

from typing import NamedTuple

import numpy as np

from streampred.communities.cover import Cover
from streampred.communities.features import FEATURES, STRUCTURAL_FEATURE_COUNT, compute_features
from streampred.communities.forecasters import Forecaster, SeriesTables, make_forecaster
from streampred.communities.pair_table import PairTable, sum_tables
from streampred.communities.proposals import Proposer, propose_all_pairs
from streampred.communities.sums import (
    NODE_SUMS,
    PAIR_SUMS,
    evict_pairs,
    update_node_sums,
    update_pair_sums,
)
from streampred.data import NO_PAIRS, Pairs, find_indices
from streampred.errors import InputError, log
from streampred.native import Float32s, Int64s

MAX_EXPIRE = 1_000_000


class CandidateConfig(NamedTuple):
    forecaster: Forecaster
    expire: int  # a candidate's time to live (TTL), in non-empty snapshots that do not propose it
    max_candidates: int  # one snapshot may propose half of this
    is_structural_only: bool = False  # whether the other features are not computed

    @staticmethod
    def from_options(forecaster: str, expire: int, max_candidates: int) -> CandidateConfig:
        if not isinstance(expire, int | np.integer) or not 1 <= expire <= MAX_EXPIRE:
            raise InputError(f"expire must be from 1 to {MAX_EXPIRE:,} snapshots, not {expire}")
        return CandidateConfig(make_forecaster(forecaster), expire, max_candidates)


class Candidates(NamedTuple):
    """An immutable candidate set. The cost of an update is independent of the snapshot count."""

    snapshot_count: int = 0  # includes empty snapshots
    pair_sums: PairTable = PairTable(NO_PAIRS, np.empty((0, len(PAIR_SUMS)), np.float32))
    ttls: Float32s = np.empty(0, np.float32)  # 0 for a pair that is retained only for its counts
    node_sums: PairTable = PairTable(NO_PAIRS, np.empty((0, len(NODE_SUMS)), np.float32))
    series: SeriesTables = {}  # noqa: RUF012
    is_truncated: bool = False  # whether the latest snapshot exceeded `max_candidates`

    @property
    def pairs(self) -> Pairs:
        """The candidates, and all other pairs that linked recently."""
        return self.pair_sums.pairs

    def select_unexpired(self, node_keys: Int64s | None = None) -> Pairs:
        """Return the unexpired candidates, restricted to pairs of `node_keys` if it is given."""
        is_selected = self.ttls > 0
        if node_keys is not None:
            is_eligible = find_indices(np.sort(node_keys), self.pairs.nodes) >= 0
            is_selected &= is_eligible[self.pairs.u] & is_eligible[self.pairs.v]
        return self.pairs.select_rows(is_selected.nonzero()[0])

    def add_snapshot(
        self,
        cover: Cover,
        config: CandidateConfig,
        gap: int = 0,
        propose: Proposer = propose_all_pairs,
    ) -> Candidates:
        """Return the candidates after `gap` empty snapshots and then the snapshot of `cover`."""
        snapshot, snapshot_index = cover.snapshot, self.snapshot_count + gap
        proposal = propose(cover, config.max_candidates // 2)
        pair_sums, ttls = update_pair_sums(
            self.pair_sums, self.ttls, snapshot, proposal.pairs, config.expire, gap > 0
        )
        excess_count = len(ttls) - max(config.max_candidates, snapshot.linked.pairs.size)
        if excess_count > 0:
            pair_sums, ttls = evict_pairs(pair_sums, ttls, config.expire, excess_count)
        features = compute_features(cover, pair_sums.pairs, config.is_structural_only)
        return Candidates(
            snapshot_index + 1,
            pair_sums,
            ttls,
            update_node_sums(self.node_sums, snapshot, gap > 0),
            config.forecaster.update_tables(self.series, snapshot_index, features, pair_sums.pairs),
            excess_count > 0 or not proposal.is_complete,
        )

    def forecast_features(self, config: CandidateConfig, pairs: Pairs) -> Float32s:
        terms = config.forecaster.get_terms(self.series, self.snapshot_count) if self.series else []
        feature_count = STRUCTURAL_FEATURE_COUNT if config.is_structural_only else len(FEATURES)
        return sum_tables(terms, pairs, feature_count)

    def get_node_keys(self) -> Int64s:
        tables = [self.pair_sums, self.node_sums, *self.series.values()]
        return np.concatenate([table.pairs.nodes for table in tables])

    def drop_nodes(self, node_keys: Int64s) -> Candidates:
        rows = self.pairs.drop_nodes(node_keys)[1]
        return Candidates(
            self.snapshot_count,
            self.pair_sums.select_rows(rows),
            self.ttls[rows],
            self.node_sums.drop_nodes(node_keys),
            {key: table.drop_nodes(node_keys) for key, table in self.series.items()},
            self.is_truncated,
        )


def log_truncation_warning() -> None:
    log.warning(
        "too many candidate pairs for --max-candidates: the largest communities proposed only"
        " pairs within a few hops, or the least recently proposed pairs were evicted"
    )
