"""The commands that recommend nodes and rank pairs."""

from streampred.cli.command import Invocation
from streampred.cli.display import is_terminal, print_json, print_rows
from streampred.cli.resources import get_input_paths, open_input, open_sink
from streampred.errors import InputError
lazy from streampred.api.factory import create_sink_target
lazy from streampred.api.ranking import recommend_nodes, score_queries
lazy from streampred.evaluation.ranking.protocol import evaluate_protocol


def run_recommend(invocation: Invocation) -> None:
    config, output = invocation.config, invocation.config.output
    with open_sink(invocation, output.to) as sink:
        with open_input(invocation, "Training") as (source, _):
            frames = recommend_nodes(source, config)
        for frame in frames:
            if output.to == "-" and config.ranking.node and not output.json and is_terminal():
                print_rows(frame.to_dicts(), "Recommendations")
            else:
                sink.write_frame(frame)


def run_rank(invocation: Invocation) -> None:
    _, options, config = invocation
    output, queries = config.output, config.ranking.queries
    if (queries is None) == (config.ranking.protocol is None):
        raise InputError("give either --queries PATH or --protocol dyglib|tgb")
    if queries is None and "freeze_at" in options:
        raise InputError("--freeze-at is for --queries: a protocol has its own training period")
    inputs = [*get_input_paths(invocation), *([queries] if queries else [])]
    with create_sink_target(output.to, config, inputs).open_sink() as sink:
        with open_input(invocation, "Ranking") as (source, _):
            if queries:
                sink.write_frame(score_queries(source, queries, config))
                return
            result = evaluate_protocol(source, config)
        if output.to != "-":
            sink.write_frame(result.to_frame())
        elif output.json:
            print_json([result.to_dict()])
        else:
            print_rows(result.to_frame().to_dicts(), result.title)
