"""Conversion of a sheet to CSV. calamine reads the values, and openpyxl the formats of ids."""

import io
import warnings
import zipfile
from collections.abc import Callable, Sequence
from datetime import datetime, time, timedelta
from typing import Any
lazy from xml.etree import ElementTree

import polars as pl
lazy import openpyxl
lazy import python_calamine as calamine

from streampred.errors import InputError
from streampred.times import HOUR_US
from streampred_connectors.files.number_formats import apply_id_format, is_id_format

WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx or ods, and xls

_MAX_EXACT_INTEGER = 2**53  # a sheet stores each number as a 64-bit float
_ODS_DURATION_PATTERN = r"^PT(\d+)H(\d\d)M(\d\d(?:\.\d+)?)S$"


def convert_sheet_to_csv(content: bytes, sheet_name: str | None) -> tuple[str, str]:
    """Return a sheet's name and its cells as CSV, with one row per spreadsheet row.

    If `sheet_name` is None, the only visible sheet with at least three columns is selected.
    A formula gives its stored result, and an error such as #N/A gives an empty field.
    """
    try:
        sheet = _select_sheet(calamine.load_workbook(io.BytesIO(content)), sheet_name)
        if not sheet.start:
            return sheet.name, ""
        rows = sheet.to_python(skip_empty_area=False)
        if _has_id_formats(content):
            _apply_id_formats(rows, content, sheet.name)
        columns = list(map(_format_column, list(zip(*rows, strict=True))[sheet.start[1] :]))
    except InputError:
        raise
    except calamine.PasswordError:
        raise InputError("the spreadsheet is encrypted: save it without a password") from None
    except BaseException as error:
        # On corrupt input openpyxl raises any exception, and calamine can panic.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise InputError(
            "cannot read this spreadsheet: it is corrupt, or another kind of document or archive"
        ) from None
    frame = pl.DataFrame({str(index): texts for index, texts in enumerate(columns)})
    return sheet.name, frame.write_csv(include_header=False)


def _select_sheet(workbook: calamine.CalamineWorkbook, name: str | None) -> calamine.CalamineSheet:
    if name is not None and name not in workbook.sheet_names:
        raise InputError(f"--sheet {name!r} is not one of {', '.join(workbook.sheet_names)}")
    visible_names = [
        metadata.name
        for metadata in workbook.sheets_metadata
        if metadata.visible == calamine.SheetVisibleEnum.Visible
        and metadata.typ == calamine.SheetTypeEnum.WorkSheet
    ]
    sheets = [
        workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
        for sheet_name in ([name] if name else visible_names or workbook.sheet_names)
    ]
    candidates = [sheet for sheet in sheets if sheet.width >= 3] or sheets[:1]
    if len(candidates) > 1:
        raise InputError(
            f"choose a sheet with --sheet: {', '.join(sheet.name for sheet in candidates)}"
        )
    return candidates[0]


def _has_id_formats(content: bytes) -> bool:
    """Return whether an xlsx file defines a format for ids. No built-in format is one."""
    if not content.startswith(WORKBOOK_MAGIC[0]):
        return False
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return "xl/styles.xml" in archive.namelist() and any(
            is_id_format(element.get("formatCode", ""))
            for element in ElementTree.fromstring(archive.read("xl/styles.xml")).iterfind(
                "{*}numFmts/*"
            )
        )


def _apply_id_formats(rows: list[list[Any]], content: bytes, sheet_name: str) -> None:
    """Replace each number in `rows` that has a format for ids with its displayed text."""
    with warnings.catch_warnings(action="ignore"):  # about features that openpyxl cannot keep
        sheet: Any = openpyxl.load_workbook(io.BytesIO(content), read_only=True)[sheet_name]
        sheet.reset_dimensions()  # some writers store a wrong range
        for row, cells in zip(rows, sheet.iter_rows(), strict=False):
            for index, (value, cell) in enumerate(zip(row, cells, strict=False)):
                if type(value) is float and value.is_integer() and 0 <= value < _MAX_EXACT_INTEGER:
                    row[index] = apply_id_format(int(value), cell.number_format or "") or value


def _format_column(cells: Sequence[Any]) -> pl.Series:
    """Return the text of each cell, or a null if it is empty. Each type is converted in bulk."""
    texts_by_type = [
        _FORMATTERS.get(cell_type, _format_plain_values)(
            pl.Series([cell if type(cell) is cell_type else None for cell in cells])
        )
        for cell_type in set(map(type, cells))
    ]
    return pl.select(pl.coalesce(texts_by_type).replace("", None)).to_series()


def _format_plain_values(values: pl.Series) -> pl.Series:
    return values.cast(pl.String).str.to_uppercase()  # TRUE and FALSE


def _format_texts(texts: pl.Series) -> pl.Series:
    texts = texts.str.replace(_ODS_DURATION_PATTERN, "${1}:${2}:${3}")
    return texts.str.replace(r"^('+[=+\-@])", "'${1}")  # `unescape_formulas` removes one apostrophe


def _format_numbers(values: pl.Series) -> pl.Series:
    """Write integers in full, unless they have lost digits and so are unusable as ids."""
    nearest = values.round()
    # The tolerance absorbs the rounding errors of formulas.
    is_integer = ((values - nearest).abs() < 1e-9) & (values.abs() < _MAX_EXACT_INTEGER)
    integers = nearest.cast(pl.Int64, strict=False).cast(pl.String)
    if is_integer.all():
        return integers
    return integers.zip_with(is_integer, _format_plain_values(values))


def _format_datetimes(values: pl.Series) -> pl.Series:
    return values.dt.to_string("%Y-%m-%d %H:%M:%S%.f").str.strip_suffix(" 00:00:00")


def _format_times(values: pl.Series) -> pl.Series:
    return values.dt.to_string("%H:%M:%S%.f")


def _format_durations(values: pl.Series) -> pl.Series:
    """Write h:mm:ss, in which the hours may exceed 24."""
    hours = values.abs().dt.total_hours().cast(pl.String).str.zfill(2)
    remainders = (values.abs().dt.total_microseconds() % HOUR_US).cast(pl.Datetime("us"))
    texts = hours + remainders.dt.to_string(":%M:%S%.f")
    return texts.zip_with(values >= timedelta(), "-" + texts)


_FORMATTERS: frozendict[type, Callable[[pl.Series], pl.Series]] = frozendict(
    {
        str: _format_texts,
        float: _format_numbers,
        datetime: _format_datetimes,
        time: _format_times,
        timedelta: _format_durations,
    }
)
