"""Selection of rows and links by the SQL condition of --where."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC

import numpy as np
import polars as pl

from streampred.config import InputFormatConfig
from streampred.data import ADDRESS_PATTERN, fold_id
from streampred.errors import InputError, log
from streampred.native import Mask
from streampred.times import TimeFormat, create_time_format, parse_times
from streampred_connectors.decoding.ids import FLOAT_ID_PATTERN, IdDecoder
from streampred_connectors.decoding.missing import find_marks, get_missing_marks
from streampred_connectors.decoding.rows import Rows
from streampred_connectors.decoding.time_zones import mask_naive_times
from streampred_connectors.inference.filter_columns import FILTER_ROLE_PREFIX, find_filter_roles
lazy from streampred_connectors.inference.sql_condition import KIND_DTYPES, compile_condition

# By whether the decimal mark is a comma.
_GROUPED_NUMBER_PATTERNS = (
    r"^-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$",
    r"^-?[1-9]\d{0,2}(\.\d{3})+(,\d+)?$",
)
_BOOLEANS = frozendict(
    dict.fromkeys(["true", "t", "yes", "y", "1"], True)
    | dict.fromkeys(["false", "f", "no", "n", "0"], False)
)


class RowFilter:
    """Its methods are thread-safe. `time_format` is that of the time column."""

    def __init__(self, config: InputFormatConfig, ids: IdDecoder) -> None:
        self._config, self._ids, self._roles = config, ids, find_filter_roles(config)
        self._node_roles: dict[str, str] = {}  # u or v, by the filter role that reads its column
        self._convert_id = (
            fold_id
            if config.normalize_ids
            else str
            if config.split in ("", "none")
            else _lower_address
        )
        self._marks, self._warned_names = get_missing_marks(config), set[str]()

    def set_fields(self, fields: Mapping[str, int | str]) -> None:
        """`fields` has the index or name of each role's column."""
        nodes = {fields[role]: role for role in "uv"}
        self._node_roles = {
            role: nodes[fields[role]] for role in self._roles if fields.get(role) in nodes
        }

    def check_sample(self, sample: Rows, time_format: TimeFormat) -> None:
        """Raise InputError if a column of dates is compared with a number."""
        if self._config.where is None:
            return
        inputs = compile_condition(self._config.where, time_format.zone).inputs.values()
        for name, kind in inputs:
            values = sample.columns[FILTER_ROLE_PREFIX + name]
            if (
                KIND_DTYPES[kind].is_numeric()
                and (name, "datetime") not in inputs
                and (values.dtype == pl.String or values.dtype in (pl.Date, pl.Datetime))
                and not self._convert_values(values, kind, sample, time_format).count()
                and self._convert_times(values, time_format).count()
            ):
                raise InputError(
                    f"--where uses {name} as a number, but it holds dates: compare it with a time"
                    " such as '2024-01-31 12:00'"
                )

    def filter_rows(self, rows: Rows, time_format: TimeFormat) -> Rows:
        """Return the rows in which the condition is true for any link."""
        if self._config.where is None:
            return rows
        cells = {role: self._ids.decode_cells(rows, role) for role in {*self._node_roles.values()}}
        columns = {role: cells[node_role] for role, node_role in self._node_roles.items()}
        rows = replace(rows, columns=rows.columns | columns)
        is_match = self._match_rows(rows, cells, self._config.where, time_format)
        return rows.select_rows(np.flatnonzero(is_match))

    def filter_links(self, rows: Rows, time_format: TimeFormat) -> Rows:
        """Return the matching links of rows that passed `filter_rows` and then `decode_ids`."""
        if self._config.where is None:
            return rows
        if self._node_roles and rows.has_repeated_rows:
            nodes = {role: rows.columns[role] for role in self._node_roles.values()}
            is_match = self._match_rows(rows, nodes, self._config.where, time_format)
            rows = rows.select_rows(np.flatnonzero(is_match))
        columns = {role: rows.columns[role] for role in rows.columns if role not in self._roles}
        return replace(rows, columns=columns)

    def _match_rows(
        self, rows: Rows, nodes: dict[str, pl.Series], condition: str, time_format: TimeFormat
    ) -> Mask:
        """A row with lists matches if `condition` is true for any of their elements."""
        node_names = frozenset(self._roles[role] for role in self._node_roles)
        query, inputs = compile_condition(condition, time_format.zone, node_names, self._convert_id)
        operands = {role: rows.columns[role] for role in self._roles.keys() - self._node_roles}
        operands |= nodes
        try:
            frame = pl.DataFrame({"row": np.arange(len(rows.positions))})
            for role, values in operands.items():
                if isinstance(values.dtype, pl.List | pl.Array):
                    lists = values.cast(pl.List(values.dtype.inner)).gather(frame["row"])
                    frame = frame.with_columns(lists.alias(role)).explode(role, empty_as_null=True)
            columns = {"row": frame["row"]}
            for alias, (name, kind) in inputs.items():
                role = FILTER_ROLE_PREFIX + name
                operand = self._node_roles.get(role, role)
                values = rows.columns[role] if kind == "list" else operands[operand]
                if operand in frame.columns and kind != "list":
                    values = frame[operand]
                elif len(frame) > len(values):
                    values = values.gather(frame["row"])
                if operand in nodes and values.dtype.is_float():
                    values = values.cast(pl.String).str.replace(FLOAT_ID_PATTERN, "${1}")
                # A mark that remains in a decoded column is an id.
                value_kind = "text" if operand in nodes and kind == "presence" else kind
                columns[alias] = self._convert_values(values, value_kind, rows, time_format)
                # Two columns are compared in several kinds, of which text never fails.
                if (name, "text") not in inputs.values():
                    self._check_conversion(name, kind, values, columns[alias])
            result = pl.DataFrame(columns).sql(query).to_series().fill_null(False).to_numpy()
        except pl.exceptions.PolarsError:
            raise InputError(
                f"--where {condition!r:.200} cannot be evaluated for some rows: check"
                " its casts and function arguments"
            ) from None
        is_match = np.zeros(len(rows.positions), bool)
        is_match[frame["row"].to_numpy()[result]] = True
        return is_match

    def _check_conversion(self, name: str, kind: str, values: pl.Series, result: pl.Series) -> None:
        if name in self._warned_names or result.null_count() <= values.null_count():
            return
        texts = values.filter(result.is_null()).cast(pl.String).str.strip_chars().drop_nulls()
        if not (find_marks(texts, self._marks) | (texts == "")).all():
            self._warned_names.add(name)
            log.warning(
                "--where: some values of %s are not of the type %s, so they count as NULL",
                name,
                kind,
            )

    def _convert_values(
        self, values: pl.Series, kind: str, rows: Rows, time_format: TimeFormat
    ) -> pl.Series:
        """Convert `values` to `kind`. Empty values, and those of another kind, become null."""
        dtype = KIND_DTYPES[kind]
        if kind == "list":
            return pl.select(pl.concat_list(values)).to_series().cast(dtype)
        if kind == "datetime":
            return self._convert_times(values, time_format)
        values = values.fill_nan(None) if values.dtype.is_float() else values
        is_numeric = values.dtype.is_numeric() or values.dtype == pl.Boolean
        if values.dtype == dtype != pl.String or (is_numeric and dtype.is_numeric()):
            return values.cast(dtype, strict=False)
        texts = values.cast(pl.String).str.strip_chars()
        if kind == "text":
            return texts.replace("", None)
        if kind == "presence":  # only delimited text has marks instead of nulls
            marks = self._marks if rows.is_quoted_id else ()
            return texts.set(find_marks(texts, marks) | (texts == ""), None)
        if kind == "filled_text":
            return texts.fill_null("")
        if kind == "boolean":
            return texts.str.to_lowercase().replace_strict(
                dict(_BOOLEANS), default=None, return_dtype=pl.Boolean
            )
        if kind == "time":
            texts = texts.str.replace(r"^\d+:\d+$", "${0}:00")
            clocks = texts.str.to_time("%H:%M:%S%.f", strict=False)
            if clocks.null_count() > texts.null_count():
                clocks = clocks.fill_null(self._convert_times(values, time_format).dt.time())
            return clocks
        numbers = texts.cast(dtype, strict=False)
        has_comma = self._config.decimal == "," or rows.prefers_decimal_comma
        if self._config.decimal == "," or numbers.null_count() > texts.null_count():
            has_groups = texts.str.contains(_GROUPED_NUMBER_PATTERNS[has_comma])
            digits = texts.str.replace_all("." if has_comma else ",", "", literal=True)
            texts = digits.zip_with(has_groups, texts).str.to_lowercase()
            texts = texts.str.replace(",", ".", literal=True) if has_comma else texts
            converted = texts.replace({"true": "1", "false": "0"}).cast(dtype, strict=False)
            numbers = converted if self._config.decimal == "," else numbers.fill_null(converted)
        return numbers.fill_nan(None) if kind == "number" else numbers

    def _convert_times(self, values: pl.Series, time_format: TimeFormat) -> pl.Series:
        """Return local times, trying the syntax of the time column and then the default one."""
        # An inferred unit is specific to the time column.
        column_format = time_format._replace(unit=self._config.time_unit)
        times = self._parse_local_times(values, column_format)
        if times.null_count() > values.null_count():
            times = times.fill_null(
                self._parse_local_times(values, create_time_format(time_format.zone))
            )
        return times

    def _parse_local_times(self, values: pl.Series, time_format: TimeFormat) -> pl.Series:
        t_us, invalid, _ = parse_times(values, time_format._replace(zone=UTC))
        times = pl.Series(t_us).cast(pl.Datetime("us"))
        if (zone := time_format.zone) is not UTC:
            # A naive time is already local, even in a repeated hour.
            is_naive = pl.Series(mask_naive_times(values, t_us, time_format))
            local_times = times.dt.convert_time_zone(str(zone)).dt.replace_time_zone(None)
            times = times.zip_with(is_naive, local_times)
        return times if invalid is None else times.scatter(np.flatnonzero(invalid), None)


def _lower_address(text: str) -> str:
    return text.lower() if re.fullmatch(ADDRESS_PATTERN, text) else text
