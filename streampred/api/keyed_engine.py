"""The engine of many streams."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any, override

import numpy as np
import polars as pl

from streampred.api.base_engine import BaseEngine
from streampred.api.dispatcher import Callbacks, OnAlert, OnScore
from streampred.api.engine import Engine, EngineView
from streampred.api.factory import add_default_alert_rate
from streampred.checkpoint.key_store import SqliteKeyStateStore
from streampred.config import ENGINE_RUN_OPTIONS, KEYED_ENGINE_OPTIONS, load_config
from streampred.data import Forecast, Links, StreamKeys, encode_counts, format_id
from streampred.errors import InputError
from streampred.processing import KeyedProcessor, ProcessorFactory
from streampred.runner.log_throttle import OnRejects
from streampred.times import Duration


class KeyedEngine(BaseEngine[KeyedProcessor]):
    """Forecasts many streams, each exactly as its own `Engine` would.

    >>> sites = KeyedEngine(window=60, model="persistence")
    >>> [forecast] = sites.update_many(["x", "y", "x"], [1, 2, 61], [1, 1, 1], [2, 3, 4])
    >>> forecast.key, forecast.top(), sites.keys
    ('x', [(1, 2, 1.0)], ['x', 'y'])

    `settings` are those of `Engine`, and `timezones`, `max_keys` and `retire`.
    """

    _is_keyed = True

    def __init__(
        self,
        window: Duration,
        *,
        on_score: OnScore | None = None,
        on_alert: OnAlert | None = None,
        **settings: Any,
    ) -> None:
        config = load_config({"window": window, **settings}, KEYED_ENGINE_OPTIONS)
        config = config if on_alert is None else add_default_alert_rate(config)
        super().__init__(config, Callbacks(on_score, on_alert))
        self._factory = ProcessorFactory(config, can_reopen=True)
        self._processor = KeyedProcessor(self._factory, SqliteKeyStateStore(), time.monotonic)

    @property
    def keys(self) -> list[str]:
        with self._lock:
            return list(self._processor.cache.keys)

    def __getitem__(self, key: Any) -> Engine:
        """Return the engine of one key. It is valid until this engine processes another link."""
        with self._lock:
            return EngineView(self._processor.cache.load_processor(format_id(key)), self)

    def update_many(self, keys: Any, t: Any, u: Any, v: Any, count: Any = None) -> list[Forecast]:
        """Process four columns, and return the forecasts that became due, each with its `key`.

        `keys` may also be one key for all links. `count` is as in `Engine.update_many`. If any link
        is invalid, none is processed.
        """
        batches = self._encode_columns(keys, t, u, v, count)
        return self._run_task(self._processor.add_links(batches))

    def run(
        self,
        source: Any,
        /,
        *,
        finish: bool = True,
        on_rejects: OnRejects | None = None,
        **options: Any,
    ) -> Iterator[Forecast]:
        """Like `Engine.run`, for a path, a URL or a data frame. `key` names the key's column."""
        config = load_config(options, ENGINE_RUN_OPTIONS, self._config)
        if not config.input_format.keyed:
            raise InputError("the key's column is not named: give key=, or a key role in columns=")
        return self._run_source(source, config, finish, on_rejects)

    def forget(self, node: Any, key: Any = None) -> bool:
        """Erase a node from one key, by default from all, and return whether it was present."""
        stream_key = None if key is None else format_id(key)
        with self._lock:
            erase_nodes = self._processor.erase_nodes
            return self._erase_node(node, stream_key, lambda item: erase_nodes([item], stream_key))

    @override
    def _prune_alert_ledger(self) -> None:
        self._dispatcher.alert_ledger.prune_retired_keys(self._processor.cache.keys)

    def _encode_columns(self, keys: Any, t: Any, u: Any, v: Any, count: Any) -> list[Links]:
        """Return a batch for each time zone, since times without an offset depend on it."""
        try:
            keys = [keys] * len(t) if isinstance(keys, str | int) else keys
            lengths = {len(column) for column in (keys, t, u, v)}
            key_column = pl.Series(keys, strict=False)
        except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
            raise InputError(f"keys, t, u and v must be columns: {error}") from None
        if len(lengths) > 1:
            raise InputError(f"keys, t, u and v differ in length: {sorted(lengths)}")
        if key_column.has_nulls():
            raise InputError(f"at position {key_column.is_null().arg_max()}: the key is missing")
        factory, stream_keys = self._processor.factory, StreamKeys.from_column(key_column)
        zones = [factory.zones.get(name, factory.schedule.zone) for name in stream_keys.names]
        encode = partial(Links.from_columns, keeps_self_loops=self._config.stream.keeps_self_loops)
        if len(set(zones)) < 2:
            return [encode(t, u, v, zone, stream_keys, count=count) for zone in set(zones)]
        t, u, v = (
            column if isinstance(column, np.ndarray | pl.Series) else np.fromiter(column, object)
            for column in (t, u, v)
        )
        counts, batches = encode_counts(1 if count is None else count, len(t)), []
        for zone in dict.fromkeys(zones):
            rows = np.flatnonzero(np.array([other == zone for other in zones])[stream_keys.codes])
            zone_keys = StreamKeys(stream_keys.codes[rows], stream_keys.names)
            batches.append(encode(t[rows], u[rows], v[rows], zone, zone_keys, count=counts[rows]))
        return batches
