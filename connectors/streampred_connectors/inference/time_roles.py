"""The roles of the columns that a time may be split over."""

from collections.abc import Collection

TIME_PART_ROLES = (
    *("date", "year", "month", "day"),
    "clock",  # a time of day such as 9:30, which usually has the role `t` beside `date`
    *("hhmm", "hhmmss", "hour", "minute", "second", "millisecond", "ampm"),
)
# The roles that continue a `t` of whole seconds, and the number of decimal digits of each.
FRACTION_DIGITS = frozendict(msec=3, usec=6, nsec=9)
MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# The suffix of a date that was exported as a datetime. The group is a non-zero UTC offset.
MIDNIGHT_PATTERN = (
    r"[T ](?:0?0:00(?::00(?:\.0+)?)?|12:00(?::00)? AM)(?:Z| UTC|\+00(?::?00)?|([+-][\d:]+))?$"
)


def get_part_roles(roles: Collection[str]) -> list[str]:
    """Return the roles that are joined. `t` only repeats one of them, unless it follows `date`."""
    part_roles = [role for role in TIME_PART_ROLES if role in roles]
    return ["date", "t"] if part_roles == ["date"] else part_roles
