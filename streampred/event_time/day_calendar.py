"""The type of each date, from a country's public holidays and the user's own calendar."""

import os
from collections.abc import Mapping
from datetime import date
from functools import cache
from typing import Any, Self, override

import numpy as np
lazy import holidays as holidays_package

from streampred.data import State
from streampred.errors import InputError, log
from streampred.native import Int64s
from streampred.times import DAY_US
lazy from streampred_connectors.files.calendar import convert_calendar, read_calendar

# The built-in types of day. A calendar's own types have higher numbers.
WORKDAY, WEEKEND, HOLIDAY = range(3)
_BUILT_IN_TYPES = frozendict(
    **dict.fromkeys(("workday", "work_day", "working_day", "weekday", "business_day"), WORKDAY),
    weekend=WEEKEND,
    **dict.fromkeys(("holiday", "public_holiday", "bank_holiday"), HOLIDAY),
)
_EPOCH_ORDINAL, _EPOCH_WEEKDAY = date(1970, 1, 1).toordinal(), 3  # a Thursday

type CalendarOption = str | os.PathLike[str] | Mapping[Any, str]


class DayCalendar:
    """Assigns a type to each day. Days are counted from 1970, and `names` overrides `holidays`.

    The user's own types are numbered from 3 in the order of their first days, so that appending
    dates renumbers no type.

    >>> calendar = DayCalendar.from_options("US", {"1970-01-05": "closure"})
    >>> calendar.compute_types(range(6))[0].tolist()
    [2, 0, 1, 1, 3, 0]
    """

    def __init__(self, holidays: str | None, names: Mapping[int, str]) -> None:
        self.holidays, self._names = holidays, dict(sorted(names.items()))
        own_names = dict.fromkeys(n for n in self._names.values() if n not in _BUILT_IN_TYPES)
        numbers = _BUILT_IN_TYPES | {name: i for i, name in enumerate(own_names, HOLIDAY + 1)}
        self._types = {day: numbers[name] for day, name in self._names.items()}
        self._has_warned = False

    @classmethod
    def from_options(cls, holidays: str | None, calendar: CalendarOption | None) -> Self | None:
        """Return the calendar that the two options describe, or None if both are None."""
        if holidays is None and calendar is None:
            return None
        if holidays is not None:
            if not isinstance(holidays, str):
                raise InputError(
                    "holidays must be a country code such as US or DE-BY: give dates as calendar"
                )
            holidays = holidays.strip().upper().replace("_", "-")
            _load_country(holidays)
        if isinstance(calendar, str | os.PathLike):
            return cls(holidays, read_calendar(os.fspath(calendar)))
        if calendar is not None and not isinstance(calendar, Mapping):
            raise InputError("calendar must be a file path, or a mapping from dates to type names")
        return cls(holidays, convert_calendar(calendar) if calendar else {})

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["holidays"], dict(zip(state["days"], state["names"], strict=True)))

    def export_state(self) -> State:
        """Return the code and the listed days, as JSON values."""
        return {"holidays": self.holidays, "days": [*self._names], "names": [*self._names.values()]}

    def check_extends(self, saved_state: State | None, until_us: int) -> None:
        """Warn if the saved calendar gave another type to a day of the year before `until_us`.

        That is no error, because forecasts look up the types of past days when they are made.
        """
        saved = DayCalendar.from_state(saved_state) if saved_state else DayCalendar(None, {})
        days = range(until_us // DAY_US - 366, until_us // DAY_US)
        if changed_days := [d for d in days if self._get_name(d) != saved._get_name(d)]:
            log.warning(
                "the calendar changes the type of %d past day(s), most recently %s: forecasts use"
                " the new types, but earlier training is not repeated",
                len(changed_days),
                _convert_to_date(changed_days[-1]),
            )

    def compute_types(self, days: range) -> tuple[Int64s, Int64s]:
        """Return the types of `days`, and the types that their days of the week alone imply."""
        types = np.array([self._get_type(day) for day in days], np.int64)
        return types, np.array([self._get_regular_type(day) for day in days], np.int64)

    def lists_date_near(self, day: int) -> bool:
        """Return whether the user listed a date within a year of `day`."""
        return any(abs(listed_day - day) <= 366 for listed_day in self._names)

    def warn_undated(self) -> None:
        """Log, once, that the stream's times are not dates."""
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "holidays and calendar have no effect, because the times are not dates: give"
                " --epoch, the date and time at which they are 0"
            )

    @override
    def __eq__(self, other: object) -> bool:
        return isinstance(other, DayCalendar) and self.export_state() == other.export_state()

    @override
    def __hash__(self) -> int:
        return hash((self.holidays, len(self._names)))

    def _get_name(self, day: int) -> int | str:
        """Return a built-in type's number, or an own type's name."""
        day_type = self._get_type(day)
        return day_type if day_type <= HOLIDAY else self._names[day]

    def _get_type(self, day: int) -> int:
        if (day_type := self._types.get(day)) is not None:
            return day_type
        if self.holidays is None:
            return self._get_regular_type(day)
        country, day_date = _load_country(self.holidays), _convert_to_date(day)
        if day_date in country:
            return HOLIDAY
        return WORKDAY if country.is_working_day(day_date) else WEEKEND

    def _get_regular_type(self, day: int) -> int:
        if self.holidays is None:
            return WEEKEND if (day + _EPOCH_WEEKDAY) % 7 >= 5 else WORKDAY
        is_weekend = _load_country(self.holidays).is_weekend(_convert_to_date(day))
        return WEEKEND if is_weekend else WORKDAY


def _convert_to_date(day: int) -> date:
    return date.fromordinal(min(max(day + _EPOCH_ORDINAL, 1), date.max.toordinal()))


@cache
def _load_country(code: str) -> holidays_package.HolidayBase:
    country, _, subdivision = code.partition("-")
    try:
        return holidays_package.country_holidays(country, subdivision or None)
    except NotImplementedError:
        pass
    subdivisions = holidays_package.list_supported_countries().get(country)
    if subdivisions is None:
        raise InputError(
            f"holidays {code!r} is not a known country code: write one such as US, GB-SCT or"
            " DE-BY, or give a file of dates as calendar"
        )
    for name in subdivisions:
        if name.upper().replace("_", "-") == subdivision:  # some are names, such as Augsburg
            return holidays_package.country_holidays(country, name)
    choices = f"choose one of {', '.join(subdivisions)}" if subdivisions else f"write {country}"
    raise InputError(f"holidays {code!r}: {country} has no subdivision {subdivision}: {choices}")
