"""Markdown tables, and the targets that determine a script's exit status."""

import argparse
import sys
from collections.abc import Collection, Iterable


def print_heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(columns)
    print("|---" + "|--:" * (len(columns) - 1) + "|")


def print_row(cells: Iterable[object]) -> None:
    texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


class Targets:
    """Collects measured values and the bounds that they must satisfy."""

    def __init__(self) -> None:
        self._rows: list[tuple[str, float, str, bool]] = []

    def add_lower_bound(self, label: str, value: float, target: float) -> None:
        self._rows.append((label, value, f"at least {target:g}", value >= target))

    def add_upper_bound(self, label: str, value: float, target: float) -> None:
        self._rows.append((label, value, f"at most {target:g}", value <= target))

    def print_and_exit(self) -> None:
        """Print the table of targets, and exit with status 1 if any was missed."""
        print_heading("Targets", "Figure", "Measured", "Target", "Met")
        for label, value, target, is_met in self._rows:
            print_row([label, f"{value:.4g}", target, "yes" if is_met else "NO"])
        sys.exit(0 if all(is_met for *_, is_met in self._rows) else 1)


def parse_arguments(parser: argparse.ArgumentParser, parts: Collection[str]) -> argparse.Namespace:
    """Parse the command line, with an added positional `parts` that defaults to all `parts`."""
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    arguments = parser.parse_args()
    if unknown_parts := set(arguments.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(unknown_parts)}")
    arguments.parts = arguments.parts or list(parts)
    return arguments
