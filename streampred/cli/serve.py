"""The command that runs on the links that are posted to its server."""

import os
from contextlib import suppress

from streampred.cli.command import Invocation
from streampred.cli.display import create_forecast_printer
from streampred.cli.predictions import check_row_options
from streampred.config.serve_options import DEFAULT_ADDRESS
from streampred.errors import InputError, log
from streampred.runner.shutdown import Interrupted, ShutdownHandler
lazy from streampred.api.factory import create_http_source
lazy from streampred.api.run import run_stream
lazy from streampred.api.warm_up import warm_up_kernels
lazy from streampred.web.server_process import Server, ServerConfig


def run_service(invocation: Invocation) -> None:
    if os.name == "nt":  # where the server process cannot inherit a socket
        raise InputError("serve is not available on Windows")
    check_row_options(invocation)
    config = invocation.config
    server_config = ServerConfig.from_address(
        config.output.serve or DEFAULT_ADDRESS, config.output.token
    )
    server = Server(server_config._replace(accepts_links=True))
    with suppress(Interrupted), ShutdownHandler() as shutdown, server:
        source = create_http_source(server.link_channel, config)
        log.info("post links to %s/api/links", server.url)
        if config.runtime.state is None:
            log.warning("without --state, accepted links are lost when this process stops")
        warm_up_kernels(config)
        run_stream(
            [],
            config,
            source=source,
            show_forecast=create_forecast_printer(config.output),
            subscriber=server,
            shutdown=shutdown,
        )
