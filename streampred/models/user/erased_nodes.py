"""The nodes of one erasure, and the evidence of whether a model's values are their ids."""

import re
from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np

from streampred.data import Names, normalize_address
from streampred.native import Int64s

USERS, ITEMS = range(2)

_MIN_CERTAIN_KEY = 2**32  # no count equals a larger node key by chance
_MAX_SPARSE_DENSITY = 1e-3
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class NodeKeys(np.ndarray[Any, np.dtype[np.int64]]):
    """The argument of `Model.forget`: an array of node keys, whose own ids are in `ids`."""

    ids: frozenset[Any] = frozenset()


class ErasedNodes:
    """`name` is the id in an explicit request. `known_keys` are the nodes that a model has seen."""

    def __init__(
        self,
        keys: Int64s,
        name: str | None,
        names: Names,
        known_keys: Int64s,
        has_seen_integers: bool,
    ) -> None:
        self.has_string_ids = names.has_string_ids and not has_seen_integers  # and no others
        self.keys, self._name, self._names = keys, name, names
        self._known_keys = np.unique(known_keys)
        self.integers: set[int] = set(keys.tolist())
        self.certain_integers = {key for key in self.integers if abs(key) >= _MIN_CERTAIN_KEY}

    @cached_property
    def texts(self) -> set[str]:
        if self._name is None:
            return set(map(str, self._names.decode_list(self.keys)))
        return {self._name, normalize_address(self._name)}

    def create_hook_argument(self) -> NodeKeys:
        argument = self.keys.view(NodeKeys)
        integers = {key for key in self.integers if str(key) in self.texts}
        argument.ids = frozenset(self.texts if self._names.has_string_ids else ())
        argument.ids |= set() if self.has_string_ids else integers
        return argument

    def select_texts(self, column: Collection[str], side: int | None) -> set[str]:
        """Return the ids to erase from `column`. An expired user may have the id of an item."""
        if self._name is not None or not self._names.bipartite:
            return self.texts
        sides = [index for index in (USERS, ITEMS) if self._texts_by_side[index] >= set(column)]
        if len(sides) == 1:
            [side] = sides
        if side is None or not sides:
            return self.texts
        is_on_side = self._names.are_items(self.keys) == (side == ITEMS)
        return set(self._names.decode_list(self.keys[is_on_side]))

    def compute_known_share(self, column: Collection[Any]) -> float:
        """Return the share of the distinct strings or integers in `column` that are node ids."""
        values = {value for value in column if isinstance(value, str | int | np.integer)}
        return len(values & self._known_values) / len(values) if values else 0.0

    def is_sparse_at(self, value: int) -> bool:
        """Return whether ids of this magnitude are so rare that a count is unlikely to be one."""
        limit = min(2 * abs(value), 2**62)
        first, last = self._known_keys.searchsorted([-limit, limit])
        return bool(last - first + 1 < _MAX_SPARSE_DENSITY * limit)

    def is_embedded_in(self, column: Collection[str]) -> bool:
        """Return whether a string that is no node's id contains an erased id, as "ann|bob" does."""
        others = set(column) - self._known_values
        return any(self._pattern.search(text) and not _ISO_DATE.match(text) for text in others)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, self.texts))})(?![^\W_])")

    @cached_property
    def _texts_by_side(self) -> tuple[set[str], set[str]]:
        keys = np.union1d(self._known_keys, self._names.get_keys())
        is_item = self._names.are_items(keys)
        users, items = (set(self._names.decode_list(keys[mask])) for mask in (~is_item, is_item))
        return users, items

    @cached_property
    def _known_values(self) -> set[Any]:
        users, items = self._texts_by_side
        return {*map(str, users | items), *self.texts, *self._known_keys.tolist()}
