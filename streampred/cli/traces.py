"""The commands that summarise a trace, write a table of it, or replay or simulate one."""

import json
import sys
from functools import partial

from msgspec.structs import asdict

from streampred.cli.command import Invocation
from streampred.cli.resources import call_with_options, open_input, open_rejects_writer, open_sink
from streampred.config import INSPECT_OPTIONS, MEASURE_OPTIONS
from streampred.errors import log
lazy from streampred import measure
lazy from streampred.api.anomalies import score_trace
lazy from streampred.api.feature_export import stream_feature_frames
lazy from streampred.api.replay import replay_trace, write_simulated_links
lazy from streampred.evaluation.inspection.summary import inspect
lazy from streampred_connectors.simulation.school import School


def run_inspect(invocation: Invocation) -> None:
    summary = call_with_options(partial(inspect, invocation.arguments), invocation, INSPECT_OPTIONS)
    text = json.dumps(summary.to_dict()) if invocation.config.output.json else repr(summary)
    print(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))


def write_metrics(invocation: Invocation) -> None:
    files, _, config = invocation
    with open_sink(invocation, to := config.output.to) as sink:
        sink.write_frame(
            call_with_options(partial(measure, files), invocation, MEASURE_OPTIONS, to=to)
        )


def run_anomalies(invocation: Invocation) -> None:
    with (
        open_sink(invocation, invocation.config.output.to) as sink,
        open_input(invocation, "Scoring", keyed=True) as (trace, on_progress),
    ):
        for frame in score_trace(trace, invocation.config, on_progress):
            sink.write_frame(frame)


def run_features(invocation: Invocation) -> None:
    with (
        open_sink(invocation, invocation.config.output.to) as sink,
        open_input(invocation, "Exporting", keyed=True) as (trace, _),
    ):
        for frame in stream_feature_frames(trace, invocation.config):
            sink.write_frame(frame)


def run_replay(invocation: Invocation) -> None:
    files, _, config = invocation
    with open_rejects_writer(invocation, config.output.to) as on_rejects:
        link_count = replay_trace(files, config, on_rejects)
    log.info("sent %s links", f"{link_count:,}")


def run_simulation(invocation: Invocation) -> None:
    config = invocation.config
    write_simulated_links(School(**asdict(config.simulate), seed=config.stream.seed), config)
