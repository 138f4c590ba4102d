"""The `streampred` command: its subcommands, logging and exit statuses."""

import errno
import io
import os
import signal
import sys
from itertools import pairwise
from typing import Annotated, Any, override
lazy import difflib
lazy import traceback

import typer
from typer.core import TyperGroup

from streampred.cli import (
    compare,
    compilation,
    evaluations,
    forecasts,
    predictions,
    ranking,
    serve,
    traces,
)
from streampred.cli.command import Argument, Command, build_typer_command
from streampred.cli.logs import stderr_log
from streampred.config import DEFAULT_PORT
from streampred.config.common_options import COMMON_OPTIONS, CONFIG_OPTION, LOG_FORMAT_OPTION
from streampred.errors import InputError, log
from streampred.native import set_command_name, tune_process
from streampred.runner.shutdown import resend_lost_signal
from streampred.version import VERSION
lazy from streampred.config.file.document import find_log_format
lazy from streampred.web.server_process import ADDRESS_PATTERN

_FILES = Argument("FILE...", "Text, JSON Lines, Parquet or xlsx files, globs, or - for stdin.")

COMMANDS = frozendict(
    demo=Command(
        evaluations.run_demo,
        None,
        "Simulate a school, forecast its links and show the scores.",
        ("", "--serve"),
    ),
    inspect=Command(
        traces.run_inspect,
        _FILES,
        "Show how files are parsed, summarise their links and suggest a window.",
        ("links.csv", "messages.csv --time sent --source sender --target recipient"),
    ),
    predict=Command(
        predictions.run_predict,
        _FILES,
        "Forecast the window, or the horizon, that starts just after the last link.",
        (
            "links.csv --window 1h --top 20",
            "links.csv --window 1d --at next --to tomorrow.csv",
            "trips.csv --window 1h --horizon 24h --at next --directed --holidays US --all-pairs",
            "links.csv --window 1h --horizon 24h --at next --groups classes.csv --aggregate group",
            "links.csv --window 1h --horizon 24h --at next --samples 200 --to futures.parquet",
        ),
    ),
    run=Command(
        forecasts.run_forecasts,
        Argument(
            "SOURCE...", "Files, - for stdin, kafka://HOST:PORT/TOPIC or mqtt://HOST:PORT/TOPIC."
        ),
        "Write a forecast at each window boundary, until the source ends or the run is stopped.",
        (
            "links.csv --window 1h --to forecasts.parquet",
            "links.csv --window 15m --follow --state state --to forecasts.csv",
            "kafka://HOST:9092/links --window 1h --key site --workers 4 --serve",
        ),
        forecasts.check_run_options,
    ),
    serve=Command(
        serve.run_service,
        None,
        "Run as a service that forecasts the links that are sent to POST /api/links.",
        (
            "--window 1h --state state",
            "--window 1h --state state --key site --to forecasts.csv --serve 127.0.0.1:8000",
        ),
        forecasts.check_run_options,
    ),
    recommend=Command(
        ranking.run_recommend,
        _FILES,
        "Recommend the likeliest next partners of one node or of all, after the last link.",
        ("messages.csv --directed --node ann --top 5", "visits.csv --new-only --to next.parquet"),
    ),
    rank=Command(
        ranking.run_rank,
        _FILES,
        "Score pairs at any times from the links before them, or evaluate that ranking.",
        (
            "messages.csv --directed --queries queries.csv --to scores.csv",
            "messages.csv --directed --protocol dyglib --json",
        ),
    ),
    anomalies=Command(
        traces.run_anomalies,
        _FILES,
        "Write every link with an anomaly score, computed from that link and the earlier ones.",
        ("connections.csv --window 1m --directed --to scores.csv",),
    ),
    backtest=Command(
        evaluations.run_backtest,
        _FILES,
        "Forecast each window of a trace, and score it against the links that followed.",
        (
            "links.csv --window 1h --report report.html",
            "links.csv --window 15m --window 1h --model adaptive --model linear",
            "links.csv --window 1h --horizon 24h --model adaptive --model seasonal_mean",
            "'sites/*.csv' --each --window 1d --json",
        ),
    ),
    compare=Command(
        compare.run_comparison,
        _FILES,
        "Score models and other tools' predictions on the same windows, with confidence intervals.",
        (
            "links.csv --window 1h --model adaptive --model ewma --predictions theirs.parquet",
            "links.csv --window 1h --model adaptive --model my_models:EdgeBank --report out.html",
        ),
    ),
    experiment=Command(
        evaluations.run_experiment,
        _FILES,
        "Run a hold-out experiment: train on one window, validate on the next, predict the third.",
        (
            "links.csv --start 2024-01-02T09:00 --window 1h",
            "links.csv --start 2024-01-02T09:00 --window 1h --model classes --runs 10",
        ),
    ),
    communities=Command(
        evaluations.run_community_study,
        _FILES,
        "Predict the last snapshot's links from earlier communities, and score the prediction.",
        (
            "links.csv --window 1d",
            "links.csv --snapshots 6 --detector demon --balanced --report study.html",
        ),
    ),
    features=Command(
        traces.run_features,
        _FILES,
        "Write the default model's features and the labels, for each window and candidate pair.",
        (
            "links.csv --window 1h --to features.parquet",
            "trips.csv --window 1h --lead 23h --directed --holidays US --to features.parquet",
        ),
    ),
    metrics=Command(
        traces.write_metrics,
        _FILES,
        "Write the raw metrics of one period, for each pair with a metric above zero.",
        ("links.csv --start 2024-01-02 --end 2024-01-03 --metrics cn,pae --to metrics.parquet",),
    ),
    replay=Command(
        traces.run_replay,
        _FILES,
        "Send a trace's links to a sink, paced by their timestamps.",
        (
            "links.csv --speed max --to sorted.csv",
            "links.csv --speed 60 --to kafka://HOST:9092/links",
        ),
    ),
    simulate=Command(
        traces.run_simulation,
        None,
        "Write the links of a simulated school.",
        ("--nodes 100 --days 5 --to links.csv", "--speed 60 --to kafka://HOST:9092/links"),
    ),
    forget=Command(
        forecasts.run_forget,
        Argument("NODE...", "Node ids, as written in the input."),
        "Erase nodes from every checkpoint in a state directory.",
        ("ann bob --state state", "ann --state state --key lyon"),
    ),
    compile=Command(
        compilation.run_compile,
        None,
        "Compile all numerical code now, for a container image or a read-only installation.",
        ("",),
    ),
)
_CONFIG_SUMMARY = "Print the effective configuration of a command, by default run, as TOML."
_CONFIG_EXAMPLES = ("--config streampred.toml", "backtest --config streampred.toml --window 1d")

# The command to suggest for each name. `forget` erases data, so it is never suggested.
_SUGGESTIONS = {name: name for name in [*COMMANDS, "config"] if name != "forget"} | {
    "forecast": "predict"
}


class _LazyCommandGroup(TyperGroup):
    """Builds only the command that is invoked, which shortens start-up."""

    @override
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] != "config" or len(args) == 1:
            return super().resolve_command(ctx, args)
        name = args[1]
        self.get_command(ctx, name)  # which rejects an unknown name
        command = COMMANDS[name]._replace(summary=_CONFIG_SUMMARY, examples=_CONFIG_EXAMPLES)
        return f"config {name}", build_typer_command(name, command, prints_config=True), args[2:]

    @override
    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            matches = difflib.get_close_matches(cmd_name.lower(), _SUGGESTIONS, n=1)
            suggestion = f" Did you mean {_SUGGESTIONS[matches[0]]!r}?" if matches else ""
            ctx.fail(f"No such command {cmd_name!r}.{suggestion}")
        return build_typer_command(cmd_name, COMMANDS[cmd_name])

    @override
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        summaries = [(name, command.summary) for name, command in COMMANDS.items()]
        with formatter.section("Commands"):
            formatter.write_dl([*summaries, ("config", _CONFIG_SUMMARY)])


app = typer.Typer(
    cls=_LazyCommandGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # rendering help with rich would more than double its run time
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Run 'streampred COMMAND --help' for a command's options and examples.",
)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"streampred {VERSION}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Forecast who will interact next, and how much, from a stream of links (t, u, v)."""


def _insert_default_port(arguments: list[str]) -> list[str]:
    """Add the default port to a `--serve` without an address; typer has no optional values.

    >>> _insert_default_port(["run", "--serve", "links.csv"])
    ['run', '--serve=8642', 'links.csv']
    """
    return [
        f"--serve={DEFAULT_PORT}"
        if argument == "--serve" and not ADDRESS_PATTERN.fullmatch(next_argument)
        else argument
        for argument, next_argument in pairwise([*arguments, ""])
    ]


def _split_command(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Return the command's names and its arguments. Common options may precede either name.

    >>> _split_command(["--config", "a.toml", "predict", "links.csv"])
    (['predict'], ['--config', 'a.toml', 'links.csv'])
    >>> _split_command(["config", "--window", "1h"])
    (['config', 'run'], ['--window', '1h'])
    """
    common_flags = [option.flag for option in COMMON_OPTIONS.values()]
    names: list[str] = []
    index = 0
    remainder = list(arguments)
    while index < len(remainder) and names in ([], ["config"]):
        argument = remainder[index]
        if argument.partition("=")[0] in common_flags:
            index += 1 if "=" in argument else 2
        elif argument in COMMANDS or _is_command_name(argument, follows_config=bool(names)):
            names.append(remainder.pop(index))
        else:
            break
    return ["config", "run"] if names == ["config"] else names, remainder


def _is_command_name(argument: str, follows_config: bool) -> bool:
    """After `config` the name is optional, so the argument may instead be a source."""
    if follows_config:
        return argument.isalpha() and not os.path.exists(argument)
    return not argument.startswith("-")


def _find_flag_value(arguments: list[str], flag: str) -> str | None:
    values = [
        next_argument if argument == flag else argument.removeprefix(f"{flag}=")
        for argument, next_argument in pairwise([*arguments, ""])
        if argument.partition("=")[0] == flag
    ]
    return values[-1] if values else None


def _prepare_log(names: list[str], arguments: list[str]) -> None:
    """Set the log's format and secrets before parsing, so that usage errors follow them."""
    log_format = _find_flag_value(arguments, LOG_FORMAT_OPTION.flag)
    if log_format is None and (path := _find_flag_value(arguments, CONFIG_OPTION.flag)):
        log_format = find_log_format(path, names[-1] if names else "")
    stderr_log.is_json = log_format == "json"
    for argument in arguments:
        stderr_log.redactor.add_url(
            argument.partition("=")[2] if argument[:2] == "--" else argument
        )


def _report_usage_error(error: Any) -> None:
    if stderr_log.is_json:
        log.error("%s", error.format_message())
        return
    error.show(text := io.StringIO())
    stderr_log.write_message("error", text.getvalue().removesuffix("\n"), text_prefix="")


def run_cli(arguments: list[str]) -> int:
    """Run one command with its log on stderr, and return the exit status."""
    names, arguments = _split_command(_insert_default_port(arguments))
    with stderr_log.attach_handler():
        try:
            _prepare_log(names, arguments)
            return int(
                app([*names, *arguments], prog_name="streampred", standalone_mode=False) or 0
            )
        except SystemExit as request:
            return int(request.code or 0)
        except typer.TyperException as error:
            _report_usage_error(error)
            return error.exit_code
        except typer.Abort as error:  # typer raises it for an `EOFError`
            log.error("error: %r", error.__cause__)
        except InputError as error:
            log.error("error: %s", error)
            return 2
        except MemoryError:
            log.error("error: out of memory: try a shorter window or a lower --max-candidates")
        except OSError as error:
            is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            advice = "; free disk space and rerun the command: a --state directory has lost nothing"
            log.error("error: %s%s", error, advice if is_disk_full else "")
    return 1


def main() -> None:
    tune_process()
    set_command_name(" ".join(_split_command(sys.argv[1:])[0]))
    # Exit through an exception, so that an incomplete output file is removed.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    sys.unraisablehook = resend_lost_signal
    try:
        sys.exit(run_cli(sys.argv[1:]))
    except Exception:  # the interpreter's traceback would be neither redacted nor one JSON line
        stderr_log.write_message("critical", traceback.format_exc().rstrip(), text_prefix="")
        sys.exit(1)
