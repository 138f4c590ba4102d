"""Conversion of the time columns of rows to microseconds."""

from collections.abc import Callable, Mapping
from datetime import UTC, date, tzinfo

import numpy as np
import polars as pl

from streampred.config import InputFormatConfig
from streampred.data import State
from streampred.errors import InputError
from streampred.native import Int64s, Mask
from streampred.times import (
    CalendarFormat,
    ParsedTimes,
    TimeFormat,
    create_time_format,
    describe_time_format,
    explain_invalid_time,
    explain_invalid_zone,
    find_mixed_unit_time,
    infer_time_format,
    is_number,
    match_calendar_format,
    parse_times,
)
from streampred_connectors.decoding.missing import MISSING_MARKS
from streampred_connectors.decoding.repeated_hours import Occurrences, StreamOrder
from streampred_connectors.decoding.rows import EMPTY_FIELD_REASON, FormatReason, Rows
from streampred_connectors.decoding.time_zones import (
    INVALID_ZONE_CAUSE,
    clean_zones,
    parse_zoned_times,
)
from streampred_connectors.inference.columns import Columns

_INFERRED_FIELDS = ("is_dated", "unit", "decimal_mark", "date_order", "date_format", "checks_unit")
_MIN_COMPACT_TIME_US = 19 * 10**15  # 19000101000000, if it is read as milliseconds
_MAX_SHORT_FORMAT_LENGTH = len("%Y%m%d%H")

# Returns, for the positions of repeated times, whether each is the second occurrence, or null.
type ChooseOccurrences = Callable[[Int64s], pl.Series]


class MixedUnitsError(InputError):
    """The first rows of a live source have Unix times in two units."""


class TimeDecoder:
    """`decode_times` is thread-safe only if `choose_occurrences` is set, as it is for a table."""

    def __init__(
        self, config: InputFormatConfig, zone: tzinfo, format_reason: FormatReason
    ) -> None:
        self.time_format = create_time_format(
            zone, config.time_unit, config.time_format, config.epoch, config.decimal
        )
        self._config, self._format_reason = config, format_reason
        self.choose_occurrences: ChooseOccurrences | None = None
        self._has_local_zone = bool(config.zones) or str(zone) != "UTC"
        self._stream_order = StreamOrder()
        self._has_plain_numbers = False  # rather than dates such as 20240131
        self._calendar_cause: str | None = None  # why the last batch's numbers are invalid

    def infer_format(
        self, sample: Rows, columns: Columns, find_date_order: Callable[[], str | None]
    ) -> list[str]:
        """Fit the decoder to `sample`, and return a phrase for each inference to be logged."""
        self.time_format = time_format = infer_time_format(
            self.time_format,
            sample.get_times(),
            columns.header[columns.roles["t"]] if columns.header else "",
            sample.prefers_decimal_comma,
            find_date_order,
        )
        self._has_plain_numbers = time_format.is_dated is False
        if self._config.time_unit and self._config.keep_outliers:
            self.time_format = time_format._replace(checks_unit=False)
        if self._has_local_zone and time_format.is_dated and not self.choose_occurrences:
            first_us, second_us, _, _ = self.parse_occurrences(sample)
            steps_us = np.diff(first_us[first_us == second_us])
            self._stream_order.is_descending = bool(
                (steps_us < 0).sum() > 1 + 9 * (steps_us > 0).sum()
            )
        description = describe_time_format(time_format)
        if "duration" in columns.roles and (
            time_format.unit not in (None, "s", self._config.time_unit)
        ):
            raise InputError(
                f"the times are in {description}: give --time-unit to confirm that the"
                " durations have the same unit"
            )
        option = "--time-format" if time_format.is_dated else "--time-unit"
        return [f"the times as {description} (see {option})"] if time_format.is_inferred else []

    def detect_units_per_value(self, inferences: list[str]) -> list[str]:
        """Let each number of a live source have its own unit, and return updated `inferences`."""
        if self._config.time_unit is not None or self.time_format.unit is None:
            return inferences
        self.time_format = self.time_format._replace(unit=None)
        suffix = " (see --time-unit)"
        return [
            text.replace(
                suffix, f", or in the unit that a later number's magnitude implies{suffix}"
            )
            for text in inferences
        ]

    def reject_mixed_units(self, sample: Rows) -> None:
        """Raise if `sample` has Unix times in two units, as a file would be refused."""
        if self._config.time_unit is None and (
            text := find_mixed_unit_time(sample.get_times(), self.time_format)
        ):
            cause = explain_invalid_time(text, self.time_format)
            raise MixedUnitsError(self._format_reason("time", text, cause))

    def decode_times(self, rows: Rows, values: pl.Series) -> ParsedTimes:
        """Parse the time column `values` of `rows`, and resolve the times that occur twice."""
        choice = self._config.repeated_hour
        times, second_us = self._parse_candidates(values, rows)
        if not (choice or self.choose_occurrences):
            if self._has_local_zone and times.style.dated:
                valid_rows, occurrences = _select_valid_times(rows, times, second_us)
                if len(occurrences.first_us):
                    times.t_us[valid_rows] = self._stream_order.resolve_times(
                        occurrences, rows.partition
                    )
            return times
        if second_us is None:
            return times
        repeated_rows = np.flatnonzero(times.t_us != second_us)
        is_second = np.full(len(repeated_rows), choice == "second")
        if not choice and self.choose_occurrences:
            choices = self.choose_occurrences(rows.positions[repeated_rows])
            is_second = choices.fill_null(False).to_numpy()
            assert times.invalid is not None
            times.invalid[repeated_rows] = choices.is_null().to_numpy()
        elif "end" in rows.columns:  # an interval cannot start after its end
            ends, second_ends_us = self._parse_candidates(rows.columns["end"], rows)
            ends_us = ends.t_us if second_ends_us is None else second_ends_us
            is_second &= (second_us <= ends_us)[repeated_rows]
        times.t_us[repeated_rows[is_second]] = second_us[repeated_rows[is_second]]
        return times

    def parse_end_times(self, rows: Rows, starts_us: Int64s) -> ParsedTimes:
        """Parse the `end` column. A repeated time is its first occurrence after the start."""
        times, second_us = self._parse_candidates(rows.columns["end"], rows)
        if second_us is None:
            return times
        is_second = (times.t_us < starts_us) | (self._config.repeated_hour == "second")
        return times._replace(t_us=np.where(is_second, second_us, times.t_us))

    def parse_occurrences(self, rows: Rows) -> Occurrences:
        candidates = self._parse_candidates(rows.get_times(), rows)
        return _select_valid_times(rows, *candidates)[1]

    def explain_invalid_time(self, rows: Rows, row: int, value: object, prefix: str = "") -> str:
        if (text := str(value)).strip() in ("", *MISSING_MARKS):
            return EMPTY_FIELD_REASON
        time_format, keys = self.time_format, rows.columns.get("key")
        if keys is not None and (zone := (self._config.zones or {}).get(str(keys[row]))):
            time_format = time_format._replace(zone=zone)
        if isinstance(value, date):  # --time-format does not apply to a typed column
            time_format = time_format._replace(date_format=None)
        cause = self._calendar_cause if is_number(text) else None
        if "zone" in rows.columns and not cause:
            utc_format = time_format._replace(zone=UTC)
            if (
                invalid := parse_times(pl.Series([text]), utc_format).invalid
            ) is None or not invalid[0]:
                zone_text = clean_zones(rows.columns["zone"].slice(row, 1))[0]
                cause = (
                    explain_invalid_zone(zone_text, time_format.zone)
                    if zone_text
                    else INVALID_ZONE_CAUSE
                )
        return prefix + self._format_reason(
            "time", text, cause or explain_invalid_time(text, time_format)
        )

    def export_state(self) -> State:
        return {name: getattr(self.time_format, name) for name in _INFERRED_FIELDS} | {
            "has_plain_numbers": self._has_plain_numbers,
            "order": self._stream_order.export_state(),
        }

    def import_state(self, state: State) -> None:
        fields = {name: state[name] for name in _INFERRED_FIELDS if name in state}
        self.time_format = self.time_format._replace(**fields)
        self._has_plain_numbers = state.get("has_plain_numbers", True)
        self._stream_order = StreamOrder(state.get("order"))

    def _parse_candidates(
        self, values: pl.Series, batch: Rows
    ) -> tuple[ParsedTimes, Int64s | None]:
        """Return the first occurrence of each time, and the second if any time occurs twice."""
        time_format, self._calendar_cause = self.time_format, None
        columns = {role: batch.columns[role] for role in batch.columns.keys() & {"key", "zone"}}
        self._has_local_zone |= "zone" in columns
        times = self._parse_in_zones(values, columns, time_format)
        if match := self._match_calendar_numbers(values, times):
            # A relative time may pass through the shorter formats, so those are never assumed.
            if not match.is_certain or len(match.date_format) <= _MAX_SHORT_FORMAT_LENGTH:
                self._calendar_cause = match.cause
                return times._replace(invalid=np.ones(len(values), bool)), None
            time_format = time_format._replace(date_format=match.date_format, is_dated=True)
            times = self._parse_in_zones(values, columns, time_format)
        if times.invalid is None or not (self._has_local_zone and times.invalid.any()):
            return times, None
        rows = np.flatnonzero(times.invalid)
        values = values.gather(rows)
        columns = {role: column.gather(rows) for role, column in columns.items()}
        first, second = (
            self._parse_in_zones(values, columns, time_format._replace(occurrence=occurrence))
            for occurrence in ("earliest", "latest")
        )
        if not (is_repeated := first.t_us != second.t_us).any():
            return times, None
        rows, second_us = rows[is_repeated], times.t_us.copy()
        times.t_us[rows], second_us[rows] = first.t_us[is_repeated], second.t_us[is_repeated]
        times.invalid[rows] = False
        return times, second_us

    def _match_calendar_numbers(
        self, values: pl.Series, times: ParsedTimes
    ) -> CalendarFormat | None:
        """Check the numbers that no sample has described, until some are plainly not dates."""
        if times.style.dated or self.time_format.unit or self.time_format.epoch_style:
            return None
        if self._has_plain_numbers and times.t_us.max(initial=0) < _MIN_COMPACT_TIME_US:
            return None
        numbers = values if times.invalid is None else values.filter(~times.invalid)
        match = match_calendar_format(numbers.cast(pl.String))
        self._has_plain_numbers |= match is None and len(numbers) > 0
        return match

    def _parse_in_zones(
        self, values: pl.Series, columns: Mapping[str, pl.Series], time_format: TimeFormat
    ) -> ParsedTimes:
        """Parse `values`, reading each naive time in the time zone of its row or stream key."""
        if "zone" in columns:
            return parse_zoned_times(values, columns["zone"], time_format)
        times, zones_by_key = parse_times(values, time_format), self._config.zones
        if (keys := columns.get("key")) is None or not (zones_by_key and times.style.dated):
            return times
        invalid = np.zeros(len(values), bool) if times.invalid is None else times.invalid
        for zone in set(zones_by_key.values()):
            zone_keys = [key for key, key_zone in zones_by_key.items() if key_zone == zone]
            if len(rows := keys.cast(pl.String).is_in(zone_keys).arg_true().to_numpy()):
                times.t_us[rows], zone_invalid, _ = parse_times(
                    values.gather(rows), time_format._replace(zone=zone)
                )
                invalid[rows] = False if zone_invalid is None else zone_invalid
        return times._replace(invalid=invalid if invalid.any() else None)


def _select_valid_times(
    rows: Rows, times: ParsedTimes, second_us: Int64s | None
) -> tuple[Mask | slice, Occurrences]:
    keys, valid_rows = (
        rows.columns.get("key"),
        slice(None) if times.invalid is None else ~times.invalid,
    )
    return valid_rows, Occurrences(
        times.t_us[valid_rows],
        (times.t_us if second_us is None else second_us)[valid_rows],
        rows.positions[valid_rows],
        keys if keys is None or isinstance(valid_rows, slice) else keys.filter(valid_rows),
    )
