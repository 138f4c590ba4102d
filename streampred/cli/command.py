"""Builds a typer command from a function and its options in the configuration schema."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, override

import typer
from typer.core import TyperArgument, TyperCommand

from streampred.cli.logs import stderr_log
from streampred.config import (
    COMMAND_OPTIONS,
    HelpGroup,
    Option,
    OptionSet,
    RunConfig,
    get_default_overrides,
    load_config,
)
from streampred.config.common_options import COMMON_OPTIONS, LOG_FORMAT_OPTION
from streampred.config.loader import parse_key_timezones
from streampred.config.schema import ALL_OPTIONS
from streampred.errors import InputError, log
lazy from streampred.config.file.keys import FILE_OPTIONS, get_key
lazy from streampred.config.file.settings import load_settings
lazy from streampred.config.file.values import Setting
lazy from streampred.config.file.writer import format_config

# The help omits the opposite flag of other booleans, which only serves to override a config file.
_DOCUMENTED_FLAG_PAIRS = {option.flag for option in ALL_OPTIONS.values() if "/" in option.flag}


class Argument(NamedTuple):
    """A command's positional arguments, of which it requires at least one."""

    metavar: str
    help: str


class Invocation(NamedTuple):
    """A parsed and validated command line."""

    arguments: list[str]
    options: dict[str, Any]  # those from the command line or the config file, by keyword name
    config: RunConfig


class Command(NamedTuple):
    handler: Callable[[Invocation], None]
    argument: Argument | None
    summary: str
    examples: tuple[str, ...]  # each is a command line without `streampred NAME`
    check_options: Callable[[Invocation], None] | None = None  # for `streampred config`


class _GroupedHelpCommand(TyperCommand):
    @override
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [parameter for parameter in self.params if isinstance(parameter, TyperArgument)]
        return ["[OPTIONS]", *(str(argument.metavar) for argument in arguments)]

    @override
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {name: [] for name in ("Arguments", *HelpGroup, "Help")}
        parameters: list[Any] = self.get_params(ctx)
        for parameter in parameters:
            if isinstance(parameter, TyperArgument):
                sections["Arguments"].append((parameter.metavar, parameter.help))
            else:
                heading = getattr(parameter, "rich_help_panel", None) or "Help"
                flags, help_text = parameter.get_help_record(ctx)
                if flags.replace(" ", "") not in _DOCUMENTED_FLAG_PAIRS:
                    flags = flags.partition(" / ")[0]
                sections[heading].append((flags, help_text))
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)

    @override
    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        # Written verbatim, because a wrapped command line cannot be copied.
        formatter.write(f"\nExamples:\n{self.epilog}\n")


@cache
def build_typer_command(name: str, command: Command, prints_config: bool = False) -> Any:
    """Return the typer command that parses `COMMAND_OPTIONS[name]` and calls `command.handler`.

    With `prints_config`, it prints the effective configuration instead.
    """
    accepted = COMMAND_OPTIONS[name] | COMMON_OPTIONS

    def invoke_handler(
        ctx: typer.Context, arguments: list[str] | None = None, **values: Any
    ) -> None:
        options = {
            name: _convert_value(accepted[name], value)
            for name, value in values.items()
            if value is not None
        }
        options |= {"sources": arguments} if arguments else {}
        config_path = options.pop("config", None)
        if arguments and name != "forget" and arguments[0].endswith(".toml") and not config_path:
            raise InputError(f"{arguments[0]} is a config file: write --config {arguments[0]}")
        settings = {}
        if config_path is not None:
            settings = load_settings(config_path, name, options, stderr_log.redactor)
        options |= {name: setting.value for name, setting in settings.items()}
        _configure_log(options, accepted)
        invocation = _create_invocation(options, COMMAND_OPTIONS[name])
        if prints_config:
            _print_config(name, options, settings)
            _warn_if_refused(name, command, invocation)
            return
        if problem := _find_missing_parameter(name, command.argument, invocation):
            ctx.fail(problem)
        if stderr_log.is_json:
            stderr_log.redirect_to_relay()
        command.handler(invocation)

    declarations = {"ctx": (typer.Context, inspect.Parameter.empty)} | {
        name: _declare_option(option) for name, option in accepted.items()
    }
    if argument := command.argument:
        declarations["arguments"] = list[str] | None, typer.Argument(None, **argument._asdict())
    # typer reads a command's parameters from its function's signature.
    invoke_handler.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=hint, default=info)
            for name, (hint, info) in declarations.items()
        ]
    )
    invoke_handler.__annotations__ = {name: hint for name, (hint, _) in declarations.items()}
    program = f"streampred {'config' if prints_config else name}"
    epilog = "\n".join(f"  {program} {example}".rstrip() for example in command.examples)
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(name, cls=_GroupedHelpCommand, help=command.summary, epilog=epilog)(invoke_handler)
    return typer.main.get_command(app)


def _configure_log(options: Mapping[str, Any], accepted: Mapping[str, Option]) -> None:
    for name, value in options.items():
        stderr_log.redactor.add_url(value)
        if name in accepted and accepted[name].environment_variable:
            stderr_log.redactor.add_secret(value)
    log_format = options.get("log_format", LOG_FORMAT_OPTION.default)
    LOG_FORMAT_OPTION.value_type.validate_value(log_format, LOG_FORMAT_OPTION.flag)
    stderr_log.is_json = log_format == "json"


def _create_invocation(values: Mapping[str, Any], accepted: OptionSet) -> Invocation:
    # `--no-NAME` restores a default, so handlers must not see it as a given option.
    options = {
        name: value
        for name, value in values.items()
        if name in accepted and not (value is False and accepted[name].default is False)
    }
    config = load_config(get_default_overrides(accepted) | options, accepted, use_flags=True)
    flags = [accepted[name].flag for name in options if accepted[name].requires_key]
    if flags and not config.input_format.keyed:
        raise InputError(f"{flags[0]} applies to keyed streams: give --key too")
    return Invocation(values.get("sources", []), options, config)


def _find_missing_parameter(
    name: str, argument: Argument | None, invocation: Invocation
) -> str | None:
    """Return the usage error for a required parameter. typer cannot know the config file's."""
    if argument and not invocation.arguments:
        advice = " In a config file, it is the key 'sources'." * ("sources" in FILE_OPTIONS[name])
        return f"Missing argument {argument.metavar!r}.{advice}"
    for option in COMMAND_OPTIONS[name].values():
        if option.required and option.name not in invocation.options:
            return (
                f"Missing option {option.flag!r}."
                f" In a config file, it is the key {get_key(option)!r}."
            )
    return None


def _warn_if_refused(name: str, command: Command, invocation: Invocation) -> None:
    """This is no error, because flags may complete a file, and its paths may be another host's."""
    try:
        if problem := _find_missing_parameter(name, None, invocation):
            raise InputError(problem)
        if command.check_options:
            command.check_options(invocation)
    except InputError as error:
        log.warning("%s would refuse these options: %s", name, error)


def _print_config(name: str, options: Mapping[str, Any], settings: Mapping[str, Setting]) -> None:
    # TOML is UTF-8, whatever the encoding of stdout.
    typer.echo(format_config(name, options, settings).encode(errors="replace"), nl=False)


def _declare_option(option: Option) -> tuple[Any, Any]:
    """Return the annotation and the typer declaration of `option`, whose value is None if unset."""
    annotation: Any = list[str] if option.repeatable else option.value_type.argument_type
    default = option.default[0] if option.repeatable and option.default else option.default
    help_text = option.help
    if default not in (None, ()) and annotation is not bool:
        help_text += f" [default: {default}]"
    help_text += "  [required]" * option.required
    positive_flag = option.positive_flag
    flags = [positive_flag, f"--no-{positive_flag[2:]}"] if option.is_boolean else [option.flag]
    return annotation | None, typer.Option(
        None,
        "/".join(reversed(flags) if option.default is True else flags),
        help=help_text,
        metavar=option.metavar,
        envvar=option.environment_variable,
        show_default=False,
        rich_help_panel=option.group,
    )


def _convert_value(option: Option, value: Any) -> Any:
    if option.default is True:  # the flag turns the option off
        return not value
    return parse_key_timezones(value, option.flag) if option.name == "timezones" else value
