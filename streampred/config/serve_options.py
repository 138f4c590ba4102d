"""The options of `serve`, which are derived from those of `run`."""

from copy import replace

from streampred.config.io_options import DEFAULT_PORT
from streampred.config.option import OptionSet

DEFAULT_ADDRESS = f"127.0.0.1:{DEFAULT_PORT}"

_OTHER_SOURCE_OPTIONS = (
    *("follow", "speed", "every", "encoding", "sheet", "keep_outliers"),  # of files
    *("start", "until_end", "accept_gap"),  # of Kafka
)


def derive_serve_options(run_options: OptionSet) -> OptionSet:
    """Return `run_options` without those of other sources, and with the defaults of a service."""
    to, serve = run_options["to"], run_options["serve"]
    options = run_options | {
        # Standard output would put node ids in a service's log, or block when nothing reads it.
        "to": replace(to, default=None, help=f"{to.help} Without it, forecasts are only served."),
        "serve": replace(
            serve, default=DEFAULT_ADDRESS, help="The address of the HTTP API and the dashboard."
        ),
    }
    return frozendict(item for item in options.items() if item[0] not in _OTHER_SOURCE_OPTIONS)
