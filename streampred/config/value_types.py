"""The types of option values, with their validation.

Importing this module must not import numpy, because `--help` depends on it.
"""

import codecs
import math
import numbers
import os
import re
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from datetime import tzinfo
from typing import Any, ClassVar, override
lazy import difflib
lazy import zoneinfo

from msgspec import Struct

from streampred.errors import InputError
from streampred.times import parse_duration_us
lazy from streampred.times import find_zone, parse_instant_us


def format_suggestion(name: object, valid_names: Iterable[str]) -> str:
    """Return a clause that suggests the valid name nearest to `name`, or "" if none is similar.

    >>> format_suggestion("folow", ["follow", "speed"])
    "; did you mean 'follow'?"
    """
    by_lowercase = {valid_name.lower(): valid_name for valid_name in valid_names}
    matches = difflib.get_close_matches(str(name).lower(), by_lowercase, n=1)
    return f"; did you mean {by_lowercase[matches[0]]!r}?" if matches else ""


def _check_value(is_valid: bool, label: str, expected: str, value: object) -> None:
    if not is_valid:
        raise InputError(f"{label} must be {expected}, not {value!r:.60}")


def _get_items(value: Any, label: str, expected: str) -> Any:
    """Return the iterable `value`; an iterator becomes a tuple, so that it can be read again."""
    _check_value(isinstance(value, Iterable) and not isinstance(value, str), label, expected, value)
    return tuple(value) if isinstance(value, Iterator) else value


class ValueType(Struct, frozen=True):
    """A string, and the base class of the other value types."""

    argument_type: ClassVar[type] = str  # what a command-line argument is converted to

    def validate_value(self, value: Any, label: str) -> Any:
        """Return the value to store, or raise an `InputError` that names the option `label`."""
        _check_value(isinstance(value, str), label, "a string", value)
        _check_value(not re.search("[\0\ud800-\udfff]", value), label, "Unicode text", value)
        return value


class Boolean(ValueType, frozen=True):
    argument_type: ClassVar[type] = bool

    @override
    def validate_value(self, value: Any, label: str) -> Any:
        _check_value(isinstance(value, Hashable) and value in (0, 1), label, "True or False", value)
        return bool(value)


class Number(ValueType, frozen=True):
    argument_type: ClassVar[type] = float
    minimum: float = -math.inf
    maximum: float = math.inf

    @override
    def validate_value(self, value: Any, label: str) -> Any:
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if self.argument_type is int:
            _check_value(is_number and value % 1 == 0, label, "an integer", value)
        _check_value(is_number, label, "a number", value)
        number = self.argument_type(value)
        if not self.minimum <= number <= self.maximum:
            limits = (
                f"from {self.minimum:,} to {self.maximum:,}"
                if self.maximum < math.inf
                else f"at least {self.minimum:,}"
            )
            raise InputError(f"{label} must be {limits}, not {value}")
        return number


class Integer(Number, frozen=True):
    argument_type: ClassVar[type] = int


class Probability(Number, frozen=True):
    """A number strictly between 0 and 1."""

    @override
    def validate_value(self, value: Any, label: str) -> Any:
        is_valid = isinstance(value, numbers.Real) and 0 < float(value) < 1
        _check_value(is_valid, label, "above 0 and below 1, such as 0.8", value)
        return float(value)


class Speed(ValueType, frozen=True):
    @override
    def validate_value(self, value: Any, label: str) -> Any:
        try:
            is_valid = value == "max" or float(value) > 0
        except TypeError, ValueError:
            is_valid = False
        _check_value(is_valid, label, "a number above 0, or max", value)
        return value


class TimeSpan(ValueType, frozen=True):
    """A duration: text such as "1h", a number of seconds or a timedelta."""

    allow_zero: bool = False

    @override
    def validate_value(self, value: Any, label: str) -> Any:
        parse_duration_us(value, label, allow_zero=self.allow_zero)
        return value


class Expiry(TimeSpan, frozen=True):
    """A duration that is saved with the state, or "off", which becomes None."""

    @override
    def validate_value(self, value: Any, label: str) -> Any:
        try:
            return None if str(value) == "off" else super().validate_value(value, label)
        except InputError as error:
            raise InputError(f"{error}; to turn it off, write off") from None


def parse_interval_us(rate: object, label: str) -> float:
    """Return the mean time between two events of `rate`, which is a number per duration.

    >>> parse_interval_us("4/h", "rate"), parse_interval_us("0.5 / 2 days", "rate")
    (900000000.0, 345600000000.0)
    """
    number = r"(\d+(?:\.\d*)?|\.\d+)"
    units = "s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|r)?|d(?:ays?)?|w(?:eeks?)?"
    match = re.fullmatch(rf" *{number} */ *{number}? *({units}) *", str(rate))
    is_valid = match is not None and 0 < float(match[1]) < 10**9 and float(match[2] or 1) > 0
    _check_value(is_valid, label, "a positive number per duration, such as 10/d or 1/4h", rate)
    assert match is not None
    return parse_duration_us(f"{match[2] or 1}{match[3][0]}", label) / float(match[1])


class Rate(ValueType, frozen=True):
    @override
    def validate_value(self, value: Any, label: str) -> Any:
        parse_interval_us(value, label)
        return value


class Timestamp(ValueType, frozen=True):
    """A number of seconds, ISO 8601 text, a datetime, or one of `keywords`."""

    keywords: tuple[str, ...] = ()

    @override
    def validate_value(self, value: Any, label: str) -> Any:
        try:
            if not (isinstance(value, str) and value in self.keywords):
                parse_instant_us(value)
        except InputError as error:
            raise InputError(f"{label}: {error}{format_suggestion(value, self.keywords)}") from None
        return value


class Periods(ValueType, frozen=True):
    """One "START..END", or an iterable of those or of (start, end) tuples."""

    @override
    def validate_value(self, value: Any, label: str) -> Any:
        if not isinstance(value, str):
            value = _get_items(value, label, "START..END or a list of periods")
        for period in [value] if isinstance(value, str) else value:
            bounds = period.split("..") if isinstance(period, str) else period
            if not isinstance(bounds, list | tuple) or len(bounds) != 2:
                raise InputError(f"{label} {period!r} is not a period: write START..END")
            for bound in bounds:
                Timestamp().validate_value(bound, label)
        return value


class Timezone(ValueType, frozen=True):
    @override
    def validate_value(self, value: Any, label: str) -> Any:
        _check_value(
            isinstance(value, str | tzinfo), label, "a time zone's name or a tzinfo", value
        )
        try:
            find_zone(value)
        except InputError as error:
            suggestion = format_suggestion(value, zoneinfo.available_timezones())
            raise InputError(f"{label}: {error}{suggestion}") from None
        return value


class TimezonesByKey(ValueType, frozen=True):
    @override
    def validate_value(self, value: Any, label: str) -> Any:
        _check_value(isinstance(value, Mapping), label, "a mapping from keys to time zones", value)
        return {key: Timezone().validate_value(zone, label) for key, zone in value.items()}


class Encoding(ValueType, frozen=True):
    @override
    def validate_value(self, value: Any, label: str) -> Any:
        try:
            "".encode(codecs.lookup(super().validate_value(value, label)).name)
        except LookupError:
            suggestion = format_suggestion(value, ("utf-8", "utf-16", "latin-1", "cp1251"))
            raise InputError(f"unknown encoding {value!r}: try cp1252{suggestion}") from None
        return value


class FilePath(ValueType, frozen=True):
    """A path or URL; a `PathLike` is stored as a string."""

    @override
    def validate_value(self, value: Any, label: str) -> Any:
        _check_value(isinstance(value, str | os.PathLike), label, "a path", value)
        return os.fspath(value)


class PathOrMapping(ValueType, frozen=True):
    mapping_help: str

    @override
    def validate_value(self, value: Any, label: str) -> Any:
        _check_value(
            isinstance(value, str | os.PathLike | Mapping),
            label,
            f"a file's path, or a mapping from {self.mapping_help}",
            value,
        )
        return value


class Classifier(ValueType, frozen=True):
    @override
    def validate_value(self, value: Any, label: str) -> Any:
        is_estimator = hasattr(value, "fit") or hasattr(value, "predict_proba_one")
        expected = "an instance of a river or scikit-learn classifier"
        _check_value(is_estimator and not isinstance(value, type), label, expected, value)
        return value


class Choice(ValueType, frozen=True):
    """One of `names`, a name that matches `pattern`, or an instance of the class `class_name`.

    The class is identified by name, because the package that defines it is in a later layer.
    """

    noun: str
    names: Collection[str]
    pattern: str | None = None
    pattern_help: str | None = None
    class_name: str | None = None
    ignore_case: bool = False

    @override
    def validate_value(self, value: Any, label: str) -> Any:
        if isinstance(value, str):
            name = value.strip().lower() if self.ignore_case else value
            if name in self.names or (self.pattern and re.fullmatch(self.pattern, name)):
                return value
        elif any(base.__name__ == self.class_name for base in type(value).__mro__):
            return value
        if isinstance(value, type) and self.class_name:
            raise InputError(
                f"{label}: give an instance of the {self.noun}, as in {value.__name__}()"
            )
        prefix = "" if label.lstrip("-") == self.noun else f"{label}: "
        choices = ", ".join(filter(None, [*self.names, self.pattern_help]))
        raise InputError(
            f"{prefix}unknown {self.noun} {value!r:.60}: choose from {choices}"
            + format_suggestion(value, self.names)
        )


class ListOf(ValueType, frozen=True):
    """An iterable of `item_type`, or a comma-separated string if `accepts_text`."""

    item_type: ValueType
    accepts_text: bool = True
    accepts_iterable: bool = True

    @override
    def validate_value(self, value: Any, label: str) -> Any:
        if not self.accepts_iterable or (self.accepts_text and isinstance(value, str)):
            items = super().validate_value(value, label).split(",")
        else:
            items = value = _get_items(value, label, "a list")
        for item in items:
            self.item_type.validate_value(item, label)
        return value
