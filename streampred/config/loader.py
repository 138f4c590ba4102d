"""Validates keyword options and builds a `RunConfig` from them."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from msgspec.structs import asdict, replace

from streampred.config.schema import ALL_OPTIONS, RunConfig
from streampred.config.value_types import format_suggestion
from streampred.errors import InputError


def load_config(
    options: Mapping[str, object],
    accepted: Collection[str],
    base: RunConfig | None = None,
    *,
    use_flags: bool = False,
) -> RunConfig:
    """Return `base`, or the default configuration, with the values in `options`.

    `accepted` is an option set from the schema, or plain names, which are looked up in
    `ALL_OPTIONS`. None is valid for an optional option whose default is None. An unknown name or
    an invalid value raises an `InputError`, which uses the command-line spelling if `use_flags`.

    >>> load_config({"window": "1h", "seed": 3}, ["window", "seed"]).stream.window
    '1h'
    """
    declarations = accepted if isinstance(accepted, Mapping) else ALL_OPTIONS
    changes: dict[str, dict[str, Any]] = {}
    for name, value in options.items():
        if name not in accepted:
            raise InputError(_describe_unknown_option(name, accepted))
        option = declarations[name]
        if value is not None or option.default is not None or option.required:
            value = option.value_type.validate_value(value, option.flag if use_flags else name)
            if value is None:
                section = changes.setdefault(option.section, {})
                section["disabled_options"] = (*section.get("disabled_options", ()), name)
        changes.setdefault(option.section, {})[name] = value
    config = base or RunConfig()
    sections = {name: getattr(config, name) for name in changes}
    # The constructor, unlike `replace`, always runs the checks in `__post_init__`.
    return replace(
        config, **{name: type(old)(**asdict(old) | changes[name]) for name, old in sections.items()}
    )


def parse_key_timezones(entries: Iterable[str], label: str) -> dict[str, str]:
    """Return the time zones of the KEY=ZONE `entries` of the option `label`, by key."""
    timezones = dict(entry.rpartition("=")[::2] for entry in entries)
    if "" in timezones:
        raise InputError(f"{label} takes KEY=ZONE, such as lyon=Europe/Paris")
    return timezones


def _describe_unknown_option(name: str, accepted: Collection[str]) -> str:
    problem = (
        f"option {name!r} is not accepted here"
        if name in ALL_OPTIONS
        else f"unknown option {name!r}"
    )
    return problem + (format_suggestion(name, accepted) or f": choose from {', '.join(accepted)}")
