"""A seeded state machine that mixes incidents, backlogs, wrong clocks and crashes."""

from contextlib import suppress
from unittest import mock

import streampred
from incident_stream import HEARTBEAT_INTERVAL_S, HOUR_S, create_heartbeats, get_time_s
from streampred.processing import processor_cache
from streampred.protocols import Sink
from support.crash_machine import KEYS, SECOND_US, CrashMachine
from support.incidents import find_open_ids, read_alerts

WARM_UP_HOURS, _PEER_OFFSET = 73, 100


class InjectedCrashError(Exception):
    pass


class AlertMachine(CrashMachine):
    """Each event lasts some hours. Some seeds have wrong clocks, or evict each key at once."""

    tables = ("alerts", "forecasts", "rejects")

    def __init__(self, seed, path):
        super().__init__(seed, path)
        self.has_wrong_clocks, self.hour, self.links = seed % 5 == 0, 0, []
        self.eviction_timeout_s = 0 if seed % 4 == 1 else processor_cache.EVICTION_TIMEOUT_S
        self.written_rows, self.crashes_in_write = [], False
        self.source.batch_size = 500

    def run_events(self, event_count):
        events = [self._stop_host, self._burst_host, self._stop_feed, self._stall_writers]
        events += [self._stall_writers, *[self._jump_clocks] * self.has_wrong_clocks]
        with (
            mock.patch.object(Sink, "write_alerts", self._create_writer()),
            mock.patch.object(processor_cache, "EVICTION_TIMEOUT_S", self.eviction_timeout_s),
            self.stack,
        ):
            self._start_run()
            while self.hour < WARM_UP_HOURS:
                self._append_links(create_heartbeats(self.hour))
                self.hour += 1
            self._run_steps(20)
            for _ in range(event_count):
                self.random.choice(events)()
                self._send_hours(self.random.choice([1, 3]))
            self.crashes_in_write = False
            self._run_steps(10)
            self._drain_source()
        self._check_alerts()

    def _get_options(self):
        return {"window": "1h", "model": "ewma", "lateness": 60, "alert_rate": "100/d"}

    def _create_writer(self):
        def write_alerts(sink, frame):
            sink.write_frame(frame)
            self.written_rows += frame.select("id", "status").rows()
            if self.crashes_in_write:
                self.crashes_in_write = False
                raise InjectedCrashError

        return write_alerts

    def _run_steps(self, count):
        with suppress(InjectedCrashError):
            return super()._run_steps(count)
        return self._crash_and_resume()

    def _append_links(self, links, offset_s=0):
        for t, u, _ in links:
            host = int(u.removeprefix("host"))
            partition = host % len(self.source.logs)
            for code in range(len(KEYS) if self.is_keyed else 1):
                row = (t + offset_s) * SECOND_US, host, _PEER_OFFSET + host, code
                self.backlogs.get(partition, self.source.logs[partition]).append(row)
            self.links.append((t, host, _PEER_OFFSET + host))

    def _send_hours(self, hour_count, offset_s=0, **incident):
        """Deliver links at the pace of the wall clock, with crashes in between."""
        for _ in range(hour_count):
            links, start_s = create_heartbeats(self.hour, **incident), get_time_s(self.hour)
            for t in range(start_s, start_s + HOUR_S, HEARTBEAT_INTERVAL_S):
                due = [link for link in links if t <= link[0] < t + HEARTBEAT_INTERVAL_S]
                self._append_links(due, offset_s)
                self._run_steps(3)
                self.source.seconds += HEARTBEAT_INTERVAL_S - 10
                self._run_steps(4)
            self.hour += 1
            self.crashes_in_write = self.random.random() < 0.3
            if self.random.random() < 0.2:
                self._crash_and_resume()

    def _stop_host(self):
        self._send_hours(3, dead_hosts=[self.random.randrange(8)])

    def _burst_host(self):
        self._send_hours(1, burst_host=self.random.randrange(8))

    def _stop_feed(self):
        self._send_hours(3, dead_hosts=range(8))

    def _jump_clocks(self):
        self._send_hours(2, offset_s=self.random.choice([5 * HOUR_S, 365 * 24 * HOUR_S]))

    def _stall_writers(self):
        """Delay one partition or all. The backlog may have an incident of its own."""
        partitions = self.source.partitions
        stalled = partitions if self.is_keyed else self.random.choice([partitions, partitions[:1]])
        self.backlogs = {partition: [] for partition in stalled}
        self._send_hours(2)
        self.random.choice([self._burst_host, self._stop_host])()
        while self.backlogs:
            self._stall_or_release_writer()

    def _check_alerts(self):
        rows = read_alerts(self.path / "alerts.jsonl")
        published = {(row["id"], row["status"]) for row in rows}
        assert set(self.written_rows) == published, "a row that a reader saw was not written again"
        engine_type, later = streampred.KeyedEngine if self.is_keyed else streampred.Engine, []
        engine = engine_type.load(self.path / "state", on_alert=later.append)
        engine.finish()
        open_ids = find_open_ids([*rows, *later])
        streams = [engine[key] for key in engine.keys] if self.is_keyed else [engine]
        if not self.has_wrong_clocks:
            expected = []
            reference = engine_type(**self._get_options(), on_alert=expected.append)
            for key in KEYS if self.is_keyed else [None]:
                reference.update_many(*[key] * self.is_keyed, *zip(*self.links, strict=True))
            reference.finish()
            assert not any(stream.late_links for stream in streams)
            ids = {row["id"] for row in rows} | {alert.id for alert in later}
            assert {alert.id for alert in expected} <= ids, "an alert was lost"
            assert open_ids <= find_open_ids(expected), "an incident was never resolved"
        assert all(row["time"] < get_time_s(self.hour) for row in rows if row["id"] in open_ids)
