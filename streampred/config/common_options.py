"""The options of every command. They configure the process, so they are not in `RunConfig`."""

from streampred.config import value_types as types
from streampred.config.common import PATH
from streampred.config.option import HelpGroup, Option

CONFIG_OPTION = Option(
    PATH,
    HelpGroup.GENERAL,
    "FILE",
    "Read options from this TOML file. Flags override it, and --no-NAME turns a boolean off.",
    flag="--config",
    name="config",
)
LOG_FORMAT_OPTION = Option(
    types.Choice("log format", ("text", "json")),
    HelpGroup.GENERAL,
    "FORMAT",
    "The format of stderr: text, or json for one object per line.",
    flag="--log-format",
    name="log_format",
    default="text",
)
COMMON_OPTIONS = frozendict((option.name, option) for option in (CONFIG_OPTION, LOG_FORMAT_OPTION))
