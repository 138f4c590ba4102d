"""Conversion of the containers in a user's model to the plain values of a checkpoint, and back.

No class or function is stored, so loading runs no code that the checkpoint chooses.
"""

import io
import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Mapping
from datetime import date, datetime, timedelta
from functools import partial
from typing import Any, NoReturn

import numpy as np
import polars as pl

from streampred.data import PLAIN_TYPES, Names, Prediction, State, is_numeric_array
from streampred.data.id_pairs import IdPairs
from streampred.data.state import SavedObject
from streampred.data.stream_ids import NamedLinks, NamedPairCounts, StreamIds
from streampred.errors import InputError
from streampred.models.factories import ConstantFactory, replace_lambdas
from streampred.models.user.saved_pandas import PANDAS_IMPORTERS, export_pandas_object

_FACTORIES: frozendict[str, Any] = frozendict(
    (factory.__name__, factory)
    for factory in (int, float, bool, str, list, tuple, set, dict, Counter, deque, OrderedDict)
)
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


def export_attributes(attributes: State, parameter_names: Collection[str]) -> State:
    """Convert each attribute. An object of an unsupported type is left for the codec to refuse."""
    exported = {}
    for name, value in replace_lambdas(attributes, parameter_names).items():
        if type(value) is defaultdict and not _is_storable_factory(value.default_factory):
            exported[name] = SavedObject("started_defaultdict", (_export_value(dict(value)),))
        else:
            exported[name] = _export_value(value)
    return exported


def import_attributes(saved: State, started: Mapping[str, Any]) -> State:
    """A factory that could not be stored is that of the same attribute in `started`."""
    attributes = {name: import_value(value) for name, value in saved.items()}
    for name, value in attributes.items():
        if getattr(value, "default_factory", None) is _refuse_missing_factory:
            value.default_factory = getattr(
                started.get(name), "default_factory", _refuse_missing_factory
            )
    return attributes


def import_value(saved: Any) -> Any:
    kind = type(saved)
    if kind is SavedObject:
        return _IMPORTERS[saved.kind](*map(import_value, saved.arguments))
    return _convert_items(saved, import_value) if kind in (dict, list, tuple, set) else saved


def _export_value(value: Any) -> Any:
    kind = type(value)
    if kind in PLAIN_TYPES or is_numeric_array(value):
        return value
    if kind in (dict, list, tuple, set):
        return _convert_items(value, _export_value)
    if parts := _decompose_object(value):
        return SavedObject(parts[0], tuple(map(_export_value, parts[1:])))
    return str(value) if kind is np.str_ else value


def _convert_items(container: Any, convert: Callable[[Any], Any]) -> Any:
    if type(container) is dict:
        return {convert(key): convert(item) for key, item in container.items()}
    return type(container)(map(convert, container))


def _decompose_object(value: Any) -> tuple[Any, ...] | None:
    """Return a key of `_IMPORTERS` and its arguments, or None if the type is not supported."""
    kind = type(value)
    if kind in (Counter, OrderedDict):
        return kind.__name__, dict(value)
    if kind is defaultdict and _is_storable_factory(factory := value.default_factory):
        return "defaultdict", getattr(factory, "__name__", factory), dict(value)
    if kind is ConstantFactory:
        return "constant_factory", value.value
    if kind is deque:
        return "deque", list(value), value.maxlen
    if kind is frozenset:
        return "frozenset", tuple(value)
    if kind is datetime:
        return "datetime", value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold
    if kind is date:
        return "date", value.isoformat()
    if kind is timedelta:
        return "timedelta", value.days, value.seconds, value.microseconds
    if kind is np.ndarray and value.dtype.kind in "mMUO":
        items = value.view(np.int64) if value.dtype.kind in "mM" else value.ravel().tolist()
        return "array", items, value.dtype.str, value.shape
    if kind is np.random.Generator and type(value.bit_generator).__name__ in _BIT_GENERATORS:
        return "generator", value.bit_generator.state
    if kind is random.Random:
        return "random", value.getstate()
    if isinstance(value, pl.DataFrame | pl.Series):
        # Unlike Arrow's string buffers, Parquet holds no bytes of rows that were filtered out.
        pl.DataFrame(value).write_parquet(file := io.BytesIO(), compression="uncompressed")
        return "polars", np.frombuffer(file.getvalue(), np.uint8), isinstance(value, pl.Series)
    return _decompose_table(value) or export_pandas_object(value)


def _decompose_table(value: Any) -> tuple[Any, ...] | None:
    if isinstance(value, NamedLinks | NamedPairCounts):
        _, (table, (names, directed, keeps_integers)) = value.__reduce__()
        labels = names.get_labels(names.get_keys()) if names.has_string_ids else None
        kind = "links" if isinstance(value, NamedLinks) else "pair_counts"
        return kind, table, labels, directed, keeps_integers
    if type(value) is Prediction and (value.ids or isinstance(value.pairs, IdPairs)):
        return "prediction", value.to_polars(), value.unlisted, value.memo
    return None


def _is_storable_factory(factory: Any) -> bool:
    return factory is None or isinstance(factory, ConstantFactory) or factory in _FACTORIES.values()


def _refuse_missing_factory() -> NoReturn:
    raise InputError("a defaultdict's factory was not saved: create the defaultdict in start")


def _import_array(items: Any, dtype: str, shape: tuple[int, ...]) -> Any:
    if isinstance(items, np.ndarray):
        return items.view(dtype)
    return np.fromiter(items, object, len(items)).astype(dtype).reshape(shape)


def _import_generator(state: Any) -> np.random.Generator:
    name = _BIT_GENERATORS[_BIT_GENERATORS.index(state["bit_generator"])]
    bit_generator = getattr(np.random, name)()
    bit_generator.state = state
    return np.random.Generator(bit_generator)


def _import_random(state: Any) -> random.Random:
    generator = random.Random()
    generator.setstate(state)
    return generator


def _import_polars(data: Any, is_series: bool) -> pl.DataFrame | pl.Series:
    frame = pl.read_parquet(io.BytesIO(data.tobytes()))
    return frame.to_series() if is_series else frame


def _import_table(attach_ids: Any, table: Any, labels: Any, *flags: bool) -> Any:
    names = Names()
    if labels is not None:
        names.add_labels(labels)
    return attach_ids(table, StreamIds(names, *flags))


_IMPORTERS: frozendict[str, Callable[..., Any]] = frozendict(
    PANDAS_IMPORTERS,
    Counter=Counter,
    OrderedDict=OrderedDict,
    defaultdict=lambda factory, items: defaultdict(
        _FACTORIES[factory] if isinstance(factory, str) else factory, items
    ),
    started_defaultdict=partial(defaultdict, _refuse_missing_factory),
    constant_factory=ConstantFactory,
    deque=deque,
    frozenset=frozenset,
    datetime=lambda text, zone, fold: datetime.fromisoformat(text).replace(tzinfo=zone, fold=fold),
    date=date.fromisoformat,
    timedelta=timedelta,
    array=_import_array,
    generator=_import_generator,
    random=_import_random,
    polars=_import_polars,
    links=partial(_import_table, NamedLinks.from_links),
    pair_counts=partial(_import_table, NamedPairCounts.from_counts),
    prediction=lambda frame, unlisted, memo: Prediction(frame, unlisted=unlisted, memo=memo),
)
