"""Conversion of polars frames to pandas, which is an optional dependency."""

from typing import Any, Protocol, override

import polars as pl
lazy import pandas

from streampred import extras


def convert_to_pandas(frame: pl.DataFrame) -> pandas.DataFrame:
    """Return `frame` in pandas, with the same time zones and with integers still integers.

    Raises:
        InputError: If pandas or pyarrow is not installed.
    """
    for library in ("pandas", "pyarrow"):
        extras.require_library(library, "pandas", "to_pandas, which uses pandas and pyarrow,")
    result = pl.DataFrame.to_pandas(frame)  # `ResultFrame` overrides it with this function
    for column in frame:
        # polars converts such a column to float64, which rounds ids above 2**53, or to objects.
        if (column.dtype.is_integer() or column.dtype == pl.Boolean) and column.has_nulls():
            values = column.fill_null(strategy="zero").to_pandas().convert_dtypes()
            result[column.name] = values.mask(column.is_null().to_numpy())
    return result


class ResultFrame(pl.DataFrame):
    """A polars data frame whose `to_pandas()` is `convert_to_pandas`."""

    @override
    def to_pandas(self, **options: Any) -> pandas.DataFrame:
        return super().to_pandas(**options) if options else convert_to_pandas(self)


class _PolarsConvertible[**P](Protocol):
    def to_polars(self, *args: P.args, **kwargs: P.kwargs) -> pl.DataFrame: ...


class PandasMixin:
    """Adds `to_pandas` to a class that has `to_polars`."""

    __slots__ = ()

    def to_pandas[**P](
        self: _PolarsConvertible[P], *args: P.args, **kwargs: P.kwargs
    ) -> pandas.DataFrame:
        """Return the table of `to_polars`, for the same arguments, as a pandas data frame.

        Raises:
            InputError: If pandas or pyarrow is not installed.
        """
        return convert_to_pandas(self.to_polars(*args, **kwargs))
