"""Conversion of rows to links and rejected records, for every kind of source."""

from collections.abc import Callable, Mapping
from datetime import tzinfo
from typing import NamedTuple

import numpy as np

from streampred.config import InputFormatConfig
from streampred.data import Links, RejectedRecord, SourceBatch, State, StreamKeys
from streampred.native import Int64s
from streampred.times import parse_duration_us
from streampred_connectors.decoding.amounts import parse_amounts
from streampred_connectors.decoding.id_checks import IdChecker
from streampred_connectors.decoding.id_scan import MAX_ID_BYTES
from streampred_connectors.decoding.ids import IdDecoder, find_invalid_ids
from streampred_connectors.decoding.row_filter import RowFilter
from streampred_connectors.decoding.rows import (
    EMPTY_FIELD_REASON,
    MISSING_KEY_REASON,
    REASON_ROLE,
    Rows,
    Violation,
)
from streampred_connectors.decoding.times import TimeDecoder
from streampred_connectors.inference.columns import Columns


class DecodedLinks(NamedTuple):
    links: Links
    amounts: Int64s | None  # the links in each interval, or each connection state (1 is up)
    rejects: list[RejectedRecord]
    filtered_count: int  # the rows that --where excluded

    def add_to_batch(self, batch: SourceBatch, partition: int = 0) -> None:
        if len(self.links) or self.links.self_loops:
            batch.links[partition] = self.links
        batch.rejects += self.rejects
        batch.filtered_count += self.filtered_count


class LinkDecoder:
    """Reasons are logged, so they name no value of a row unless `quotes_values` is true."""

    def __init__(
        self,
        config: InputFormatConfig,
        zone: tzinfo,
        *,
        quotes_values: bool = False,
        id_checker: IdChecker | None = None,
    ) -> None:
        self._config, self._quotes_values = config, quotes_values
        self._ids = IdDecoder(config, id_checker)
        self._filter = RowFilter(config, self._ids)
        self.times = TimeDecoder(config, zone, self.format_reason)
        self.is_bipartite = bool(config.bipartite)
        self.period_us = 0 if config.every is None else parse_duration_us(config.every, "--every")

    def set_fields(self, fields: Mapping[str, int | str]) -> None:
        """Take the index or name of each role's column, so that --where can read decoded nodes."""
        self._filter.set_fields(fields)

    def infer_formats(
        self, sample: Rows, columns: Columns, find_date_order: Callable[[], str | None]
    ) -> list[str]:
        """Fit the decoder to `sample`, and return a phrase for each inference to be logged."""
        self.set_fields(columns.selection)
        all_rows, matches = sample, self._filter.filter_rows(sample, self.times.time_format)
        sample = matches if len(matches.positions) else sample
        inferences = [f"the columns as {columns.format_roles()} (see --columns)"]
        inferences = inferences if columns.is_inferred else []
        inferences += columns.notes
        inferences += self.times.infer_format(sample, columns, find_date_order)
        inferences += self._ids.infer_format(sample)
        self._filter.check_sample(all_rows, self.times.time_format)
        if columns.is_bipartite and self._config.bipartite is None:
            self.is_bipartite = True
            inferences.append("the ids as users and items (see --no-bipartite)")
        return inferences

    def reject_mixed_units(self, sample: Rows) -> None:
        self.times.reject_mixed_units(self._filter.filter_rows(sample, self.times.time_format))

    def decode_rows(self, rows: Rows) -> DecodedLinks:
        """Convert valid `rows` to links that keep their positions, and reject the others."""
        return self.finish_batch(self.decode_batch(rows))

    def decode_batch(self, rows: Rows) -> DecodedLinks:
        """Run the part of `decode_rows` that is thread-safe for a table: see `TimeDecoder`."""
        row_count = len(rows.positions)
        rows = self._filter.filter_rows(rows, self.times.time_format)
        filtered_count, rows = row_count - len(rows.positions), self._ids.decode_ids(rows)
        rows = self._filter.filter_links(rows, self.times.time_format)
        time_values = rows.get_times()
        u, v, keys = rows.columns["u"], rows.columns["v"], rows.columns.get("key")
        t_us, invalid_times, style = self.times.decode_times(rows, time_values)
        (u_empty, u_too_long), (v_empty, v_too_long) = (
            find_invalid_ids(rows, role) for role in "uv"
        )
        id_too_long = f"a node's id is longer than {MAX_ID_BYTES:,} bytes"
        # A row is rejected for its first violation.
        violations: list[Violation] = [
            (u_empty, EMPTY_FIELD_REASON),
            (v_empty, EMPTY_FIELD_REASON),
            (
                invalid_times,
                lambda row: self.times.explain_invalid_time(rows, row, time_values[row]),
            ),
            (u_too_long, id_too_long),
            (v_too_long, id_too_long),
        ]
        if (reasons := rows.columns.pop(REASON_ROLE, None)) is not None:
            violations.insert(0, (reasons.is_not_null().to_numpy(), reasons.item))
        if keys is not None:
            key_empty, key_too_long = find_invalid_ids(rows, "key")
            violations += (key_empty, MISSING_KEY_REASON), (key_too_long, "the key is too long")
        amounts, amount_violations = parse_amounts(
            rows, t_us, self.times, self.period_us, self.format_reason, self._config.decimal
        )
        is_valid, rejects = np.ones(len(t_us), bool), {}
        for invalid, reason in violations + amount_violations:
            if invalid is not None:
                for row in np.flatnonzero(invalid & is_valid).tolist():
                    reject = rows.create_reject(
                        row, reason if isinstance(reason, str) else reason(row)
                    )
                    rejects[reject if rows.has_repeated_rows else row] = reject
                is_valid &= ~invalid
        counts, amounts = (amounts, None) if "count" in rows.columns else (None, amounts)
        # Self-loops are dropped below, so row indices are needed to select the remaining amounts.
        positions = rows.positions if amounts is None else np.arange(len(t_us))
        if rejects:
            t_us, positions = t_us[is_valid], positions[is_valid]
            u, v = u.filter(is_valid), v.filter(is_valid)
            keys = None if keys is None else keys.filter(is_valid)
            counts = None if counts is None else counts[is_valid]
        plain_ids = {} if rejects else rows.plain_ids
        links = Links.from_encoded_times(
            t_us,
            style,
            plain_ids.get("u", u),
            plain_ids.get("v", v),
            positions,
            self.is_bipartite,
            None if keys is None else StreamKeys.from_column(keys),
            counts=counts,
            keeps_self_loops=self._config.keeps_self_loops,
        ).drop_integer_labels()
        if amounts is not None:
            amounts, links.positions = amounts[links.positions], rows.positions[links.positions]
        all_rejects = sorted([*rows.rejects, *rejects.values()], key=lambda reject: reject.position)
        return DecodedLinks(links, amounts, all_rejects, filtered_count)

    def finish_batch(self, batch: DecodedLinks) -> DecodedLinks:
        """Run the part of `decode_rows` that needs the results of `decode_batch` in order."""
        self._ids.check_links(batch.links)
        return batch

    def format_reason(self, role: str, value: object, cause: str) -> str:
        subject = f"{role} {str(value)[:60]!r}" if self._quotes_values else f"the {role}"
        return f"{subject} {cause}"

    def export_state(self) -> State:
        """Return what was inferred, so that a resumed live source decodes rows the same way."""
        return {
            "is_bipartite": self.is_bipartite,
            "times": self.times.export_state(),
            "ids": self._ids.export_state(),
        }

    def import_state(self, state: State) -> None:
        self.is_bipartite = state["is_bipartite"]
        self.times.import_state(state["times"])
        self._ids.import_state(state["ids"])
