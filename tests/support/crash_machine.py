"""A seeded state machine that mixes skew, outages, backlogs, crashes and resumes.

Every link has its own microsecond, so the model's record and the rejects file identify each one.
"""

import json
import os
import random
from collections import Counter
from contextlib import ExitStack, closing, nullcontext
from itertools import islice

import numpy as np
import polars as pl

import streampred
from streampred.checkpoint.directory import CheckpointDirectory
from streampred.checkpoint.persistence import restore_processor
from streampred.cluster.coordinator import ShardCoordinator
from streampred.cluster.shard_client import WorkerPool
from streampred.data.links import Links
from streampred.data.source_batch import SourceBatch
from streampred.data.stream_keys import StreamKeys
from streampred.protocols.processor import OutputPosition
from streampred.protocols.source import Source, SourceStatus
from streampred.runner.output_tables import OutputFormatter
from streampred.runner.publisher import Publisher
from streampred.runner.runner import Runner
from streampred.times.zones import TimeStyle
from streampred_connectors.sink_registry import SinkTarget
from support.processors import create_factory

SECOND_US, NODE_COUNT, KEYS = 10**6, 10, ["east", "west"]
OFFSETS_S = [30, 3600, 6 * 86400, 365 * 86400, -120, -365 * 86400]


class RecordingModel(streampred.Model):
    """Stores the time of each link that it receives, and forecasts one pair in every window."""

    def __init__(self):
        self.times_us = []

    def observe(self, links):
        self.times_us += links.t_us.tolist()

    def predict(self, observation):
        pairs = observation.linked.pairs
        return streampred.Prediction(pairs, np.ones(pairs.size))


class LogSource(Source):
    """Partitioned logs that are read from offsets, as a topic is. Each poll takes 0.1 s."""

    name = source_id = "log"

    def __init__(self, partition_count, is_keyed):
        self.partitions, self._is_keyed = list(range(partition_count)), is_keyed
        self.logs = [[] for _ in self.partitions]
        self.seconds, self.is_reachable, self.batch_size = 0.0, True, 50
        self._offsets = []

    def get_time(self):
        return self.seconds

    def open_at(self, position, run_id):
        self._offsets = list(position["offsets"]) if position else [0] * len(self.logs)
        return nullcontext()

    def poll_batch(self, timeout_s, paused):
        self.seconds += timeout_s
        batch = SourceBatch()
        for partition, log in enumerate(self.logs if self.is_reachable else ()):
            start = self._offsets[partition]
            if rows := log[start : start + self.batch_size]:
                t_us, u, v, codes = np.array(rows).T.copy()
                keys = StreamKeys(codes, KEYS) if self._is_keyed else None
                positions = start + np.arange(len(rows))
                batch.links[partition] = Links(t_us, u, v, (), TimeStyle(), 0, positions, keys)
                self._offsets[partition] += len(rows)
                batch.position = {"offsets": list(self._offsets)}
        return batch

    def get_status(self):
        return SourceStatus(self.is_reachable)

    def find_drained_partitions(self):
        drained = [p for p in self.partitions if self._offsets[p] == len(self.logs[p])]
        return drained if self.is_reachable else None

    def find_read_time(self):
        return self.seconds if self.find_drained_partitions() == self.partitions else None


class CrashMachine:
    """`seed` determines the kind of stream and every event. Files go to the directory `path`."""

    tables = ("forecasts", "rejects")

    def __init__(self, seed, path):
        self.random, self.path, self.stack = random.Random(seed), path, ExitStack()
        self.is_keyed, self.horizon = bool(seed % 2), 30 if seed % 4 >= 2 else None
        self.source = LogSource(1 + seed % 3, self.is_keyed)
        self.offsets_s, self.backlogs, self.sent_us = [0] * NODE_COUNT, {}, []
        self.true_s, self.lateness, self.crash_count = 10**9, 2, 0

    def run_events(self, event_count):
        """Send links after each random event, and then check where every link went."""
        events = [self._set_clocks, self._stall_or_release_writer, self._change_broker]
        events += [self._pass_time, self._crash_and_resume, self._crash_and_resume]
        with self.stack:
            self._start_run()
            for _ in range(event_count):
                self._send_links()
                self.random.choice(events)()
            self._drain_source()
        self._check_links()

    def _send_links(self):
        choose = self.random.choice
        interval_s, is_real_time = choose([0, 1, 1, 7]), choose([False, False, True])
        for _ in range(choose([1, 5, 20, 60] if is_real_time else [1, 20, 60, 150])):
            self.true_s += interval_s
            u, v = self.random.sample(range(NODE_COUNT), 2)
            self.sent_us.append((self.true_s + self.offsets_s[u]) * SECOND_US + len(self.sent_us))
            partition = choose(self.source.partitions)
            log = self.backlogs.get(partition, self.source.logs[partition])
            log.append((self.sent_us[-1], u, v, self.random.randrange(len(KEYS))))
            if is_real_time:
                self.source.seconds += interval_s
                self._run_steps(1)
        self._run_steps(choose([0, 2, 8]))

    def _set_clocks(self):
        """Shift one node, a fifth or all of them, or correct the clocks that are wrong."""
        offset_s = 0 if any(self.offsets_s) else self.random.choice(OFFSETS_S)
        node_count = self.random.choice([1, 2, NODE_COUNT])
        self.offsets_s = [offset_s * (node < node_count) for node in range(NODE_COUNT)]

    def _stall_or_release_writer(self):
        partition = self.random.choice([*self.backlogs] or self.source.partitions)
        if partition in self.backlogs:
            self.source.logs[partition] += self.backlogs.pop(partition)
        else:
            self.backlogs[partition] = []

    def _change_broker(self):
        self.source.is_reachable = not self.source.is_reachable or self.random.random() < 0.5
        self.source.batch_size = self.random.choice([7, 30, 500])

    def _pass_time(self):
        seconds = self.random.choice([1, 6, 25])
        for _ in range(3):
            self.true_s, self.source.seconds = self.true_s + seconds, self.source.seconds + seconds
            self._run_steps(3)

    def _crash_and_resume(self):
        """Stop between any two outputs. A power failure also loses the unsynced journal."""
        self.stack.close()
        journal_path = max(self.path.glob("state/journal-*"))
        if self.random.random() < 0.5 and journal_path.name in self.synced_sizes:
            os.truncate(journal_path, self.synced_sizes[journal_path.name])
        self.crash_count, self.lateness = self.crash_count + 1, self.random.choice([0, 2, 2])
        self._start_run()

    def _get_options(self):
        options = {"window": 10, "lateness": self.lateness, "idle": 5, "model": RecordingModel()}
        return options | {"horizon": self.horizon}

    def _start_run(self):
        factory, formatter = create_factory(**self._get_options()), OutputFormatter()
        directory = self.stack.enter_context(CheckpointDirectory(self.path / "state"))
        self.directory = directory
        self._track_syncs(directory)
        processor = factory.template
        if self.is_keyed:
            processor = ShardCoordinator(
                factory, WorkerPool(), directory.key_store, formatter, False
            )
            self.stack.enter_context(closing(processor))
        if state := directory.read_checkpoint():
            position = restore_processor(processor, directory, state)
        else:
            processor.resume_output(position := OutputPosition())
        targets = {table: SinkTarget(str(self.path / f"{table}.jsonl")) for table in self.tables}
        runner = Runner(
            self.source,
            processor,
            factory.config.runtime,
            publisher=Publisher(targets, formatter, position, directory, append=True),
            is_resumed=bool(state),
            clock=self.source.get_time,
        )
        self.steps = self.stack.enter_context(closing(runner.stream_outputs()))
        self._run_steps(1)

    def _track_syncs(self, directory):
        sync_journal, self.synced_sizes = directory.sync_journal, {}

        def record_size():
            sync_journal()
            path = max(directory.path.glob("journal-*"))
            self.synced_sizes[path.name] = path.stat().st_size

        directory.sync_journal = record_size

    def _run_steps(self, count):
        for _ in islice(self.steps, count):
            self.directory.wait_for_writer()  # so that a seed always gives the same checkpoints

    def _drain_source(self):
        for partition, backlog in self.backlogs.items():
            self.source.logs[partition] += backlog
        self.source.is_reachable, self.source.batch_size = True, 500
        self.source.poll_batch = self._poll_until_drained
        list(self.steps)

    def _poll_until_drained(self, *arguments):
        batch = LogSource.poll_batch(self.source, *arguments)
        return batch if batch.links else None

    def _check_links(self):
        """Finish the saved state, and account for each link in it or among the rejected ones."""
        engine_type = streampred.KeyedEngine if self.is_keyed else streampred.Engine
        engine = engine_type.load(self.path / "state", model=RecordingModel())
        outputs = list(engine._processor.finish_stream())
        engines = [engine[key] for key in engine.keys] if self.is_keyed else [engine]
        records = [
            *(reject.record for reject in getattr(output, "records", ())) for output in outputs
        ]
        if (self.path / "rejects.jsonl").stat().st_size:
            records += pl.read_ndjson(self.path / "rejects.jsonl")["record"].to_list()
        rejected_us = [round(json.loads(record)["t"] * SECOND_US) for record in records]
        seen_us = Counter([*rejected_us, *[*engine.model.times_us for engine in engines]])
        assert not seen_us - Counter(self.sent_us), "a link was counted or reported twice"
        assert sum(engine.links for engine in engines) + len(records) == len(self.sent_us)
        timelines = [engine._processor.timeline for engine in engines]
        if not any(timeline.rollback_count for timeline in timelines):
            assert seen_us == Counter(self.sent_us)
        if not any(timeline.sequence_offset_us for timeline in timelines):
            rows = (self.path / "forecasts.jsonl").read_text().splitlines()
            names = "key", "issued_at", "u", "v", "start"
            identities = [(*map(json.loads(row).get, names),) for row in rows]
            assert len(identities) == len(set(identities)), "a window was published twice"
            if self.horizon:
                lead_counts = Counter(identity[:-1] for identity in identities)
                assert set(lead_counts.values()) <= {3}, "a horizon was published in part"
