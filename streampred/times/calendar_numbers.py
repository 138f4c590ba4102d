"""Detection of dates that are written as numbers, such as 2019, 202504 or 20250414163000."""

from typing import NamedTuple

import polars as pl

from streampred.times.dates import MIN_TYPICAL_SHARE

_YEAR, _RECENT_YEAR = r"(19\d|20[0-4])\d", r"(19[7-9]|20[0-4])\d"
_MONTH, _DAY = "(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_HOUR, _MINUTE = r"([01]\d|2[0-3])", r"[0-5]\d"
_DATE = _YEAR + _MONTH + _DAY


class CalendarFormat(NamedTuple):
    pattern: str
    date_format: str
    is_certain: bool = False  # the numbers are implausible as anything else
    min_distinct_count: int = 1  # fewer values match the pattern too often by chance

    @property
    def cause(self) -> str:
        return (
            f"may be a date or a number: give --time-format {self.date_format} for dates, or"
            " --time-unit for numbers, such as --time-unit s"
        )


_FORMATS = (
    CalendarFormat(_DATE, "%Y%m%d", True),
    CalendarFormat(_RECENT_YEAR + _MONTH + _DAY + _HOUR, "%Y%m%d%H", True),
    CalendarFormat(_DATE + _HOUR + _MINUTE, "%Y%m%d%H%M", True),
    CalendarFormat(_DATE + _HOUR + _MINUTE * 2, "%Y%m%d%H%M%S", True),
    CalendarFormat(_DATE + _HOUR + _MINUTE * 2 + r"\.\d+", "%Y%m%d%H%M%S%.f", True),
    CalendarFormat(_DATE + _HOUR + _MINUTE * 2 + r"\d{3}", "%Y%m%d%H%M%S%3f", True),
    CalendarFormat(_YEAR, "%Y"),
    CalendarFormat(_YEAR + _MONTH, "%Y%m"),
    CalendarFormat(_YEAR + r"\." + _MONTH, "%Y.%m", False, 2),
    CalendarFormat(r"([1-9]|1[0-2])\." + _YEAR, "%m.%Y", False, 3),
    CalendarFormat(r"(1[5-9]\d|20[0-4])\d", "%Y", False, 5),
    CalendarFormat(_RECENT_YEAR + r"(0[1-9]|[1-4]\d|5[0-3])", "%G%V", False, 3),
    CalendarFormat(_RECENT_YEAR + r"([0-2]\d\d|3[0-5]\d|36[0-6])", "%Y%j", False, 3),
    CalendarFormat(r"(1[89]\d|20[0-4])\d" + _MONTH + _DAY, "%Y%m%d", False, 3),
    CalendarFormat(r"\d\d" + _MONTH + _DAY, "%y%m%d", False, 3),
    CalendarFormat(r"[1-3]?\d" + _MONTH + _YEAR, "%d%m%Y", False, 3),
    CalendarFormat(r"1?\d" + _DAY + _YEAR, "%m%d%Y", False, 3),
    # As Unix times in seconds, these are after 2033.
    CalendarFormat(r"[23]\d" + _MONTH + _DAY + _HOUR + _MINUTE, "%y%m%d%H%M", False, 3),
    CalendarFormat(r"[1-3]\d" + _MONTH + _DAY + _HOUR + _MINUTE * 2, "%y%m%d%H%M%S", False, 3),
)
_ANY_FORMAT_PATTERN = "^0?({})(\\.0)?$".format("|".join(item.pattern for item in _FORMATS))


def match_calendar_format(texts: pl.Series) -> CalendarFormat | None:
    """Return the format that nearly all `texts` match, or a long format that most of them match.

    >>> match_calendar_format(pl.Series(["202504", "202505"])).date_format
    '%Y%m'
    """
    if 2 * texts.str.contains(_ANY_FORMAT_PATTERN).sum() <= len(texts):
        return None
    partial_match = None
    for calendar_format in _FORMATS:
        prefix = "" if calendar_format.date_format[1] in "YG" else "0?"
        matches = texts.filter(texts.str.contains(rf"^{prefix}{calendar_format.pattern}(\.0)?$"))
        if matches.n_unique() < calendar_format.min_distinct_count:
            continue
        if len(matches) > MIN_TYPICAL_SHARE * len(texts):
            return calendar_format
        # The others may be placeholders for unknown dates, such as 0 or 99999999.
        if calendar_format.is_certain and 2 * len(matches) > len(texts):
            partial_match = calendar_format._replace(is_certain=False)
    return partial_match
