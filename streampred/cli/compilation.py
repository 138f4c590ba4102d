"""The command that compiles every kernel ahead of its first use."""

from streampred.cli.command import Invocation
from streampred.errors import log
lazy from streampred.native import compile_all_kernels


def run_compile(_: Invocation) -> None:
    log.info("%d kernels are compiled and cached", compile_all_kernels())
