"""Decoding of the JSON records of a live source."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from copy import deepcopy
from datetime import tzinfo
from functools import cache, partial
from itertools import islice

import numpy as np
import polars as pl
from msgspec.structs import replace

from streampred.config import RECORD_KEY, InputFormatConfig
from streampred.data import State, format_id
from streampred.errors import InputError, log
from streampred.times import infer_date_order
from streampred_connectors.decoding.json_fields import (
    get_field_names,
    infer_fields,
    infer_fields_by_name,
)
from streampred_connectors.decoding.json_splitting import RecordSplitter
from streampred_connectors.decoding.json_values import JsonObject, get_field, parse_record
from streampred_connectors.decoding.link_decoder import DecodedLinks, LinkDecoder
from streampred_connectors.decoding.rows import EMPTY_FIELD_REASON, MISSING_KEY_REASON, Rows
from streampred_connectors.decoding.times import MixedUnitsError
from streampred_connectors.inference.columns import Columns
from streampred_connectors.inference.filter_columns import FILTER_ROLE_PREFIX, find_filter_roles

_SAMPLE_OBJECT_COUNT = 1000
_MIN_OBJECT_COUNT = 5  # fewer may all be start-up messages, so only their names are evidence
_FINAL_OBJECT_COUNT = 50  # until this many objects have the chosen fields, the choice may change
_MAX_SHAPE_COUNT = 20  # the sets of keys that are tried per batch
_FORMAT_OPTIONS = (  # a stored state is void if one of these has changed
    *("columns", "time", "source", "target", "count", "key", "bipartite"),
    *("time_unit", "time_format", "epoch", "decimal"),
)


class RecordDecoder:
    """Infers the fields from the first records. Until it can, they are t, u and v.

    With `uses_values`, inference is that of a file. Without it only field names decide, because
    the workers and restarts of a run on a broker see different first records.
    """

    def __init__(
        self,
        config: InputFormatConfig,
        zone: tzinfo,
        name: str = "the source",
        uses_values: bool = False,
    ) -> None:
        self._name, self._zone, self._uses_values = name, zone, uses_values
        self._uses_record_keys = config.key == RECORD_KEY
        names = {"t": config.time or "t", "u": config.source or "u", "v": config.target or "v"}
        if config.keyed and not self._uses_record_keys:
            names["key"] = config.key or "key"
        if config.count:
            names["count"] = config.count
        if len(set(names.values())) < len(names):
            raise InputError("the time, the source and the target must be three different fields")
        self._config, self._filter_names = config, find_filter_roles(config)
        self._default_names = names | {
            role: names.get(field, field) for role, field in self._filter_names.items()
        }
        self._inference_config = replace(config, key=None) if self._uses_record_keys else config
        self._optional_names = [name for name in self._filter_names.values() if name not in names]
        self._optional_names += [config.count] if config.count else []
        options = config.get_given_options()
        self._options = {name: str(options[name]) for name in _FORMAT_OPTIONS if name in options}
        self._sample: list[tuple[JsonObject, bytes]] = []  # objects and their records
        self._is_final, self._inferences = False, list[str]()
        self._has_history = False  # an earlier batch, or an earlier run, had links
        self._set_fields(self._default_names, LinkDecoder(config, zone))
        self._fitted_state = self._link_decoder.export_state()

    def decode_records(
        self,
        records: Sequence[bytes],
        positions: Sequence[int],
        partition: int = 0,
        record_keys: Sequence[bytes | None] = (),
        is_final: bool = False,
    ) -> DecodedLinks:
        """Return the links and the rejects in `records`, whose `positions` must be ascending.

        `is_final` means that they are the whole input, which is then refused if a file would be.
        """
        if not self._is_final:
            self._infer_fields(records, is_final)
        rows = self._splitter.split_records(records, positions, partition)
        if self._uses_record_keys:
            key_texts = {key: format_id(key or b"") for key in set(record_keys)}
            keys = pl.Series(list(map(key_texts.get, record_keys)), dtype=pl.String)
            rows.columns["key"] = keys.gather(np.searchsorted(positions, rows.positions))
        return self._decode_rows(rows)

    def _decode_rows(self, rows: Rows) -> DecodedLinks:
        decoded = self._link_decoder.decode_rows(rows)
        rejects = [
            reject._replace(reason=self._detailed_reasons.get(reject.reason, reject.reason))
            for reject in decoded.rejects
        ]
        return decoded._replace(rejects=rejects)

    def export_state(self) -> State:
        names = {role: name for role, name in self._names.items() if role not in self._filter_names}
        return {
            "options": self._options,
            "fields": names,
            "filter_fields": {role: self._names[role] for role in self._filter_names},
            "is_final": self._is_final,
            "formats": self._link_decoder.export_state(),
        }

    def import_state(self, state: State | None) -> None:
        """None stands for the state of a version that inferred nothing."""
        if state is None:
            self._is_final = True
        elif state["options"] == self._options:  # a corrected option applies
            filter_names = {
                role: state["filter_fields"].get(role, state["fields"].get(field, field))
                for role, field in self._filter_names.items()
            }
            self._set_fields(state["fields"] | filter_names, LinkDecoder(self._config, self._zone))
            self._link_decoder.import_state(state["formats"])
            self._is_final, self._has_history = state["is_final"], True

    def _set_fields(self, names: dict[str, str], link_decoder: LinkDecoder) -> None:
        self._names, self._link_decoder = names, link_decoder
        self._splitter = RecordSplitter(names)
        link_decoder.set_fields(names)
        # Reasons are logged, and an inferred name is part of a record.
        t, u, v = (self._default_names[role] for role in "tuv")
        is_inferred = (t, u, v) != (names["t"], names["u"], names["v"])
        subject = "the time or a node" if is_inferred else f"{t}, {u} or {v}"
        self._detailed_reasons = {
            EMPTY_FIELD_REASON: f"{subject} is missing or empty: see --time, --source and --target",
            MISSING_KEY_REASON: f"{MISSING_KEY_REASON}: --key names a field, or is {RECORD_KEY}"
            " for the key of the Kafka record",
        }

    def _infer_fields(self, records: Sequence[bytes], is_final: bool) -> None:
        items = ((item, record) for record in records for item in parse_record(record)[0])
        if not (new_items := list(islice(items, _SAMPLE_OBJECT_COUNT))):
            return
        self._sample += new_items
        objects = [item for item, _ in self._sample]
        columns = self._choose_columns(objects, is_final or len(objects) >= _MIN_OBJECT_COUNT)
        names = get_field_names(columns) if columns else self._names
        match_count = sum(_has_link(item, names) for item in objects)
        is_complete = match_count >= _FINAL_OBJECT_COUNT
        if is_final and not match_count:
            infer_fields(self._inference_config, objects, self._optional_names)  # raises the cause
        if columns and match_count:
            try:
                self._fit_decoder(columns, records)
            except InputError as error:
                if is_complete or is_final or isinstance(error, MixedUnitsError):
                    raise
            self._has_history = True
        if is_complete or is_final:
            for role in self._filter_names:
                if all(get_field(item, names[role]) is None for item in objects):
                    log.warning(
                        "%s: --where reads %s, which is in none of the first records",
                        self._name,
                        role.removeprefix(FILTER_ROLE_PREFIX),
                    )
            self._is_final, self._sample = True, []
        # Links may be rare, so they stay in the sample while other objects leave it.
        older, newer = self._sample[:-_MAX_SHAPE_COUNT], self._sample[-_MAX_SHAPE_COUNT:]
        self._sample = [entry for entry in older if _has_link(entry[0], names)] + newer

    def _choose_columns(self, objects: list[JsonObject], is_significant: bool) -> Columns | None:
        """Return the columns that give the most links, preferring default and recent names."""
        config, optional_names, candidates = self._inference_config, self._optional_names, []
        if self._uses_values and is_significant:
            with suppress(InputError):
                candidates.append(infer_fields(config, objects, optional_names))
        # The last object of each shape, in case the first ones have invalid values.
        examples = {tuple(item): item for item in objects}
        shapes = Counter(map(tuple, objects)).most_common(_MAX_SHAPE_COUNT)
        for item in [*(examples[shape] for shape, _ in shapes), objects[0]]:
            if columns := infer_fields_by_name(config, item, optional_names):
                candidates.append(columns)

        def rank_names(names: dict[str, str]) -> tuple[int, bool, bool]:
            is_default = all(names[role] == self._default_names[role] for role in "tuv")
            matches = [_has_link(item, names) for item in objects]
            return sum(matches), is_default, matches[-1]

        best = max(candidates, key=lambda item: rank_names(get_field_names(item)), default=None)
        is_better = best and rank_names(get_field_names(best)) >= rank_names(self._default_names)
        return best if is_better else None

    def _fit_decoder(self, columns: Columns, batch: Sequence[bytes]) -> None:
        names, decoder = get_field_names(columns), LinkDecoder(self._config, self._zone)
        inferences = []
        if self._uses_values:
            split_records = RecordSplitter(names).split_records
            records = list({id(record): record for _, record in self._sample}.values())
            time_texts = (
                split_records(part, range(len(part))).get_times().cast(pl.String)
                for part in (records, batch)
            )
            sample = split_records(records, range(len(records)))
            inferences = decoder.infer_formats(
                sample, columns, cache(partial(infer_date_order, time_texts))
            )
            if not self._has_history:
                decoder.reject_mixed_units(sample)
            inferences = decoder.times.detect_units_per_value(inferences)
        elif columns.is_bipartite and self._config.bipartite is None:
            decoder.is_bipartite = True
            inferences = ["the ids as users and items (see --no-bipartite)"]
        if any(names[role] != self._default_names[role] for role in "tuv"):
            inferences.insert(0, f"the fields {names['t']}, {names['u']} and {names['v']}")
        if inferences and inferences != self._inferences:
            log.info("%s: reading %s", self._name, ", and ".join(inferences))
        self._inferences, state = inferences, decoder.export_state()
        # An unchanged decoder is kept, because it tracks the rows that it has decoded.
        if (names, state) != (self._names, self._fitted_state):
            self._set_fields(names, decoder)
            self._fitted_state = state


def merge_states(states: Sequence[tuple[State, Collection[int]]]) -> State:
    """Merge the states of decoders, each of which is given with the partitions that it reads."""
    merged = deepcopy(max((state for state, _ in states), key=_rank_state))
    merged["formats"]["times"]["order"]["partitions"] = {
        partition: order
        for state, partitions in states
        for partition, order in state["formats"]["times"]["order"]["partitions"].items()
        if int(partition) in partitions
    }
    return merged


def _rank_state(state: State) -> tuple[bool, bool]:
    """A decoder that has read no link still has the default fields."""
    return state["is_final"], [state["fields"][role] for role in "tuv"] != list("tuv")


def _has_link(item: JsonObject, names: dict[str, str]) -> bool:
    return not any(isinstance(get_field(item, names[role]), dict | None) for role in "tuv")
