"""Each option of each command has the same value from a flag, a file and the printed file."""

import pytest
import tomlkit

from streampred.cli import app
from streampred.config import COMMAND_OPTIONS
from streampred.config.file.keys import FILE_OPTIONS, get_key
from streampred.config.file.paths import is_path
from support.entry_points import to_arguments
from support.option_cases import find_case


@pytest.fixture(scope="module")
def invocations():
    """Replaces each command's handler with one that appends to this list."""
    invocations = []

    def record_invocation(invocation):
        invocations.append(invocation)

    commands = {
        name: command._replace(handler=record_invocation) for name, command in app.COMMANDS.items()
    }
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(app, "COMMANDS", commands)
        yield invocations


@pytest.fixture
def parse_arguments(invocations, run_command):
    def parse_arguments(*arguments):
        run_command(*arguments)
        invocation = invocations.pop()
        return invocation.arguments, invocation.config

    return parse_arguments


def get_example_value(command, option, directory):
    if option.is_boolean:
        return not option.default
    value = find_case(f"{command} command", option).value
    value = value() if callable(value) else value
    return str(directory / value) if is_path(option) and "://" not in value else value


def list_examples(command, directory):
    """Yield each option with a valid set of values that includes it."""
    accepted = COMMAND_OPTIONS[command]
    for option in accepted.values():
        names = [name for name in accepted if accepted[name].required]
        names += ["key"] * option.requires_key + [option.name]
        yield (
            option,
            {name: get_example_value(command, accepted[name], directory) for name in names},
        )


def list_positional_arguments(command, directory):
    return [str(directory / "links.csv")] if app.COMMANDS[command].argument else []


@pytest.mark.parametrize("command", app.COMMANDS)
def test_key_equals_flag(command, parse_arguments, write_file, tmp_path):
    accepted, sources = COMMAND_OPTIONS[command], list_positional_arguments(command, tmp_path)
    for option, values in list_examples(command, tmp_path):
        expected = parse_arguments(command, *sources, *to_arguments(values, accepted))
        by_key = {get_key(accepted[name]): value for name, value in values.items()}
        documents = [{command: {key.replace("-", "_"): value for key, value in by_key.items()}}]
        if (command, option.name) != ("forget", "key"):
            documents.append(by_key)
        for document in documents:
            path = write_file(tomlkit.dumps(document), "streampred.toml")
            assert parse_arguments(command, *sources, "--config", path) == expected, document


@pytest.mark.parametrize("command", app.COMMANDS)
def test_printed_config_equals_flags(
    command, parse_arguments, run_command, write_file, tmp_path, monkeypatch
):
    accepted, sources = COMMAND_OPTIONS[command], list_positional_arguments(command, tmp_path)
    other_arguments = [] if "sources" in FILE_OPTIONS[command] else sources
    for option, values in list_examples(command, tmp_path):
        arguments = [command, *sources, *to_arguments(values, accepted)]
        expected = parse_arguments(*arguments)
        path = write_file(run_command("config", *arguments).stdout, "printed.toml")
        with monkeypatch.context() as context:
            if option.environment_variable:
                context.setenv(option.environment_variable, values[option.name])
            assert parse_arguments(command, *other_arguments, "--config", path) == expected, values


@pytest.mark.parametrize("command", app.COMMANDS)
def test_flag_overrides_each_boolean(command, parse_arguments, write_file, tmp_path):
    accepted, sources = COMMAND_OPTIONS[command], list_positional_arguments(command, tmp_path)
    for option, values in list_examples(command, tmp_path):
        if option.is_boolean:
            del values[option.name]
            arguments = [command, *sources, *to_arguments(values, accepted)]
            key = get_key(option)
            for file_value, flag in {"true": f"--no-{key}", "false": f"--{key}"}.items():
                path = write_file(f"{key} = {file_value}", "streampred.toml")
                _, config = parse_arguments(*arguments, "--config", path, flag)
                value = getattr(getattr(config, option.section), option.name)
                assert value is (file_value == "false"), flag


def test_commands_that_read_sources_have_the_sources_key():
    expected = {name for name, command in app.COMMANDS.items() if command.argument} - {"forget"}
    assert {name for name in app.COMMANDS if "sources" in FILE_OPTIONS[name]} == expected
