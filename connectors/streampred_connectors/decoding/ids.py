"""Conversion of the cells of a node or key column to ids."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from streampred.config import InputFormatConfig
from streampred.data import Links, State, fold_id, format_id
from streampred.errors import InputError
from streampred.native import Int64s, Mask
from streampred.times import ROUNDED_NUMBER_PATTERN
from streampred_connectors.decoding.id_checks import IdChecker, find_list_evidence
from streampred_connectors.decoding.id_lists import parse_cells
from streampred_connectors.decoding.id_scan import MAX_ID_BYTES, scan_ids
from streampred_connectors.decoding.missing import find_marks, get_missing_marks
from streampred_connectors.decoding.rows import ID_ROLES, Rows

MAX_LIST_PRODUCT = 10_000  # the links of one row that has a list in both node columns
FLOAT_ID_PATTERN = r"^(-?\d+)\.0+$"  # pandas writes 7 as 7.0 in a column with missing values

_INEXACT_INTEGER_PATTERN = r"^-?\d(\.\d+)?E\+(1[5-9]|[2-9]\d)$"  # a sheet keeps 15 digits
_MAX_BATCH_LINKS = 50_000_000


class IdDecoder:
    """A cell's ids depend on that cell, the options and the fitted format, not on its batch."""

    def __init__(self, config: InputFormatConfig, checker: IdChecker | None = None) -> None:
        self._config, self._checker = config, checker or IdChecker(config)
        self._marks = get_missing_marks(config)
        self._parses_cells = config.split not in ("", "none")
        self._separator = config.split if self._parses_cells else None
        self._float_id_roles: set[str] = set()

    def infer_format(self, sample: Rows) -> list[str]:
        """Fit the decoder to `sample`, and return a phrase for each inference to be logged."""
        node_ids: dict[str, None] = {}
        for role in sorted(sample.columns.keys() & ID_ROLES):
            ids, _ = self._decode_column(sample, role)
            node_ids |= dict.fromkeys(() if role == "key" else ids.drop_nulls().cast(pl.String))
            if ids.dtype != pl.String or not len(ids := ids.filter(ids != "")):
                continue
            if (
                ids.str.contains(f"{ROUNDED_NUMBER_PATTERN}|{_INEXACT_INTEGER_PATTERN}").any()
                and ids.str.contains(r"^[-\d.,E+]+$").all()
            ):
                raise InputError(
                    "node ids were rounded by a spreadsheet, as in 1.23457E+11: save them as text"
                )
            if ids.str.contains(FLOAT_ID_PATTERN).all():
                self._float_id_roles.add(role)
        if self._config.split is None:
            evidence = find_list_evidence(node_ids, node_ids.__contains__)
            if evidence and evidence.is_certain:
                raise InputError(f"some cells are lists of nodes: {evidence.format_advice()}")
        return []

    def decode_ids(self, rows: Rows) -> Rows:
        """Return `rows` with one canonical id, or a null, in each cell of an id column.

        This is thread-safe. A row that holds several links is repeated, with the same position.
        """
        decoded = {role: self._decode_column(rows, role) for role in rows.columns.keys() & ID_ROLES}
        ids = {role: role_ids for role, (role_ids, _) in decoded.items()}
        if decoded["u"][1] is decoded["v"][1] is None:
            return replace(rows, columns=rows.columns | ids)
        u_counts, v_counts = (
            np.ones(len(rows.positions), np.int64) if counts is None else counts
            for _, counts in (decoded["u"], decoded["v"])
        )
        link_counts = u_counts * v_counts
        is_too_large = (link_counts > MAX_LIST_PRODUCT) & (np.minimum(u_counts, v_counts) > 1)
        link_counts[is_too_large] = 0
        if link_counts.sum() > _MAX_BATCH_LINKS:
            raise InputError(
                f"the lists in one batch of rows expand to more than {_MAX_BATCH_LINKS:,} links:"
                " check the node columns, or give --split none"
            )
        reason = f"the lists of sources and targets expand to more than {MAX_LIST_PRODUCT:,} links"
        rejects = [rows.create_reject(row, reason) for row in np.flatnonzero(is_too_large).tolist()]
        indices = np.repeat(np.arange(len(link_counts)), link_counts)
        offsets = np.arange(len(indices)) - _compute_starts(link_counts)[indices]
        u_offsets, v_offsets = np.divmod(offsets, v_counts[indices])
        columns = {
            role: values for role, values in (rows.columns | ids).items() if role not in ("u", "v")
        }
        repeated = replace(rows, columns=columns).select_rows(indices)
        repeated.columns["u"] = ids["u"].gather(_compute_starts(u_counts)[indices] + u_offsets)
        repeated.columns["v"] = ids["v"].gather(_compute_starts(v_counts)[indices] + v_offsets)
        return replace(repeated, rejects=rows.rejects + rejects, has_repeated_rows=True)

    def decode_cells(self, rows: Rows, role: str) -> pl.Series:
        """Return the id in each cell of the column `role`, or lists if any cell has several."""
        ids, counts = self._decode_column(rows, role)
        if counts is None:
            return ids
        frame = pl.DataFrame({"row": np.repeat(np.arange(len(counts)), counts), "id": ids})
        return frame.group_by("row", maintain_order=True).agg("id")["id"]

    def check_links(self, links: Links) -> None:
        """Inspect the decoded `links` of each batch, in order."""
        self._checker.check_links(links)

    def export_state(self) -> State:
        return {"float_id_roles": sorted(self._float_id_roles)}

    def import_state(self, state: State) -> None:
        self._float_id_roles = set(state["float_id_roles"])

    def _decode_column(self, rows: Rows, role: str) -> tuple[pl.Series, Int64s | None]:
        """Return the ids of all cells, and the positive number in each cell unless all have one."""
        ids, is_node = rows.columns[role], role != "key"
        cell_rows = None  # the row of each id, unless that is its own index
        if is_node and isinstance(ids.dtype, pl.List | pl.Array):
            ids, cell_rows = _explode_lists(ids.cast(pl.List(ids.dtype.inner)))
        if ids.dtype.is_integer() or ids.dtype.is_float():
            ids = self._clear_marked_numbers(ids)
        else:
            ids = scanned_ids = _cast_to_text(ids, role)
            traits = scan_ids(ids)
            if traits.has_nul_bytes:  # the padding of a fixed-width field
                ids = ids.str.strip_chars("\0")
            if traits.has_spaces:
                ids = ids.str.strip_chars()
            # Typed sources have a real null, so the default marks apply only to delimited text.
            if self._config.missing is not None:
                ids = ids.set(find_marks(ids, self._marks), None)
            elif rows.is_quoted_id and (traits.has_marks or traits.has_spaces):
                indices = find_marks(ids, self._marks).arg_true().to_numpy()
                indices = indices[~rows.is_quoted_id(role, rows.positions[indices])]
                ids = ids.clone().scatter(indices, None) if len(indices) else ids
            is_parsed = is_node and (self._separator or (traits.has_syntax and self._parses_cells))
            if is_parsed and (lists := parse_cells(ids, self._separator)) is not None:
                cells, (ids, element_rows) = ids, _explode_lists(lists)
                if self._separator or self._config.missing is not None:
                    # A cell that is still a mark at this point is an id.
                    is_element = ids != cells.gather(element_rows)
                    ids = ids.set(find_marks(ids, self._marks) & is_element, None)
                cell_rows = element_rows if cell_rows is None else cell_rows[element_rows]
            if role in self._float_id_roles:
                ids = ids.str.replace(FLOAT_ID_PATTERN, "${1}")
            if is_node and self._config.normalize_ids:
                distinct = ids.drop_nulls().unique()
                ids = ids.replace(distinct, pl.Series(map(fold_id, distinct), dtype=pl.String))
            if traits.valid_ids and ids is scanned_ids and cell_rows is None:
                rows.plain_ids[role] = traits.valid_ids
        if cell_rows is None or len(ids) == len(rows.positions):
            return ids, None
        return _select_distinct_ids(ids, cell_rows)

    def _clear_marked_numbers(self, ids: pl.Series) -> pl.Series:
        ids = ids.fill_nan(None) if ids.dtype.is_float() else ids
        if self._config.missing is None:
            return ids
        # A number matches only its canonical text, as it would in a column of strings.
        marks = pl.Series(self._marks, dtype=pl.String)
        parsed = marks.cast(ids.dtype, strict=False).drop_nulls().drop_nans()
        numbers = [number for number in parsed if format_id(number) in self._marks]
        return ids.set(ids.is_in(pl.Series(numbers, dtype=ids.dtype).implode()), None)


def find_invalid_ids(rows: Rows, role: str) -> tuple[Mask | None, Mask | None]:
    """Return the masks of empty and of overlong ids; None stands for an all-false mask."""
    ids = rows.columns[role]
    if role in rows.plain_ids:
        return None, None
    if ids.dtype != pl.String:
        return ids.is_null().to_numpy() if ids.has_nulls() else None, None
    lengths = (ids.fill_null("") if ids.has_nulls() else ids).str.len_bytes().to_numpy()
    if not len(ids) or 0 < lengths.min() <= lengths.max() <= MAX_ID_BYTES:
        return None, None
    return lengths == 0, lengths > MAX_ID_BYTES


def _cast_to_text(ids: pl.Series, role: str) -> pl.Series:
    if ids.dtype == pl.String:
        return ids
    if not ids.dtype.is_nested():
        with suppress(pl.exceptions.PolarsError):
            return ids.cast(pl.String)
    raise InputError(
        f"a column of {ids.dtype} cannot hold {'keys' if role == 'key' else 'node ids'}"
    )


def _compute_starts(counts: Int64s) -> Int64s:
    return counts.cumsum() - counts


def _explode_lists(lists: pl.Series) -> tuple[pl.Series, Int64s]:
    """Return the elements of `lists` and the index of each one's list. An empty list has a null."""
    lengths = lists.list.len().fill_null(1).clip(1).to_numpy()
    return lists.explode(empty_as_null=True), np.repeat(np.arange(len(lists)), lengths)


def _select_distinct_ids(ids: pl.Series, cell_rows: Int64s) -> tuple[pl.Series, Int64s]:
    """Return each row's distinct ids, or a null if it has none, and the number in each row."""
    ids = ids.set(ids == "", None) if ids.dtype == pl.String else ids
    is_present = ids.is_not_null().to_numpy()
    has_ids = np.bincount(cell_rows, is_present) > 0
    is_retained = pl.DataFrame({"row": cell_rows, "id": ids}).select(
        pl.struct("row", "id").is_first_distinct()
    ).to_series().to_numpy() & (is_present | ~has_ids[cell_rows])
    return ids.filter(is_retained), np.bincount(cell_rows[is_retained])
