"""The `compare` command."""

import sys
from functools import partial

from streampred.cli.command import Invocation
from streampred.cli.display import is_terminal, print_json, print_rows
from streampred.cli.resources import call_with_options, create_report_file
from streampred.config import COMPARE_OPTIONS
lazy from streampred.evaluation.comparison.compare import compare_models
lazy from streampred.evaluation.comparison.document import create_summary_rows


def run_comparison(invocation: Invocation) -> None:
    files, _, config = invocation
    report_file = create_report_file(invocation)
    comparison = call_with_options(
        partial(compare_models, files),
        invocation,
        COMPARE_OPTIONS,
        "Comparing",
        models=config.backtest.models,
        predictions=config.compare.predictions,
    )
    if report_file:
        report_file.write_document(comparison.to_document(), sys.argv[1:])
    if config.output.json:
        print_json(comparison.to_dicts())
        return
    first, percent = comparison[0], f"{comparison.confidence * 100:g}%"
    print_rows(
        create_summary_rows(comparison) if is_terminal() else comparison.to_dicts(),
        f"Comparison over {first.windows:,} windows of {config.stream.window}",
        f"In brackets: {percent} intervals. Differences are from {first.model}.",
    )
