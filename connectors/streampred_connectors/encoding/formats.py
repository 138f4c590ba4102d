"""Serialization of tables as CSV, JSON Lines, Parquet or broker messages."""

import io
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from streampred.protocols import OutputBatch
from streampred_connectors.decoding.missing import MISSING_MARKS

SIGNIFICANT_DIGITS = 7
MAX_PACKED_BYTES = 1 << 19  # half of a Kafka broker's default record size limit

_ID_COLUMNS = ("u", "v", "node", "community", "key")
_USER_TEXT_COLUMNS = (*_ID_COLUMNS, "reason", "record")
_TIME_COLUMNS = ("t", "time", "start", "end")  # never rounded
_FORMULA_PATTERN = r"^('*[=+\-@\t\r])"
_ESCAPED_MARKS = (*MISSING_MARKS, "'-")  # as `_escape_formulas` returns them


def encode_text(frame: pl.DataFrame, separator: str | None, include_header: bool) -> bytes:
    """Encode `frame` as delimited text or, if `separator` is None, as JSON Lines."""
    floats = pl.selectors.float() - pl.selectors.by_name(_TIME_COLUMNS, require_all=False)
    frame = frame.with_columns(
        floats.cast(pl.Float64).round_sig_figs(SIGNIFICANT_DIGITS),
        *(
            pl.col(name)
            .dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + ("%:z" if dtype.time_zone else ""))
            .str.replace("+00:00", "Z", literal=True)
            for name, dtype in frame.schema.items()
            if isinstance(dtype, pl.Datetime)
        ),
    )
    buffer = io.BytesIO()
    if separator is None:
        _cast_ids_to_text(frame).write_ndjson(buffer)
        return buffer.getvalue()
    frame = frame.with_columns(
        _escape_formulas(frame[name]) for name in _USER_TEXT_COLUMNS if name in frame
    )
    # polars would write 1e-7 without a decimal point.
    frame = frame.with_columns(
        values.cast(pl.String).str.replace(r"^(-?\d)e", "${1}.0e")
        for values in frame.select(pl.selectors.float())
        if ((values.abs() < 1e-5) & (values != 0)).any()
    )
    # polars cannot be told which fields to quote, so a frame with a missing mark is quoted here.
    id_columns = pl.selectors.by_name(_ID_COLUMNS, require_all=False) & pl.selectors.string()
    if has_marks := any(ids.is_in(_ESCAPED_MARKS).any() for ids in frame.select(id_columns)):
        frame = frame.with_columns(
            _quote_fields(texts, separator) for texts in frame.select(pl.selectors.string())
        )
    frame.write_csv(
        buffer,
        include_header=include_header,
        separator=separator,
        quote_style="never" if has_marks else "necessary",
    )
    return buffer.getvalue()


def encode_json_lines(frame: pl.DataFrame) -> list[bytes]:
    return encode_text(frame, None, False).split(b"\n")[:-1]


def pack_lines(
    lines: list[bytes], max_lines: int, max_bytes: int = MAX_PACKED_BYTES
) -> list[bytes]:
    """Join `lines` into broker records of at most `max_lines` lines and `max_bytes` bytes each."""
    if max_lines == 1 or not lines:
        return lines
    line_count = max(1, min(max_lines, max_bytes // (1 + max(map(len, lines)))))
    return [
        b"\n".join(lines[start : start + line_count]) for start in range(0, len(lines), line_count)
    ]


def encode_parquet(frame: pl.DataFrame) -> bytes:
    _cast_ids_to_text(frame).write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def unescape_formulas(texts: pl.Series) -> pl.Series:
    return texts.str.replace("^'" + _FORMULA_PATTERN.removeprefix("^"), "${1}")


def _escape_formulas(texts: pl.Series) -> pl.Series:
    """Prefix an apostrophe to each text that a spreadsheet would evaluate as a formula."""
    if texts.dtype != pl.String or not (is_formula := texts.str.contains(_FORMULA_PATTERN)).any():
        return texts
    is_formula &= ~texts.str.contains(r"^-[1-9]\d*$")
    return ("'" + texts).zip_with(is_formula, texts).alias(texts.name)


def _quote_fields(texts: pl.Series, separator: str) -> pl.Series:
    """Quote the `texts` that need it, and ids that would be read back as missing."""
    needs_quotes = texts.str.contains_any([separator, '"', "\n", "\r"]) | (texts == "")
    needs_quotes |= texts.is_in(_ESCAPED_MARKS) & (texts.name in _ID_COLUMNS)
    quoted = '"' + texts.str.replace_all('"', '""') + '"'
    return quoted.zip_with(needs_quotes, texts).alias(texts.name)


def _cast_ids_to_text(frame: pl.DataFrame) -> pl.DataFrame:
    # The output schema must not change when a later batch contains a non-integer id.
    return frame.cast({name: pl.String for name in _ID_COLUMNS if name in frame.columns})


class ForecastMessage(NamedTuple):
    stream_key: str | None
    start_us: int
    key: bytes  # unique within the topic, so that log compaction keeps every row
    value: bytes
    is_marker: bool


def encode_messages(
    batch: OutputBatch, rows_per_message: int, max_bytes: int = MAX_PACKED_BYTES
) -> Iterator[ForecastMessage]:
    """Yield the rows of each forecast in `batch` as JSON lines, followed by its marker."""
    rows, markers = encode_json_lines(batch.rows), encode_json_lines(batch.markers)
    end_index = batch.rows.get_column_index("end")
    window_columns = batch.rows.columns[:end_index]
    id_columns = batch.rows.columns[end_index + 1 : end_index + 3]  # u and v, or community and node
    window_keys = encode_json_lines(batch.markers.select(window_columns))
    row_keys = (
        encode_json_lines(batch.rows.select(*window_columns, *id_columns))
        if rows_per_message == 1
        else []
    )
    first_row = 0
    for stream_key, start_us, row_count, window_key, marker in zip(
        batch.stream_keys, batch.starts_us, batch.markers["rows"], window_keys, markers, strict=True
    ):
        values = pack_lines(rows[first_row : first_row + row_count], rows_per_message, max_bytes)
        for part, value in enumerate(values):
            key = (
                row_keys[first_row + part] if row_keys else window_key[:-1] + b',"part":%d}' % part
            )
            yield ForecastMessage(stream_key, start_us, key, value, False)
        yield ForecastMessage(stream_key, start_us, window_key, marker, True)
        first_row += row_count
