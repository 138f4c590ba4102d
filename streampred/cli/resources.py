"""The sinks, report file, progress bar and server that a command holds while it runs."""

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

lazy from rich.console import Console
lazy from rich.progress import Progress

from streampred.cli.command import Invocation
from streampred.config import OutputConfig
lazy from streampred.api.factory import (
    create_rejects_target,
    create_sink_target,
    list_inputs,
    open_bounded_input,
)
lazy from streampred.data import RejectedRecord
lazy from streampred.protocols import Sink
lazy from streampred.reports.document import ReportFile
lazy from streampred.runner.output_tables import tabulate_rejects
lazy from streampred.web.server_process import Server, ServerConfig
lazy from streampred_connectors.bounded_input import BoundedInput


def get_input_paths(invocation: Invocation) -> list[str]:
    """Return the paths that no output may overwrite."""
    return list_inputs(invocation.arguments, invocation.config)


def open_sink(invocation: Invocation, to: str) -> Sink:
    return create_sink_target(to, invocation.config, get_input_paths(invocation)).open_sink()


def create_report_file(invocation: Invocation) -> ReportFile | None:
    """Return the validated target of `--report`, so that a bad path fails before any work."""
    path = invocation.config.output.report
    return None if path is None else ReportFile(path, get_input_paths(invocation))


def create_server(output: OutputConfig) -> AbstractContextManager[Server | None]:
    if output.serve is None:
        return nullcontext()
    return Server(ServerConfig.from_address(output.serve, output.token))


@contextmanager
def open_progress_bar(description: str) -> Iterator[Callable[[float], None] | None]:
    """Yield a callback that draws the completed fraction, or None if stderr is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(description, total=1)
        yield lambda fraction: progress.update(task, completed=fraction)


@contextmanager
def open_rejects_writer(
    invocation: Invocation, to: str | None = None
) -> Iterator[Callable[[Sequence[RejectedRecord]], None] | None]:
    """Yield a callback that writes to `--rejects`, which must differ from `to`, or None."""
    target = create_rejects_target(invocation.config, get_input_paths(invocation), to)
    with target.open_sink() if target else nullcontext() as sink:
        yield (lambda records: sink.write_frame(tabulate_rejects(records))) if sink else None


@contextmanager
def open_input(
    invocation: Invocation, description: str, *, keyed: bool = False
) -> Iterator[tuple[BoundedInput, Callable[[float], None] | None]]:
    """Yield the command's files, with `--rejects`, and the callback of their progress bar."""
    files, _, config = invocation
    with (
        open_rejects_writer(invocation, config.output.to) as on_rejects,
        open_progress_bar(description) as on_progress,
    ):
        trace = open_bounded_input(
            files, config, keyed=keyed, on_progress=on_progress, on_rejects=on_rejects
        )
        yield trace, on_progress


def call_with_options[T](
    function: Callable[..., T],
    invocation: Invocation,
    accepted: Collection[str],
    description: str = "Reading",
    to: str | None = None,
    **overrides: Any,
) -> T:
    """Call `function` with the `accepted` options, `overrides`, a progress bar and `--rejects`."""
    keywords = {name: value for name, value in invocation.options.items() if name in accepted}
    with (
        open_rejects_writer(invocation, to) as on_rejects,
        open_progress_bar(description) as on_progress,
    ):
        return function(**keywords | overrides, on_progress=on_progress, on_rejects=on_rejects)
