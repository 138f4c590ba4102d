"""Detection of a time that is split over several columns."""

import re
from typing import NamedTuple

from streampred.errors import InputError
from streampred_connectors.inference import headers
from streampred_connectors.inference.clock_columns import (
    classify_clock,
    is_clock_candidate,
    is_named_as_clock,
    is_time_of_date,
)
from streampred_connectors.inference.column_sample import ColumnSample
from streampred_connectors.inference.headers import HeaderNames
from streampred_connectors.inference.time_names import is_duration_column
from streampred_connectors.inference.time_roles import MONTH_NAMES

# Each part's name as space-separated words, and the range of its values.
_PARTS = frozendict(
    day=(r"(?!.*week)(.* )?day( ?of ?(month|year))?|dom|dd?", range(100_000)),
    month=(r"(?!.*of ?month)(.* )?month( of year)?|mon?|mm?", range(1, 13)),
    year=(r"(?!.*(birth|of ?year))(.* )?year|yr|y+", range(2200)),
    minute=(r"(.* )?minute( of (hour|day))?|minutes|mi(ns?)?|mm?", range(1440)),
    second=(r"(.* )?second|seconds|secs?|ss?", range(60)),
    millisecond=(r"(.* )?millisecond|millis(econds)?|msec|ms", range(1000)),
    week=(r"(iso )?(week|quarter)", range(54)),
)
_COMPACT_DATE_PATTERN = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\.0)?")
_UNIX_TIME_PATTERN = re.compile(r"(1\d{9})(?:000){0,3}")
_PLURAL_WORDS = {"minutes", "mins", "seconds", "secs"}  # these may be durations


class SplitTime(NamedTuple):
    roles: dict[str, int]  # the parts
    alternative: dict[str, int] | None = None  # if this is as plausible, the table is refused


def find_split_time(
    header: HeaderNames, sample: ColumnSample, roles: dict[str, int], is_named: bool, is_given: bool
) -> SplitTime | None:
    """Return the parts of the time, or None if `roles` has a complete time or there is none.

    The column `roles["t"]`, if any, `is_named` if it was found by name, and `is_given` by --time.
    """
    finder = _PartFinder(header, sample, roles)
    t = roles.get("t")
    if t is not None and not finder.is_date(t) and sample.has_absolute_times(t):
        if not is_given:
            finder.reject_whole_hours(t)
        return None
    if not header.names:
        return finder.find_unnamed_parts(t)
    return finder.find_named_parts(t, is_named, is_given)


class _PartFinder:
    def __init__(self, header: HeaderNames, sample: ColumnSample, roles: dict[str, int]) -> None:
        self._header, self._sample, self._has_named_nodes = header, sample, {*"uv"} <= roles.keys()
        assigned = {column for role, column in roles.items() if role != "t"}
        columns = sorted({*sample.nonempty_columns, *roles.values()} - assigned)
        # Beside trip_date, trip_time may be a time of day.
        date_words = {*header.words[column] for column in header.find_columns({"date"})}
        self._columns = [
            column
            for column in columns
            if column == roles.get("t")
            or not is_duration_column(header, sample, column)
            or header.has_word(column, date_words & headers.ELAPSED_WORDS - headers.DURATION_WORDS)
        ]

    def is_date(self, column: int) -> bool:
        sample = self._sample
        return (
            sample.has_dates_only(column)
            or sample.matches_majority(column, _COMPACT_DATE_PATTERN.fullmatch)
            or all(
                (match := _UNIX_TIME_PATTERN.fullmatch(text)) and int(match[1]) % 86_400 == 0
                for text in sample.get_values(column) or [""]
            )
        )

    def reject_whole_hours(self, t: int) -> None:
        """Raise InputError if `t` holds only whole hours, and another column has the minutes."""
        if all(":00:00" in text for text in self._sample.get_values(t)):
            for column in self._find_parts("minute").values():
                if any(self._sample.get_integers(column)):
                    self._raise_unsupported_parts(t, column)

    def find_named_parts(self, t: int | None, is_named: bool, is_given: bool) -> SplitTime | None:
        dates = [t] if t is not None and self.is_date(t) else self._find_dates(t)
        date_parts = {"date": dates[0]} if dates else self._find_parts("day", "month", "year")
        has_date = bool(dates) or (len(date_parts) > 1 and "year" in date_parts)
        clocks = self._find_clocks()
        if is_named and t is not None and t not in date_parts.values():
            # A relative time, such as contact_time, often has a derived column of days beside it.
            may_be_split = has_date or (date_parts and self._header.names[t].lower() == "time")
            if not (may_be_split and self._is_clock(t)):
                return None
            clocks = [t] if is_given else clocks
        if not clocks:
            return self._join_date_parts(date_parts, has_date, is_given)
        clock = clocks[0]
        role, is_certain = classify_clock(self._header, self._sample, clock)
        is_selected = is_given and clock == t
        if is_selected and not is_certain:
            if role == "second" or self._header.names[clock].lower() == "time":
                return None
        elif not (is_selected or is_named_as_clock(self._header, clock)):
            date = min(date_parts.values(), default=clock)
            if not is_time_of_date(self._header, self._sample, clock, date):
                if is_given or (role == "second" and clock != t):
                    return self._join_date_parts(date_parts, has_date, is_given)
                is_certain = False
        if not is_certain and date_parts.keys() == {"day"}:
            role = "second"
        parts = date_parts | self._find_clock_parts(role, clock, date_parts)
        if len(parts) < 2:
            return None
        has_plural = any(self._header.has_word(column, _PLURAL_WORDS) for column in parts.values())
        if is_certain and has_date and len(clocks) == 1 and len(dates) < 2 and not has_plural:
            return SplitTime(parts)
        return SplitTime(parts, date_parts if has_date else {"t": clock})

    def _join_date_parts(
        self, parts: dict[str, int], has_date: bool, is_given: bool
    ) -> SplitTime | None:
        """Return the time of a table that has no column of hours."""
        if not is_given and parts.keys() == {"year"} and (weeks := self._find_parts("week")):
            self._raise_unsupported_parts(parts["year"], weeks["week"])
        minutes = self._find_parts("minute", excluded=parts) if has_date else {}
        if minutes and not self._header.has_word(minutes["minute"], _PLURAL_WORDS):
            return SplitTime(parts | minutes, parts)
        if len(parts) < 2:
            return None
        return SplitTime(parts, None if has_date else {"t": parts["day"]})

    def find_unnamed_parts(self, t: int | None) -> SplitTime | None:
        sample, columns = self._sample, self._columns
        date_parts = {"date": t} if t is not None and self.is_date(t) else {}
        for year in columns[:-4] if not date_parts else ():
            ranges = {"year": range(1900, 2100), "month": range(1, 13), "day": range(1, 32)}
            parts = {role: year + offset for offset, role in enumerate(ranges)}
            if year + 2 in columns and all(self._is_within(parts[r], ranges[r]) for r in ranges):
                date_parts = parts
        if not date_parts or ("date" in date_parts and len(columns) < 4):
            return None
        following = max(date_parts.values()) + 1
        if clocks := list(filter(sample.has_times_of_day, columns)):
            clock = following if following in clocks else clocks[0]
            parts = date_parts | {"clock": clock}
            is_certain = "date" in parts and (
                abs(clock - parts["date"]) == 1
                or is_time_of_date(self._header, sample, clock, parts["date"])
            )
            parts |= self._find_clock_parts("clock", clock, date_parts)
            return SplitTime(parts, None if is_certain else date_parts)
        if following in columns and len(columns) >= len(date_parts) + 3:
            role, _ = classify_clock(self._header, sample, following)
            if following + 2 in columns:
                overlaps = [
                    sample.compute_overlap(following + i, following + i + 1) for i in (0, 1)
                ]
                is_plausible = 2 * overlaps[0] <= overlaps[1]
            else:
                is_plausible = max(sample.get_integers(following), default=0) > 10  # not a rating
            if role not in ("clock", "second") and is_plausible:
                return SplitTime(date_parts | {role: following}, date_parts)
        return None if "date" in date_parts else SplitTime(date_parts, {"t": date_parts["year"]})

    def _find_dates(self, t: int | None) -> list[int]:
        """Return the columns of dates that best match the name of the time of day `t`."""
        header = self._header
        dates = [c for c in self._columns if self.is_date(c) and not header.is_id_column(c)]
        qualifiers = set() if t is None else set(header.words[t]) - {"time"}
        return (
            [column for column in dates if set(header.words[column]) - {"date"} == qualifiers]
            or list(filter(header.is_one_word, dates))
            or self._drop_arrivals(dates)
        )

    def _find_clocks(self) -> list[int]:
        """Return the best candidates for the time of day, or for its hour."""
        clocks = list(filter(self._is_clock, self._columns))
        clocks = [column for column in clocks if is_named_as_clock(self._header, column)] or clocks
        return self._drop_arrivals(list(filter(self._sample.has_times_of_day, clocks)) or clocks)

    def _is_clock(self, column: int) -> bool:
        return not self.is_date(column) and is_clock_candidate(
            self._header, self._sample, column, self._has_named_nodes
        )

    def _drop_arrivals(self, columns: list[int]) -> list[int]:
        has_word = self._header.has_word
        return [c for c in columns if not has_word(c, headers.ARRIVAL_WORDS)] or columns

    def _find_parts(self, *roles: str, excluded: dict[str, int] | None = None) -> dict[str, int]:
        """Return the column of each of `roles` that has one, in the reverse order."""
        header, parts = self._header, dict[str, int]()
        for role in roles if header.names else ():
            pattern, value_range = _PARTS[role]
            matches = [
                column
                for column in self._columns
                if re.fullmatch(pattern, " ".join(header.words[column]))
                and column not in (parts | (excluded or {})).values()
                and (self._is_within(column, value_range) or self._has_month_names(column))
            ]
            if matches := list(filter(header.is_one_word, matches)) or matches:
                parts[role] = self._drop_arrivals(matches)[0]
        return dict(reversed(parts.items()))

    def _find_clock_parts(self, role: str, clock: int, date: dict[str, int]) -> dict[str, int]:
        """Return the part `clock`, which has `role`, and the shorter parts that continue it."""
        texts = self._sample.get_values(clock)
        if role == "clock" and all(re.fullmatch(r"\d\d?:\d\d", text) for text in texts):
            is_hourly = all(text.endswith(":00") for text in texts)
            for short_role, next_role in [("hour", "minute")] * is_hourly + [("hhmm", "second")]:
                if self._find_parts(next_role, excluded=date):
                    role = short_role
                    break
        parts, first_index = {role: clock}, {"hour": 0, "hhmm": 1, "hhmmss": 2}.get(role, 3)
        for next_role in ("minute", "second", "millisecond")[first_index:]:
            if not (part := self._find_parts(next_role, excluded=date | parts)):
                break
            parts |= part
        for column in self._columns:
            if self._sample.matches_majority(column, lambda text: text.lower() in ("am", "pm")):
                parts["ampm"] = column
        return parts

    def _is_within(self, column: int, value_range: range) -> bool:
        return self._sample.matches_majority(
            column,
            lambda text: re.fullmatch(r"\d{1,9}(\.\d+)?", text) and int(float(text)) in value_range,
        )

    def _has_month_names(self, column: int) -> bool:
        return self._sample.matches_majority(column, lambda text: text[:3].lower() in MONTH_NAMES)

    def _raise_unsupported_parts(self, first: int, second: int) -> None:
        first_name, second_name = map(self._header.describe_column, (first, second))
        raise InputError(
            f"{first_name} lacks the part of the time that is in {second_name}: combine them in one"
            " column of dates, or give --time or --columns to select the time"
        )
