"""Assignment of roles to columns. Options take priority over the header, then over the values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from streampred.config import InputFormatConfig
from streampred.errors import InputError
from streampred_connectors.inference import headers, nodes
from streampred_connectors.inference.column_sample import ColumnSample
from streampred_connectors.inference.filter_columns import find_extra_columns, find_filter_columns
from streampred_connectors.inference.split_times import find_split_time
from streampred_connectors.inference.time_modifiers import (
    find_fraction_role,
    find_zone_column,
    has_zones,
)
from streampred_connectors.inference.time_names import (
    find_time_roles_by_name,
    has_elapsed_times,
    is_duration_column,
)
from streampred_connectors.inference.time_roles import (
    FRACTION_DIGITS,
    TIME_PART_ROLES,
    get_part_roles,
)
from streampred_connectors.inference.time_values import find_time_roles_by_value

# `state` is "up" or "down".
ROLES = (
    "t",
    "u",
    "v",
    "end",
    "duration",
    "count",
    "state",
    "key",
    *TIME_PART_ROLES,
    "zone",
    *FRACTION_DIGITS,
)
_CLOCK_ROLES = {"clock", "hhmm", "hhmmss", "hour", "minute", "second", "millisecond"}
_CONFLICTING_ROLES = frozendict(
    t=_CLOCK_ROLES,
    date={"year", "month", "day"},
    clock=_CLOCK_ROLES - {"clock"},
    hhmm={"hhmmss", "hour", "minute"},
    hhmmss={"hour", "minute", "second"},
    **{role: {*TIME_PART_ROLES, *FRACTION_DIGITS} - {role} for role in FRACTION_DIGITS},
)
_MODIFIER_MEANINGS = {"zone": "time zone"} | dict.fromkeys(FRACTION_DIGITS, "fraction of a second")


@dataclass(frozen=True)
class Columns:
    roles: dict[str, int]  # role: column index
    header: Sequence[str] = ()
    is_inferred: bool = False  # a role was chosen by more than its column's name
    is_bipartite: bool = False  # according to the header or a KONECT comment
    filter_roles: dict[str, int] = field(default_factory=dict)  # for --where and `extra_columns`
    notes: tuple[str, ...] = ()  # phrases to be logged after "reading"

    @property
    def selection(self) -> dict[str, int]:
        """The index of each column of `Rows`, by role. Several roles may share an index."""
        return self.roles | self.filter_roles

    def format_roles(self) -> str:
        """Return the roles in the syntax of `--columns`."""
        roles = {column: role for role, column in self.roles.items()}
        roles |= {self.roles[role]: role for role in get_part_roles(self.roles)}
        if self.roles.keys() & {"end", "duration"} and roles[self.roles["t"]] == "t":
            roles[self.roles["t"]] = "start"
        return ",".join(roles.get(column, "_") for column in range(max(roles) + 1))


def infer_columns(
    config: InputFormatConfig,
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    konect_type: str | None = None,
) -> Columns:
    """Return the column roles of a table, given its `header` (possibly empty) and first `rows`.

    `konect_type` is the graph type that the first line of a KONECT file declares.
    """
    column_count, names, is_inferred = len(header or rows[0]), headers.HeaderNames(header), False
    sample = ColumnSample(rows, column_count, config.time_format)
    if config.columns is not None:
        roles = parse_roles(config.columns, column_count)
    elif konect_type and not header:
        if column_count < 4:
            raise InputError("this KONECT file has no column of times; if it does, give --columns")
        roles = {"u": 0, "v": 1, "t": 3}
    else:
        roles, is_inferred = _infer_roles(config, names, sample)
    for role, name in (("count", config.count), ("key", config.key)):
        if name:
            roles[role] = names.get_column(f"--{role}", name)
    if len(set(roles.values())) < len(roles):
        raise InputError(
            "the time, the source and the target must be three different columns"
            + (", and the key a fourth" if "key" in roles else "")
        )
    roles = _complete_time_roles(roles)
    if not config.time_format:
        _reject_time_lists(names, sample, [roles["t"]])
    columns = Columns(
        roles,
        header,
        is_inferred,
        konect_type == "bip" or names.is_user_item_pair(roles["u"], roles["v"]),
        find_filter_columns(config, names, roles, column_count) | find_extra_columns(config, names),
        nodes.describe_unread_recipients(names, roles["v"])
        + tuple(
            f"the {meaning} from {names.describe_column(roles[role])} (see --columns)"
            for role, meaning in _MODIFIER_MEANINGS.items()
            if role in roles and config.columns is None
        ),
    )
    _validate_interval_roles(columns, config)
    return columns


def _infer_roles(
    config: InputFormatConfig, header: headers.HeaderNames, sample: ColumnSample
) -> tuple[dict[str, int], bool]:
    """Return the roles, and whether any was chosen by more than its column's name."""
    if sample.has_connection_events():
        return {"t": 0, "u": 2, "v": 3, "state": 4}, False
    options = {
        "t": ("--time", config.time),
        "u": ("--source", config.source),
        "v": ("--target", config.target),
        "key": ("--key", config.key),
        "count": ("--count", config.count),
    }
    roles = {
        role: header.get_column(option, name) for role, (option, name) in options.items() if name
    }
    nodes.assign_named_nodes(header, sample, roles)
    is_trip = config.every is None and nodes.has_trip_nodes(header, roles)
    roles |= find_time_roles_by_name(header, sample, roles, config.every is not None, is_trip)
    amount_columns = header.find_columns(headers.AMOUNT_WORDS | headers.DURATION_WORDS)
    candidates = [
        column
        for column in sample.nonempty_columns
        if column not in amount_columns and not header.has_word(column, headers.COORDINATE_WORDS)
    ]
    is_named = "t" in roles
    if not is_named:
        unassigned = [
            column
            for column in candidates
            if column not in roles.values() and not is_duration_column(header, sample, column)
        ]
        roles |= find_time_roles_by_value(sample, unassigned, bool(header.names))
        if "t" not in roles or not sample.has_absolute_times(roles["t"]):
            _reject_time_lists(header, sample, unassigned, is_absolute="t" in roles)
    split_time = find_split_time(header, sample, roles, is_named, bool(config.time))
    if split_time:
        roles = {role: column for role, column in roles.items() if role != "t"} | split_time.roles
    durations = [
        column
        for column in sample.nonempty_columns
        if column not in roles.values() and is_duration_column(header, sample, column)
    ]
    if not split_time and "t" not in roles:
        elapsed = [column for column in durations if has_elapsed_times(header, sample, column)]
        roles |= {"t": elapsed[0]} if len(elapsed) == 1 else {}
    has_time, zone = bool(split_time) or "t" in roles, None
    if has_time:
        if zone := find_zone_column(header, sample, roles):
            roles["zone"] = zone[0]
            candidates = [column for column in candidates if not has_zones(sample, column)]
        elif not split_time:
            roles |= find_fraction_role(header, sample, roles["t"], roles.values())
        nodes.assign_remaining_nodes(header, sample, roles, candidates)
    if not has_time or not {"u", "v"} <= roles.keys():
        raise InputError(
            f"cannot infer which columns hold the {'nodes' if has_time else 'time'}"
            + (f" among {header}" if header.names else "")
            + (
                f" ({header.describe_column(durations[0])} is named like a duration, and its values"
                " do not show that it is a time)"
                if durations and not has_time
                else ""
            )
            + ": give --columns, such as "
            + (_format_example(roles, sample) if split_time or zone else "t,u,v or u,v,_,t")
            + (", or --time, --source and --target" if header.names else "")
        )
    if split_time and split_time.alternative:
        other_roles = {role: roles[role] for role in roles.keys() - split_time.roles.keys()}
        raise InputError(
            f"the time may be split over {_describe_columns(header, split_time.roles)}: give"
            f" --columns {_format_roles(roles)} to join them (a part's role is one of"
            f" {', '.join(TIME_PART_ROLES)}), or --columns"
            f" {_format_roles(other_roles | split_time.alternative)} to read only"
            f" {_describe_columns(header, split_time.alternative)}"
        )
    if zone and not zone[1]:
        raise InputError(
            f"{header.describe_column(zone[0])} may be the time zone of the times: give --columns"
            f" {_format_roles(roles)} to apply it, or --columns"
            f" {_format_roles({role: roles[role] for role in roles.keys() - {'zone'}})} to read"
            " the times in --timezone"
        )
    # `t` is joined to the date as it is written, whereas `clock` also accepts 20240131.
    if get_part_roles(roles) == ["date", "clock"] and (
        config.time_format or sample.has_dates_only(roles["date"])
    ):
        roles["t"] = roles.pop("clock")
    is_joined = not roles.keys().isdisjoint(TIME_PART_ROLES[1:])
    # The choice is logged if a trip's end or a column such as Talk Time could have been used.
    has_other_times = any(
        column not in roles.values()
        and (sample.has_times_of_day(column) or (is_trip and sample.has_absolute_times(column)))
        for column in sample.nonempty_columns
    )
    return roles, not is_named or is_joined or has_other_times


def suggest_columns(rows: Sequence[Sequence[str]], time_format: str | None) -> str:
    """Return a plausible value of --columns for `rows`, from their values only."""
    sample, header = ColumnSample(rows, min(map(len, rows)), time_format), headers.HeaderNames(())
    roles = find_time_roles_by_value(sample, sample.nonempty_columns, True)
    if split_time := find_split_time(header, sample, roles, False, False):
        roles = split_time.roles
    if roles and (zone := find_zone_column(header, sample, roles)):
        roles |= {"zone": zone[0]}
    return _format_example(roles or {"t": 0}, sample)


def _format_roles(roles: dict[str, int]) -> str:
    return Columns(_complete_time_roles(roles)).format_roles()


def _format_example(roles: dict[str, int], sample: ColumnSample) -> str:
    """Return `roles` in the syntax of --columns, with the likeliest unassigned columns as nodes."""
    unassigned = [column for column in sample.nonempty_columns if column not in roles.values()]
    unassigned.sort(
        key=lambda column: (
            not sample.has_addresses(column)
            and not sample.matches_majority(column, re.compile(r"(\d+\.){3}\d+:").match),
            has_zones(sample, column) or len(set(sample.get_values(column))) == 1,
            sample.matches_majority(column, re.compile(r"\d+\.\d+").fullmatch),
        )
    )
    return _format_roles(dict(zip("uv", sorted(unassigned[:2]), strict=False)) | roles)


def _describe_columns(header: headers.HeaderNames, roles: dict[str, int]) -> str:
    return " and ".join(map(header.describe_column, roles.values()))


def _reject_time_lists(
    header: headers.HeaderNames,
    sample: ColumnSample,
    columns: Sequence[int],
    *,
    is_absolute: bool = False,
) -> None:
    for column in columns:
        if sample.has_time_lists(column, is_absolute=is_absolute):
            raise InputError(
                f"{header.describe_column(column)} holds a list of times on each row: write one"
                " row for each time or, if another column is the time, give --columns"
            )


def _complete_time_roles(roles: dict[str, int]) -> dict[str, int]:
    """Return `roles` in the form that `get_part_roles` describes, which always includes `t`."""
    parts = {role: roles[role] for role in TIME_PART_ROLES if role in roles}
    other_roles = {role: column for role, column in roles.items() if role not in parts}
    if parts.keys() == {"date"}:
        return roles if "t" in roles else other_roles | {"t": parts["date"]}
    if parts and "t" in roles:
        parts["clock"] = roles["t"]
    return other_roles | parts | {"t": next(iter(parts.values()))} if parts else roles


def parse_roles(columns: str | Sequence[str], column_count: int | None = None) -> dict[str, int]:
    """Return the index of each role in the value `columns` of --columns."""
    names = [
        name.strip().lower()
        for name in (columns.split(",") if isinstance(columns, str) else columns)
    ]
    roles = {
        "t" if name == "start" else name: column for column, name in enumerate(names) if name != "_"
    }
    option = f"--columns {','.join(names)}"
    if unknown_roles := roles.keys() - ROLES:
        raise InputError(
            f"{option}: {min(unknown_roles)!r} is not one of start, {', '.join(ROLES)} and _"
        )
    if (
        not {"u", "v"} <= roles.keys()
        or roles.keys().isdisjoint({"t", *TIME_PART_ROLES} - {"ampm"})
        or len(roles) != len(names) - names.count("_")
    ):
        raise InputError(f"{option} must name t, u and v once each; _ skips a column")
    for role, conflicting_roles in _CONFLICTING_ROLES.items():
        if role in roles and (conflicts := roles.keys() & conflicting_roles):
            raise InputError(f"{option}: {role} and {min(conflicts)} both give a part of the time")
    if column_count is not None and max(roles.values()) >= column_count:
        raise InputError(f"{option} names more columns than the {column_count} in the input")
    return roles


def _validate_interval_roles(columns: Columns, config: InputFormatConfig) -> None:
    interval_roles = columns.roles.keys() & {"end", "duration", "state"}
    if len(interval_roles) > 1 or ("count" in columns.roles and (interval_roles or config.dedupe)):
        raise InputError(
            "the roles end, duration, state and count are mutually exclusive, as are count and"
            " --dedupe"
        )
    if interval_roles and config.every is None:
        raise InputError(
            f"the rows appear to be intervals ({columns.format_roles()}): give --every,"
            " such as --every 20s, to generate links with that period, or --columns to select one"
            " time column"
        )
    if config.every is not None and not interval_roles:
        raise InputError(
            "--every needs intervals: give --columns, such as u,v,start,end or start,u,v,duration"
        )
