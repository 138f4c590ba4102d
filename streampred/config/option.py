"""The declaration of one option, and the selection of options from configuration classes."""

from copy import replace
from enum import StrEnum
from typing import Any, get_args

from msgspec import Struct

from streampred.config.value_types import ValueType


class HelpGroup(StrEnum):
    """The headings of a command's help, in display order."""

    TIME = "Time"
    EVALUATION = "Evaluation"
    RANKING = "Ranking"
    SIMULATION = "Simulation"
    MODEL = "Model"
    COMMUNITIES = "Communities"
    OUTPUT = "Output"
    ALERTS = "Alerts"
    LIVE = "Live sources"
    STATE = "State"
    KEYS = "Keys and workers"
    INPUT = "Input format"
    GENERAL = "Config file and logs"


class Option(Struct, frozen=True):
    """The metadata of a configuration field, attached with `Annotated`."""

    value_type: ValueType
    group: HelpGroup
    metavar: str | None
    help: str
    flag: str = ""  # the command-line spelling; by default `name` with hyphens
    repeatable: bool = False  # on the command line
    requires_key: bool = False  # on the command line
    required: bool = False
    environment_variable: str | None = None
    # `get_section_options` sets the following from the field.
    section: str = ""
    name: str = ""
    default: Any = None

    @property
    def is_boolean(self) -> bool:
        return self.value_type.argument_type is bool

    @property
    def positive_flag(self) -> str:
        """The flag that sets the value or, for a boolean, turns it on."""
        flag = self.flag.partition("/")[0]
        return flag.replace("--no-", "--", 1) if self.default is True else flag


type OptionSet = frozendict[str, Option]


def get_section_options(section: str, section_type: type[Struct]) -> OptionSet:
    """Return the options of `section_type`, the class of `RunConfig`'s field `section`, by name."""
    return frozendict(
        {
            name: replace(
                option,
                section=section,
                name=name,
                flag=option.flag or f"--{name.replace('_', '-')}",
                default=getattr(section_type(), name),
            )
            for name, annotation in section_type.__annotations__.items()
            for option in get_args(annotation)[1:]
            if isinstance(option, Option)
        }
    )
