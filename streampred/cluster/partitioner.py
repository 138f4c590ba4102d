"""Assignment of stream keys to shards, when one process reads for all of them."""

import zlib
from dataclasses import replace

import numpy as np

from streampred.data import SourceBatch
from streampred.native import to_int64s


class KeyPartitioner:
    """Assigns a new key to the least loaded shard or, beyond `max_keys`, by its hash."""

    def __init__(self, shard_count: int, max_keys: int) -> None:
        self._loads, self._max_keys = [0] * shard_count, max_keys
        self._shard_indices: dict[str, int] = {}

    def assign_key(self, stream_key: str) -> int:
        """Return the index of the key's shard."""
        if stream_key not in self._shard_indices:
            if len(self._shard_indices) >= self._max_keys:
                return zlib.crc32(stream_key.encode()) % len(self._loads)
            self._shard_indices[stream_key] = index = self._loads.index(min(self._loads))
            self._loads[index] += 1
        return self._shard_indices[stream_key]

    def split_batch(self, batch: SourceBatch) -> list[SourceBatch]:
        """Return a batch for each shard, with its keys' links and all the time information."""
        shared = replace(batch, rejects=[], position=None)
        if len(self._loads) == 1:
            return [shared]
        parts = [replace(shared, links={}) for _ in self._loads]
        for partition, links in batch.links.items():
            assert links.keys is not None
            link_counts = links.keys.count_links()
            shard_by_code = np.zeros(len(link_counts), np.int64)
            largest_first = np.argsort(-link_counts, kind="stable")
            for code in largest_first[: np.count_nonzero(link_counts)].tolist():
                shard_by_code[code] = index = self.assign_key(links.keys.names[code])
                self._loads[index] += int(link_counts[code])
            shard_by_row = shard_by_code[links.keys.codes]
            for index, part in enumerate(parts):
                if len(rows := to_int64s(np.flatnonzero(shard_by_row == index))):
                    part.links[partition] = links[rows].compact_labels()
        return parts
