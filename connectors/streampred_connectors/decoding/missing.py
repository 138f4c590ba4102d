"""The marks that exporters write in delimited text for a missing value."""

import re

import polars as pl

from streampred.config import InputFormatConfig

# The comparison is case-sensitive, because Nan and Null are names, and NAN is an airport.
MISSING_MARKS = (
    *("NA", "<NA>", "N/A", "n/a", "#N/A", "nan", "NaN", "NaT", "None"),
    *("NULL", "null", "(null)", "\\N", "-", "(empty)"),
)
_ZERO_FRACTION_PATTERN = r"^(-?\d+)[.,]0+$"


def get_missing_marks(config: InputFormatConfig) -> tuple[str, ...]:
    """Return the marks that `config.missing` lists, or by default `MISSING_MARKS`."""
    if config.missing is None:
        return MISSING_MARKS
    marks = config.missing.split(",") if isinstance(config.missing, str) else config.missing
    return tuple(
        re.sub(_ZERO_FRACTION_PATTERN, r"\1", mark) for mark in map(str.strip, marks) if mark
    )


def find_marks(texts: pl.Series, marks: tuple[str, ...]) -> pl.Series:
    """Return the mask of `marks` in `texts`. The mark -1 also matches -1.0, as pandas writes it."""
    if any(mark[-1].isdigit() for mark in marks):
        texts = texts.str.replace(_ZERO_FRACTION_PATTERN, "${1}")
    return texts.is_in(pl.Series(marks, dtype=pl.String).implode())
