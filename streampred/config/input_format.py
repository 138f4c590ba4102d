"""The options that describe the format of a source."""

from collections.abc import Mapping, Sequence
from datetime import tzinfo
from typing import Annotated

from msgspec import Struct

from streampred.config import value_types as types
from streampred.config.option import HelpGroup, Option, get_section_options
from streampred.errors import InputError
from streampred.times import Duration
lazy from streampred.times import Instant

RECORD_KEY = "@record"  # as `key`: the key of each Kafka record, rather than a field

# An alias is evaluated on first use, so annotating with it does not import numpy.
type Timestamp = Instant

_INPUT, _TEXT = HelpGroup.INPUT, types.ValueType()
_TIME_UNIT = types.Choice("time unit", ("ns", "us", "ms", "s", "m", "h", "d", "excel"))


class InputFormatConfig(Struct, frozen=True, kw_only=True):
    """docs/input.md describes each option. An option that is None is inferred from the data."""

    columns: Annotated[
        str | Sequence[str] | None,
        Option(
            types.ListOf(_TEXT),
            _INPUT,
            "t,u,v",
            "The role of each column, in order: t, u, v, date, start, end, duration, state, count,"
            " key, a part of the time such as hour, or _.",
        ),
    ] = None
    time: Annotated[str | None, Option(_TEXT, _INPUT, "NAME", "The time column's header.")] = None
    source: Annotated[
        str | None, Option(_TEXT, _INPUT, "NAME", "The header of the first node's column.")
    ] = None
    target: Annotated[
        str | None, Option(_TEXT, _INPUT, "NAME", "The header of the second node's column.")
    ] = None
    count: Annotated[
        str | None, Option(_TEXT, _INPUT, "NAME", "The header of a column of link counts.")
    ] = None
    key: Annotated[
        str | None,
        Option(
            _TEXT,
            HelpGroup.KEYS,
            "NAME",
            "The column or field that holds each link's stream key; @record for Kafka's key.",
        ),
    ] = None
    where: Annotated[
        str | None,
        Option(_TEXT, _INPUT, "EXPRESSION", "Read only the rows that match this SQL condition."),
    ] = None
    split: Annotated[
        str | None,
        Option(_TEXT, _INPUT, "SEP", "The separator of several nodes in a cell, or none."),
    ] = None
    missing: Annotated[
        str | Sequence[str] | None,
        Option(
            types.ListOf(_TEXT),
            _INPUT,
            "LIST",
            "The ids that mean a missing node. [default: NA, NULL and similar]",
        ),
    ] = None
    normalize_ids: Annotated[
        bool,
        Option(types.Boolean(), _INPUT, None, "Merge ids that differ in case or Unicode form."),
    ] = False
    time_unit: Annotated[
        str | None,
        Option(
            _TIME_UNIT,
            _INPUT,
            "UNIT",
            f"The unit of numeric times: {', '.join(_TIME_UNIT.names)}.",
        ),
    ] = None
    time_format: Annotated[
        str | None,
        Option(
            _TEXT,
            _INPUT,
            "FORMAT",
            "The format of dates: dmy, mdy, or a pattern such as %d/%m/%Y %H:%M.",
        ),
    ] = None
    repeated_hour: Annotated[
        str | None,
        Option(
            types.Choice("repeated hour", ("first", "second")),
            _INPUT,
            "WHICH",
            "For a local time that occurs twice: first or second. [default: by the order of rows]",
        ),
    ] = None
    epoch: Annotated[
        Timestamp | None,
        Option(types.Timestamp(), _INPUT, "T", "The time that numeric times are relative to."),
    ] = None
    decimal: Annotated[
        str | None, Option(_TEXT, _INPUT, "MARK", "The decimal mark of times and counts: . or ,")
    ] = None
    every: Annotated[
        Duration | None,
        Option(types.TimeSpan(), _INPUT, "DURATION", "Expand each interval to a link this often."),
    ] = None
    dedupe: Annotated[
        bool, Option(types.Boolean(), _INPUT, None, "Keep one link for each time and pair.")
    ] = False
    keep_outliers: Annotated[
        bool,
        Option(types.Boolean(), _INPUT, None, "Accept rows whose times are far from all others."),
    ] = False
    bipartite: Annotated[
        bool | None,
        Option(
            types.Boolean(),
            _INPUT,
            None,
            "Treat u and v as separate node sets even where their ids overlap.",
            flag="--bipartite/--no-bipartite",
        ),
    ] = None
    encoding: Annotated[
        str | None, Option(types.Encoding(), _INPUT, "NAME", "The text encoding, such as cp1251.")
    ] = None
    sheet: Annotated[
        str | None, Option(_TEXT, _INPUT, "NAME", "The sheet to read from a spreadsheet.")
    ] = None
    # These are not options of their own: they are copied from other sections.
    zones: Mapping[str, tzinfo] | None = None  # by stream key
    is_directed: bool = False
    keeps_self_loops: bool = False
    extra_columns: tuple[str, ...] = ()  # lowercase headers to read too, if they are present

    def __post_init__(self) -> None:
        if self.columns is not None and (self.time or self.source or self.target):
            raise InputError("give either --columns or --time, --source and --target")
        if self.count and self.dedupe:
            raise InputError("--count and --dedupe are mutually exclusive")
        if self.key == "":
            raise InputError("--key needs the name of a column or a field")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be . or , and not {self.decimal!r}")
        if self.time_format and (self.time_unit or self.epoch is not None):
            raise InputError("--time-format is for dates; --time-unit and --epoch are for numbers")

    @property
    def keyed(self) -> bool:
        """Whether `key` or `columns` names a stream key."""
        roles = self.columns.split(",") if isinstance(self.columns, str) else self.columns or ()
        return self.key is not None or "key" in (role.strip().lower() for role in roles)

    def get_given_options(self) -> dict[str, object]:
        """Return the options whose value is not the default."""
        return {
            name: value
            for name, option in get_section_options("input_format", type(self)).items()
            if (value := getattr(self, name)) != option.default
        }

    def check_keys(self, allowed: bool, in_records: bool) -> None:
        """Reject a stream key unless `allowed`, and `RECORD_KEY` unless `in_records`."""
        if self.keyed and not allowed:
            raise InputError(
                "this takes one stream, and so no key: in Python use KeyedEngine or sweep, and on"
                " the command line use run, predict or backtest"
            )
        if self.key == RECORD_KEY and not in_records:
            raise InputError(f"--key {RECORD_KEY} is for a kafka:// source: name a column")
