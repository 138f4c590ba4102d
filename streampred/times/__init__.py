"""Durations, time zones and the time parser."""

lazy from streampred.times.calendar_numbers import CalendarFormat, match_calendar_format
lazy from streampred.times.dates import (
    TIME_OF_DAY_PATTERN,
    is_date,
    is_time,
    matches_time_format,
)
lazy from streampred.times.display import (
    format_display_period,
    format_display_time,
    is_calendar_time,
)
lazy from streampred.times.durations import (
    DAY_US,
    HOUR_US,
    MAX_DURATION_US,
    SECOND_US,
    WEEK_US,
    Duration,
    format_duration,
    format_rounded_duration,
    parse_duration_us,
)
lazy from streampred.times.inference import find_mixed_unit_time, infer_time_format
lazy from streampred.times.locale_dates import (
    AmbiguousDateOrderError,
    infer_date_order,
    needs_date_order,
)
lazy from streampred.times.messages import (
    REPEATED_HOUR_ADVICE,
    describe_time_format,
    explain_invalid_time,
    explain_invalid_zone,
)
lazy from streampred.times.numbers import (
    ROUNDED_NUMBER_PATTERN,
    estimate_number,
    find_unix_unit,
    is_number,
    parse_numbers,
)
lazy from streampred.times.parser import (
    ParsedTimes,
    TimeFormat,
    create_time_format,
    decode_times,
    encode_times,
    parse_durations,
    parse_times,
)
lazy from streampred.times.zone_texts import apply_zone_texts
lazy from streampred.times.zones import (
    EARLIEST_SECONDS,
    LATEST_SECONDS,
    MIN_UNIX_SECONDS,
    Instant,
    TimeStyle,
    find_zone,
    from_datetime,
    parse_instant,
    parse_instant_us,
    to_datetime,
)
