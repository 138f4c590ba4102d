"""The command that forecasts continuously, and the one that erases nodes from its state."""

from contextlib import ExitStack, suppress
from functools import partial

from streampred.cli.command import Invocation
from streampred.cli.display import create_forecast_printer
from streampred.cli.predictions import check_row_options
from streampred.cli.resources import (
    create_server,
    open_progress_bar,
)
from streampred.errors import InputError, log
from streampred.runner.shutdown import Interrupted, ShutdownHandler
lazy from streampred.api.erasure import erase_nodes
lazy from streampred.api.factory import is_continuous
lazy from streampred.api.run import check_run, run_stream
lazy from streampred.protocols import Processor


def run_forecasts(invocation: Invocation) -> None:
    check_row_options(invocation)
    sources, options, config = invocation
    if options.get("to") == config.output.alerts == "-":
        raise InputError(
            "--to and --alerts cannot both be -: without --to, only alerts are written"
        )
    shutdown = ShutdownHandler()
    with suppress(Interrupted), ExitStack() as stack:
        # A signal is the normal end of a continuous run, but it aborts any other run.
        if continuous := is_continuous(sources, config):
            stack.enter_context(shutdown)
        server = stack.enter_context(create_server(config.output))

        def enter_shutdown_handler() -> None:
            """The output is complete, and a signal is the normal end of the server."""
            if server and not continuous:
                stack.enter_context(shutdown)

        def serve_results(processor: Processor | None = None) -> None:
            if server and not shutdown.is_requested:
                server.serve_until_interrupted(processor.recommend if processor else None)

        run_stream(
            sources,
            config,
            show_forecast=create_forecast_printer(config.output),
            open_progress=partial(open_progress_bar, "Forecasting"),
            subscriber=server,
            shutdown=shutdown,
            before_end=enter_shutdown_handler,
            on_end=serve_results if config.stream.rank else None,  # it needs the workers and state
        )
        serve_results()


def check_run_options(invocation: Invocation) -> None:
    check_row_options(invocation)
    check_run(invocation.arguments, invocation.config)


def run_forget(invocation: Invocation) -> None:
    nodes, options, _ = invocation
    erased_count = erase_nodes(options["state"], nodes, options.get("key"), options.get("model"))
    log.info(
        "erased %d node(s), and %d were not in the state; output already written is unchanged",
        erased_count,
        len(nodes) - erased_count,
    )
