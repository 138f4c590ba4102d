"""Erasure of nodes from the attributes of a user's model that has no `forget` of its own.

The containers are traversed by *column*: all the values at one position, such as the first
elements of a dict's keys. A string is an id wherever it occurs. A small integer may as well be a
count or an hour. A trial run of the model decides that, or else its column and its position, and an
erasure that remains in doubt is refused.
"""

import numbers
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from enum import Enum, auto
from itertools import chain, compress, count, islice
from operator import is_not, le
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streampred.data import Links, PairCounts, Pairs, Prediction
from streampred.data.id_pairs import IdPairs
from streampred.event_time import Schedule
from streampred.models.base import StreamContext
from streampred.models.user.erased_nodes import ITEMS, USERS, ErasedNodes
from streampred.models.user.saved_pandas import is_pandas_table

PLACEHOLDERS = frozenset({-1, 0})  # may mean "no node", so they are no evidence about a column

_REMOVED: Any = object()  # replaces a value that is an erased id, or a record that has one
_MAX_FIELD_COUNT = 8
_MIN_KEY_SHARE, _MIN_VALUE_SHARE = 0.5, 0.9  # of known nodes, in a column of ids
_IGNORED_TYPES = (
    *(numbers.Number, type(None), type, FunctionType, MethodType, ModuleType),
    *(StreamContext, Schedule, np.random.Generator),
)

type _Column = list[Any]
type ColumnPath = tuple[Any, ...]  # an attribute's name, and then a step into each container


class UnsafeErasureError(Exception):
    """The nodes cannot be removed without the risk of a leak or of corrupting the model."""


class AmbiguousIntegersError(UnsafeErasureError):
    """No trial run of the model has shown whether a column of small integers holds ids."""


class _Role(Enum):
    """What the integers of a column are, if most of them equal the ids of known nodes."""

    ID = auto()
    NUMBER = auto()
    UNDECIDED = auto()


class Position(NamedTuple):
    path: ColumnPath
    role: _Role
    key_id_count: int = 0  # the ids in the enclosing dicts' keys; what follows a pair is its data
    is_element: bool = False  # of a sequence or a key, where a short list is a record
    side: int | None = None  # in a pair of a bipartite stream
    is_certain: bool = False  # that the column is one node of a pair

    def enter_column(self, step: Any, role: _Role, *fields: Any, **named_fields: Any) -> Position:
        return Position((*self.path, step), role, *fields, **named_fields)


class NodeEraser:
    """Returns erased copies of containers, and never modifies one.

    `get_id_columns` returns whether columns hold ids. Without it, no small integer is an id.
    """

    def __init__(
        self, nodes: ErasedNodes, get_id_columns: Callable[[], Mapping[ColumnPath, bool]] | None
    ) -> None:
        self.nodes, self._get_id_columns = nodes, get_id_columns
        self._visited_objects: dict[int, object] = {}

    def erase_attributes(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """Return the new values of the attributes that change."""
        changes = {}
        for name, value in attributes.items():
            try:
                if (erased := self._erase_value(name, value)) is _REMOVED:
                    raise UnsafeErasureError("is the id, or a record of it")
            except UnsafeErasureError as error:
                raise type(error)(f"its attribute {name!r} {error}") from None
            if erased is not value:
                changes[name] = erased
        _check_alignment(attributes, changes)
        return changes

    def holds_nodes(self, name: str | None, value: Any) -> bool:
        with suppress(UnsafeErasureError):
            return self._erase_value(name, value) is not value
        return True

    def _erase_value(self, name: str | None, value: Any) -> Any:
        self._visited_objects.clear()
        return self._erase_column([value], Position((name,), _get_attribute_role(value)))[0]

    def _erase_column(self, column: _Column, position: Position) -> _Column:
        """Return each value itself, an erased copy of it, or `_REMOVED`."""
        if len(set(map(type, column))) == 1 and not isinstance(column[0], tuple | list | dict):
            return self._select_eraser(column[0])(column, position)
        groups: dict[tuple[Any, Any], list[int]] = defaultdict(list)
        for index, value in enumerate(column):
            groups[type(value), self._get_fields(value, position)].append(index)
        erased = column.copy()
        for (_, fields), indices in groups.items():
            values = [column[index] for index in indices]
            erase = self._select_eraser(values[0]) if fields is None else self._erase_records
            for index, result in zip(indices, erase(values, position), strict=True):
                erased[index] = result
        return erased

    def _get_fields(self, value: Any, position: Position) -> object:
        """Return what records of the same layout share, or None if `value` is not a record."""
        if isinstance(value, tuple) or (type(value) is list and position.is_element):
            is_record = not isinstance(value, Pairs | PairCounts)
            return len(value) if is_record and 0 < len(value) <= _MAX_FIELD_COUNT else None
        if type(value) is dict and 0 < len(value) <= _MAX_FIELD_COUNT:
            has_names = all(isinstance(key, str) and key.isidentifier() for key in value)
            return tuple(value) if has_names and not self.nodes.compute_known_share(value) else None
        return None

    def _select_eraser(self, value: Any) -> Callable[[_Column, Position], _Column]:
        if isinstance(value, str):
            return self._erase_strings
        if isinstance(value, int | np.integer) and not isinstance(value, bool):
            return self._erase_integers
        if isinstance(value, _IGNORED_TYPES):
            return lambda column, _: column
        if isinstance(value, dict):
            return self._erase_mappings
        if isinstance(value, Pairs | PairCounts) or not isinstance(
            value, list | tuple | deque | set | frozenset
        ):
            return lambda column, position: [self._erase_object(item, position) for item in column]
        return self._erase_collections

    def _erase_strings(self, column: _Column, position: Position) -> _Column:
        if self.nodes.is_embedded_in(distinct := set(column)):
            raise UnsafeErasureError("has a longer string that contains the id")
        texts = self.nodes.select_texts(distinct, position.side)
        return [_REMOVED if value in texts else value for value in column]

    def _erase_integers(self, column: _Column, position: Position) -> _Column:
        nodes, distinct = self.nodes, set(column)
        erased = distinct & nodes.certain_integers
        if distinct & (nodes.integers - erased) and self._are_ids(distinct, position):
            erased = nodes.integers
        return [_REMOVED if value in erased else value for value in column] if erased else column

    def _are_ids(self, integers: set[int], position: Position) -> bool:
        if self._get_id_columns is None:
            return False
        if (are_ids := self._get_id_columns().get(position.path)) is not None:
            return are_ids
        if position.role is _Role.NUMBER or not any(
            self._has_ids(values, position.role) for values in (integers, integers - PLACEHOLDERS)
        ):
            return False
        if position.is_certain or self.nodes.is_sparse_at(min(integers, key=abs)):
            return True
        raise AmbiguousIntegersError("has integers that could be either ids or counts or hours")

    def _has_ids(self, column: Any, role: _Role) -> bool:
        """Return whether most values of `column` are the ids or keys of known nodes."""
        values = [value for value in column if isinstance(value, str | int | np.integer)]
        if not values:
            return False
        if not isinstance(values[0], str) and abs(int(values[0])) < 2**32:
            # A model receives such integers as ids only from a stream of integer ids.
            is_key = role is _Role.ID and isinstance(values[0], int)
            if not self._get_id_columns or (self.nodes.has_string_ids and not is_key):
                return False
        min_share = _MIN_KEY_SHARE if role is _Role.ID else _MIN_VALUE_SHARE
        return self.nodes.compute_known_share(values) > min_share

    def _erase_records(self, records: _Column, position: Position) -> _Column:
        """A record is removed with any of its ids."""
        first = records[0]
        rows = [record.values() for record in records] if isinstance(first, dict) else records
        columns = [list(column) for column in zip(*rows, strict=True)]
        names = list(first) if isinstance(first, dict) else getattr(first, "_fields", ())
        erased_columns = self._erase_fields(columns, names, position)
        erased = records.copy()
        for column, erased_column in zip(columns, erased_columns, strict=True):
            for index in _find_changes(column, erased_column):
                fields = [column[index] for column in erased_columns]
                is_removed = any(field is _REMOVED for field in fields)
                erased[index] = _REMOVED if is_removed else _rebuild_container(first, fields)
        return erased

    def _erase_fields(
        self, columns: list[_Column], names: Sequence[Any], position: Position
    ) -> list[_Column]:
        """Two columns of known nodes are a pair, and then the other columns are its data."""
        role, steps = position.role, names or range(len(columns))
        if has_pair_names := {"u", "v"} <= set(names):
            role, indices = _Role.ID, [list(names).index(name) for name in "uv"]
        else:
            indices = [index for index, item in enumerate(columns) if self._has_ids(item, role)]
        is_pair = role is _Role.ID or (role is _Role.UNDECIDED and position.is_element)
        if len(indices) != 2 or not is_pair:
            role = _Role.UNDECIDED if len(indices) > 2 and role is _Role.ID else role
            positions = [
                position._replace(path=(*position.path, step), role=role) for step in steps
            ]
            if names and not position.is_element and len(columns[0]) == 1:  # as for attributes
                roles = [_get_attribute_role(value) for [value] in columns]
                positions = list(map(position.enter_column, steps, roles, strict=True))
        else:
            positions = [position.enter_column(step, _Role.NUMBER, 2) for step in steps]
            is_certain = has_pair_names or _are_undirected_pairs(*(columns[i] for i in indices))
            for index, side in zip(indices, (USERS, ITEMS), strict=True):
                positions[index] = position.enter_column(
                    steps[index], _Role.ID, side=side, is_certain=is_certain
                )
        return list(map(self._erase_column, columns, positions, strict=True))

    def _erase_collections(self, collections: _Column, position: Position) -> _Column:
        is_set = isinstance(collections[0], set | frozenset)
        role = _Role.ID if is_set and position.key_id_count < 2 else position.role
        items = list(chain.from_iterable(collections))
        item_position = position.enter_column("items", role, position.key_id_count, is_element=True)
        erased_items = iter(self._erase_column(items, item_position))
        erased = []
        for collection in collections:
            new_items = list(islice(erased_items, len(collection)))
            if not _find_changes(collection, new_items):
                erased.append(collection)
            elif type(collection) is frozenset and position.is_element and len(collection) < 3:
                erased.append(_REMOVED)  # an undirected pair
            else:
                retained = [item for item in new_items if item is not _REMOVED]
                erased.append(_rebuild_container(collection, retained))
        return erased

    def _erase_mappings(self, mappings: _Column, position: Position) -> _Column:
        keys = list(chain.from_iterable(mappings))
        values = [*mapping.values() for mapping in mappings]
        key_role = _Role.ID if position.key_id_count < 2 else _Role.NUMBER
        id_count = position.key_id_count + self._count_key_ids(keys)
        has_counts = isinstance(mappings[0], Counter) or (
            getattr(mappings[0], "default_factory", None) is int
        )
        value_role = _Role.NUMBER if has_counts or id_count >= 2 else _Role.UNDECIDED
        new_keys = self._erase_column(
            keys, position.enter_column("keys", key_role, is_element=True)
        )
        if id_count == 1 and not has_counts and _has_row_indices(mappings):
            if any(key is _REMOVED for key in new_keys):
                raise UnsafeErasureError("maps ids to row indices")
            return mappings
        new_values = self._erase_column(
            values, position.enter_column("values", value_role, id_count)
        )
        entries, erased = zip(new_keys, new_values, strict=True), []
        for mapping in mappings:
            new_entries = list(islice(entries, len(mapping)))
            if not _find_changes(*map(chain.from_iterable, (mapping.items(), new_entries))):
                erased.append(mapping)
                continue
            erased.append(new_mapping := copy(mapping))
            new_mapping.clear()
            for key, value in new_entries:
                if key is not _REMOVED and value is not _REMOVED:
                    new_mapping[key] = value
        return erased

    def _count_key_ids(self, keys: _Column) -> int:
        if keys and all(isinstance(key, frozenset) for key in keys):
            return 2 * self._has_ids(chain.from_iterable(keys), _Role.ID)
        are_tuples = all(isinstance(key, tuple) for key in keys)
        columns = zip(*keys, strict=False) if are_tuples else [keys]
        return sum(self._has_ids(column, _Role.ID) for column in columns)

    def _erase_object(self, value: Any, position: Position) -> Any:
        keys = self.nodes.keys
        if isinstance(value, Links):
            is_retained = value.mask_out_nodes(keys)
            return value if is_retained.all() else value[is_retained].compact_labels()
        if isinstance(value, Prediction):
            return self._erase_prediction(value, position)
        if isinstance(value, Pairs | PairCounts):
            pairs = value if isinstance(value, Pairs) else value.pairs
            if not np.isin(keys, pairs.nodes).any():
                return value
            return value.drop_nodes(keys)[0] if value is pairs else value.drop_nodes(keys)
        if isinstance(value, pl.DataFrame | pl.Series) or is_pandas_table(value):
            return self._erase_table(value, position)
        if id(value) not in self._visited_objects:
            self._visited_objects[id(value)] = value
            contents, position = [_get_contents(value)], Position(position.path, position.role)
            if _find_changes(contents, self._erase_column(contents, position)):
                raise UnsafeErasureError(f"has the id in an object of type {type(value).__name__}")
        return value

    def _erase_prediction(self, prediction: Prediction, position: Position) -> Prediction:
        pairs: object = prediction.pairs
        if isinstance(pairs, IdPairs) or prediction.ids:
            frame = prediction.to_polars()
            if (erased := self._erase_table(frame, Position(position.path, _Role.ID))) is not frame:
                return Prediction(erased, unlisted=prediction.unlisted)
        elif np.isin(self.nodes.keys, prediction.pairs.nodes).any():
            return prediction.drop_nodes(self.nodes.keys)[0]
        return prediction.drop_memo() if self.holds_nodes(None, prediction.memo) else prediction

    def _erase_table(self, table: Any, position: Position) -> Any:
        """Remove the rows of a polars or pandas data frame or series."""
        named_columns = _list_columns(table)
        names, columns = [name for name, _ in named_columns], [item for _, item in named_columns]
        labels = [name for name in names if name not in ("t", "u", "v", "links")]
        if self.nodes.texts.intersection(map(str, labels)) and self._has_ids(labels, _Role.ID):
            raise UnsafeErasureError("is a data frame with a column for the id")
        is_retained = np.ones(len(table), bool)
        erased_columns = self._erase_fields(columns, names, position._replace(is_element=True))
        for column, erased_column in zip(columns, erased_columns, strict=True):
            for index in _find_changes(column, erased_column):
                if erased_column[index] is not _REMOVED:
                    raise UnsafeErasureError("is a data frame with the id in a nested value")
                is_retained[index] = False
        if is_retained.all():
            return table
        if is_pandas_table(table):
            return table[is_retained]
        if any(dtype == pl.Enum for dtype in pl.DataFrame(table).dtypes):
            raise UnsafeErasureError("is a data frame whose Enum type may list the id")
        return table.filter(pl.Series(is_retained))


def _get_attribute_role(value: Any) -> _Role:
    return _Role.NUMBER if isinstance(value, numbers.Number) else _Role.UNDECIDED


def _are_undirected_pairs(u: _Column, v: _Column) -> bool:
    """The smaller id is always first, although the two columns share ids."""
    with suppress(TypeError):
        return all(map(le, u, v, strict=True)) and not set(u).isdisjoint(v)
    return False


def _find_changes(column: Iterable[Any], erased: Iterable[Any]) -> list[int]:
    return list(compress(count(), map(is_not, column, erased, strict=True)))


def _rebuild_container(original: Any, items: list[Any]) -> Any:
    if isinstance(original, dict):
        return dict(zip(original, items, strict=True))
    if isinstance(original, deque):
        return deque(items, original.maxlen)
    return getattr(original, "_make", type(original))(items)


def _has_row_indices(mappings: _Column) -> bool:
    values = list(mappings[0].values())
    are_integers = len(mappings) == 1 and all(type(value) is int for value in values)
    return are_integers and len(values) > 1 and values == list(range(len(values)))


def _get_contents(value: Any) -> Any:
    """Return the data of an object from which nothing can be removed, in plain containers."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "iu":
            return np.unique(value).tolist()
        return value.ravel().tolist() if value.dtype.kind in "UOTV" else None
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    with suppress(TypeError):
        return list(value.items()) if isinstance(value, Mapping) else value.__getstate__()
    return None


def _list_columns(table: Any) -> list[tuple[Any, _Column]]:
    if not is_pandas_table(table):
        return [(column.name, column.to_list()) for column in pl.DataFrame(table)]
    is_frame, index = table.ndim == 2, table.index
    columns = list(table.items()) if is_frame else [(table.name, table)]
    is_positional = index.name is None and index.dtype.kind == "i"
    if not (is_positional and (is_frame or hasattr(index, "step"))):
        columns += [(name, index.get_level_values(i)) for i, name in enumerate(index.names)]
    return [(name, column.tolist()) for name, column in columns]


def _check_alignment(attributes: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
    """Refuse to shorten a sequence if another of the same length may be aligned with it."""
    lengths = {
        name: (_get_length(value), _get_length(changes.get(name, value)))
        for name, value in attributes.items()
    }
    for name in changes:
        old_length, new_length = lengths[name]
        for other_name, (other_length, _) in lengths.items():
            is_aligned = other_name != name and old_length == other_length
            if is_aligned and new_length != old_length and not _has_own_ids(attributes[other_name]):
                raise UnsafeErasureError(
                    f"its attributes {name!r} and {other_name!r} may be aligned by index"
                )


def _get_length(value: Any) -> int | None:
    if isinstance(value, Pairs):
        return value.size
    is_array = isinstance(value, np.ndarray) and value.ndim > 0
    return len(value) if is_array or isinstance(value, list | deque) else None


def _has_own_ids(sequence: Any) -> bool:
    """Return whether the elements are containers, which are erased independently."""
    return isinstance(sequence, list | deque) and all(
        isinstance(item, dict | set) for item in sequence
    )
