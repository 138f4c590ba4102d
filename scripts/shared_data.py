"""Paths of the public traces and the reference baseline, for scripts and real-data tests."""

import json
import os
import sys
from pathlib import Path

SHARED_DIRECTORY = Path(os.environ.get("STREAMPRED_SHARED", Path(__file__).parents[2] / "shared"))
MISSING_MESSAGE = f"no reference data in {SHARED_DIRECTORY}: set STREAMPRED_SHARED to its directory"


def is_available() -> bool:
    return (SHARED_DIRECTORY / "data" / "suite.json").exists()


def exit_if_missing() -> None:
    """Exit successfully, with a message, if the reference data is missing."""
    if not is_available():
        print(f"skipped: {MISSING_MESSAGE}", file=sys.stderr)
        sys.exit(0)


def get_stream_path(name: str) -> Path:
    return next((SHARED_DIRECTORY / "data").glob(f"[sp]*/{name}.*"))  # in streams or periodic


def read_suite() -> list[tuple[str, int, dict[str, float]]]:
    """Return each case's stream name, window in seconds, and reference F-scores."""
    cases = json.loads((SHARED_DIRECTORY / "data" / "suite.json").read_text())
    return [(case.split(":")[0], int(case.split(":")[1]), scores) for case, scores in cases.items()]
