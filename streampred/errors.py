"""How problems are reported: the error for invalid input, and the logger."""

import logging

log = logging.getLogger("streampred")


class InputError(ValueError):
    """Invalid input data or an invalid option. Commands print the message and exit with 2."""


def create_no_links_error(name: str, filtered_count: int, rejected_count: int) -> InputError:
    """Return the error for the input `name`, with the reasons why its rows gave no link."""
    causes = []
    if filtered_count:
        causes.append(f"--where excluded {filtered_count:,} row(s)")
    if rejected_count:
        causes.append(
            f"{rejected_count:,} row(s) had a missing node or time (see --missing) or were invalid"
        )
    return InputError(f"{name} holds no links{': ' if causes else ''}{', and '.join(causes)}")
