import shlex

import pytest

from streampred.cli import app
from streampred.cli.command import build_typer_command
from streampred.config.schema import COMMAND_OPTIONS


def test_help_lists_complete_summaries(run_command):
    text = " ".join(run_command("--help").stdout.split())
    assert all(f"{name} {command.summary}" in text for name, command in app.COMMANDS.items())


@pytest.mark.parametrize("name", app.COMMANDS)
def test_command_help_lists_each_option_under_its_heading(run_command, name):
    blocks = (block.partition(":\n") for block in run_command(name, "-h").stdout.split("\n\n"))
    sections = {heading: f"\n{body}" for heading, _, body in blocks}
    for option in COMMAND_OPTIONS[name].values():
        assert f"\n  {option.flag.split('/')[0]} " in sections[option.group]
    assert f"streampred {name}" in sections["Examples"]


@pytest.mark.parametrize("name", app.COMMANDS)
def test_examples_are_valid_command_lines(name):
    invocations, examples = [], app.COMMANDS[name].examples
    command = build_typer_command(name, app.COMMANDS[name]._replace(handler=invocations.append))
    for example in examples:
        command.main(app._insert_default_port(shlex.split(example)), standalone_mode=False)
    assert len(invocations) == len(examples) > 0


@pytest.mark.parametrize(
    ("name", "expected"),
    [("forecast", "predict"), ("forcast", "predict"), ("backtst", "backtest"), ("forgot", None)],
)
def test_unknown_command_never_suggests_forget(run_command, name, expected):
    message = run_command(name, status=2).stderr
    assert "forget" not in message
    assert f"Did you mean {expected!r}?" in message if expected else "Did you" not in message
