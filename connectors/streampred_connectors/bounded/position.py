"""The position in a trace, which identifies the links that were read rather than a file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from streampred.data import Links, State, encode_ids
from streampred.native import Int64s

TRACE_SOURCE_ID, FOLLOW_SOURCE_PREFIX = "trace", "follow "


@dataclass
class TracePosition:
    """The number of links read, a digest that ignores their order, and their time range."""

    link_count: int = 0
    digest: int = 0
    first_us: int | None = None
    last_us: int | None = None
    # The link count and last time by stream key hash. Keys of earlier files have a count of 0.
    keys: dict[int, tuple[int, int]] = field(default_factory=dict)

    @classmethod
    def from_state(cls, state: State) -> Self:
        keys = {key_hash: (count, last_us) for key_hash, count, last_us in state.get("keys", ())}
        return cls(state["links"], state["digest"], state["first_us"], state["last_us"], keys)

    def export_state(self) -> State:
        return {
            "links": self.link_count,
            "digest": self.digest,
            "first_us": self.first_us,
            "last_us": self.last_us,
            "keys": [(key_hash, *progress) for key_hash, progress in self.keys.items()],
        }

    def add_links(self, links: Links) -> None:
        if not len(links):
            return
        hashes = (links.t_us * 0x2545F4914F6CDD1D + links.u) * 0x5851F42D4C957F2D + links.v
        hashes += links.keys.compute_hashes() if links.keys else 0
        counts = links.get_counts()
        self.digest = (self.digest + int(np.sum(hashes * (hashes >> 32 | 1) * counts))) % 2**64
        self.link_count += links.link_count
        self.first_us = int(links.t_us[0]) if self.first_us is None else self.first_us
        last_us = int(links.t_us[-1])
        self.last_us = last_us if self.last_us is None else max(self.last_us, last_us)
        for key_hash, rows in _group_rows(links):
            count, _ = self.keys.get(key_hash, (0, 0))
            self.keys[key_hash] = count + int(counts[rows].sum()), int(links.t_us[rows[-1]])

    def has_same_links(self, other: TracePosition) -> bool:
        return (self.link_count, self.digest) == (other.link_count, other.digest)

    def start_next_file(self) -> TracePosition:
        keys = {key_hash: (0, last_us) for key_hash, (_, last_us) in self.keys.items()}
        return TracePosition(last_us=self.last_us, keys=keys)

    def split_links(self, links: Links, read: TracePosition) -> tuple[Links, Links]:
        """Split the sorted `links`, which follow those of `read`, at this position."""
        counts = links.get_counts()
        read_counts = _limit_counts(counts, self.link_count - read.link_count)
        for key_hash, rows in _group_rows(links) if self.keys else ():
            count = self.keys.get(key_hash, (0, 0))[0] - read.keys.get(key_hash, (0, 0))[0]
            read_counts[rows] = _limit_counts(counts[rows], count)
        return links.apply_counts(read_counts), links.apply_counts(counts - read_counts)

    def has_later_links(self, links: Links) -> bool:
        """Return whether any of `links` precedes the last link that was read of its stream."""
        if not (self.keys and links.keys):
            return self.last_us is not None and bool((links.t_us < self.last_us).any())
        return any(
            key_hash in self.keys and links.t_us[rows].min() < self.keys[key_hash][1]
            for key_hash, rows in _group_rows(links)
        )


def list_file_positions(positions: Mapping[str, State]) -> list[tuple[str, State]]:
    """Return the source ids and positions of traces and followed files, the latest first.

    A run gives its positions the next generation. Formats 1 and 2 have none, and then a trace is
    taken to be the warm-up before a followed file.
    """
    items = [
        (source_id, {"generation": 0} | position)
        for source_id, position in positions.items()
        if source_id == TRACE_SOURCE_ID or source_id.startswith(FOLLOW_SOURCE_PREFIX)
    ]
    return sorted(items, key=lambda item: (-item[1]["generation"], item[0] == TRACE_SOURCE_ID))


def get_next_generation(positions: Mapping[str, State]) -> int:
    generations = (position["generation"] for _, position in list_file_positions(positions))
    return 1 + int(max(generations, default=0))


def _limit_counts(counts: Int64s, link_count: int) -> Int64s:
    """Return how many of each row's links are among the first `link_count`."""
    return np.diff(np.minimum(np.cumsum(counts), link_count), prepend=0)


def _group_rows(links: Links) -> Iterator[tuple[int, Int64s]]:
    """Yield the hash and the rows of each stream key, so that a position holds no key's name."""
    if links.keys:
        key_hashes = dict(
            zip(links.keys.names, encode_ids(links.keys.names)[0].tolist(), strict=True)
        )
        for stream_key, rows in links.keys.group_rows():
            yield key_hashes[stream_key], rows
