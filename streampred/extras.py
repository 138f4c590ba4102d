"""Checks for optional dependencies, which are installed through package extras."""

import importlib.util

from streampred.errors import InputError


def create_missing_error(extra: str, feature: str) -> InputError:
    return InputError(f'{feature} needs an extra: run pip install ".[{extra}]" in the repository')


def require_library(library: str, extra: str, feature: str) -> None:
    """Raise `InputError` if `library` is not installed, without the cost of importing it."""
    if importlib.util.find_spec(library) is None:
        raise create_missing_error(extra, feature)
