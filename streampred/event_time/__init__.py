"""Window boundaries, watermarks and the ordering of links."""

lazy from streampred.event_time.calendar import DayTypes, LocalClock, get_day_type
lazy from streampred.event_time.clock_rules import CONFIRMING_LINK_COUNT, MAX_SILENCE_US, has_jump
lazy from streampred.event_time.day_calendar import (
    HOLIDAY,
    WEEKEND,
    WORKDAY,
    CalendarOption,
    DayCalendar,
)
lazy from streampred.event_time.event_clock import MAX_TIME_US, MIN_TIME_US, EventClock
lazy from streampred.event_time.jumps import DOUBT_LINK_COUNT, Jump, Retreat
lazy from streampred.event_time.leads import LEAD_CLASS_COUNT, Period, get_lead_class
lazy from streampred.event_time.limits import UNLIMITED_US, EventTimeLimits
lazy from streampred.event_time.merging import merge_partitions
lazy from streampred.event_time.partition_clock import PartitionClock
lazy from streampred.event_time.rejection import add_stream_key, reject_links
lazy from streampred.event_time.reorder_buffer import (
    BufferedLinks,
    ReorderBuffer,
)
lazy from streampred.event_time.schedule import Exclusion, Schedule
lazy from streampred.event_time.source_clock import SourceClock
lazy from streampred.event_time.watermark import Watermark
