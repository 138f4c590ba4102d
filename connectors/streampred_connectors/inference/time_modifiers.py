"""Detection of the columns that modify a time: its time zone, and its fraction of a second."""

import re
from collections.abc import Collection

from streampred.times import is_number
from streampred_connectors.inference.column_sample import ColumnSample
from streampred_connectors.inference.headers import HeaderNames
from streampred_connectors.inference.time_roles import FRACTION_DIGITS, TIME_PART_ROLES

# Only common abbreviations are listed, because airport codes have the same syntax.
_ZONE_VALUE_PATTERN = re.compile(
    r"(UTC|GMT)?[+-](0\d|1[0-4]):?(00|30|45)|(UTC|GMT)([+-]\d\d?)?"
    r"|([ECMPA]|AK|A[ECW]|NZ)[SD]T|[CEW]ES?T|[BHIJK]ST|MSK|SGT|HKT"
    r"|(Africa|America|Asia|Atlantic|Australia|Etc|Europe|Indian|Pacific|US)/[\w/+-]+"
)
_ZONE_NAME_PATTERN = re.compile(r"\b(time ?zone|tz(id|name|offset)?|(utc|gmt) ?off(set)?)\b")
_ZONE_WORDS = {
    *("time", "zone", "timezone", "tz", "tzid", "tzname", "tzoffset", "utc", "gmt", "offset"),
    *("utcoffset", "gmtoff", "name", "id", "iana", "local"),
}
_OFFSET_SUFFIX_PATTERN = re.compile(
    r"(?i):\d\d([.,]\d+)?(\s*[ap]m)?\s*([+-]\d|(?![ap]m\b)[a-z])|:\d\d \d{4} [+-]\d"
)
_SECOND_WORDS = {"s", "sec", "secs", "second", "seconds"}
_FRACTION_PATTERNS = frozendict(
    msec=r"ms|msecs?|milli(s|seconds?)?",
    usec=r"us|usecs?|micro(s|seconds?)?",
    nsec=r"ns|nsecs?|nano(s|secs?|seconds?)?",
)


def has_zones(sample: ColumnSample, column: int) -> bool:
    return sample.matches_majority(column, _ZONE_VALUE_PATTERN.fullmatch)


def find_zone_column(
    header: HeaderNames, sample: ColumnSample, roles: dict[str, int]
) -> tuple[int, bool] | None:
    """Return the column that may hold the zone of a naive time, and whether that is certain."""
    parts = {role: roles[role] for role in ("t", *TIME_PART_ROLES) if role in roles}
    unassigned = [column for column in sample.nonempty_columns if column not in roles.values()]
    if len(unassigned) <= len({"u", "v"} - roles.keys()):
        return None
    following = max(parts.values()) + 1
    if header.names:
        own_words = _ZONE_WORDS.union(*(header.words[column] for column in parts.values()))
        columns = [
            column
            for column in unassigned
            if _ZONE_NAME_PATTERN.search(" ".join(header.words[column]))
            or (
                (column == following or header.has_word(column, {"zone", "offset"}))
                and has_zones(sample, column)
            )
        ]
        certain = [column for column in columns if own_words.issuperset(header.words[column])]
        columns = certain or columns
    else:
        columns = [column for column in unassigned if has_zones(sample, column)]
        certain = [column for column in columns if column == following]
    if not columns or not _has_naive_times(header, sample, parts):
        return None
    columns = certain or columns
    return next((c for c in columns if has_zones(sample, c)), columns[0]), bool(certain)


def find_fraction_role(
    header: HeaderNames, sample: ColumnSample, t: int, assigned: Collection[int]
) -> dict[str, int]:
    """Return the role of the column that continues the whole seconds `t`, as in ts_sec,ts_usec."""
    if not header.names:
        return {}
    prefix = [word for word in header.words[t] if word not in _SECOND_WORDS]
    for column in sample.nonempty_columns:
        *column_prefix, unit = header.words[column] or [""]
        for role, pattern in _FRACTION_PATTERNS.items():
            if (
                column not in assigned
                and column_prefix == prefix
                and re.fullmatch(pattern, unit)
                # Beside `time`, time_ms is usually a duration.
                and (role != "msec" or header.has_word(t, _SECOND_WORDS))
                and 0 < max(sample.get_integers(t), default=0) < 10**11
                and (fractions := sample.get_integers(column))
                and max(fractions) < 10 ** FRACTION_DIGITS[role]
            ):
                return {role: column}
    return {}


def _has_naive_times(header: HeaderNames, sample: ColumnSample, parts: dict[str, int]) -> bool:
    """Return whether the time in the columns `parts` has a time of day, but no UTC offset."""
    clocks = [parts[role] for role in parts.keys() - {"date", "year", "month", "day", "ampm"}]
    if not clocks or any(header.has_word(column, {"utc", "gmt"}) for column in clocks):
        return False
    if len(parts) == 1 and not sample.has_formatted_times(clocks[0]):
        if sample.matches_majority(clocks[0], is_number):
            return all(re.fullmatch(r"20\d{10}(\d\d)?", t) for t in sample.get_values(clocks[0]))
        if sample.matches_majority(clocks[0], lambda text: ":" not in text and "T" not in text):
            return False
    return not any(sample.matches_majority(c, _OFFSET_SUFFIX_PATTERN.search) for c in clocks)
