"""The durable queue of alerts that a webhook's receiver has not accepted yet."""

import errno
import hashlib
import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from streampred.data import format_id, normalize_address
from streampred.filesystem import sync_directory

OUTBOX_FILE_NAME = "outbox.sqlite"

_MAX_RECENT_COUNT = 100_000  # far more than the alerts that a resumed run writes again
# `recent` outlives delivery, so it holds only digests.
_SCHEMA = """
    pragma secure_delete = on; pragma locking_mode = exclusive; pragma journal_mode = wal;
    begin;
    create table if not exists recent (sequence integer primary key, digest blob unique);
    create table if not exists pending (sequence integer primary key, incident blob, body blob);
    create index if not exists pending_by_incident on pending (incident);
    commit;
"""
_NEXT_ALERT_QUERY = """
    select sequence, body, exists (
        select 1 from pending where incident = alert.incident and sequence < alert.sequence
    ) from pending as alert where sequence > ? order by sequence limit 1
"""


class PendingAlert(NamedTuple):
    sequence: int  # increases in the order of writing
    body: bytes
    has_predecessor: bool  # an earlier alert of its incident is pending too


class Outbox:
    """A thread-safe queue in `state_directory` or, without one, in a file that has no name."""

    def __init__(self, state_directory: Path | None) -> None:
        self.path = state_directory and state_directory / OUTBOX_FILE_NAME
        self._lock = threading.Lock()
        if self.path:
            self.path.touch(0o600)
            sync_directory(self.path.parent)
        with self._translate_errors():
            self._database = sqlite3.connect(self.path or "", check_same_thread=False)
        try:
            with self._open_transaction() as database:
                database.executescript(_SCHEMA)
                [(self.pending_count,)] = database.execute("select count(*) from pending")
        except OSError:
            self.close()
            raise

    def add_alerts(self, bodies: Iterable[bytes]) -> None:
        """Durably append the JSON objects `bodies`, except those that were added before.

        A resumed run writes its last alerts again, and a keyed one does so in another order.
        """
        with self._open_transaction() as database:
            database.execute("pragma synchronous = full")
            for body in bodies:
                alert = json.loads(body)
                incident = _compute_digest(alert.get("key"), alert["id"])
                digest = _compute_digest(incident.hex(), alert["status"])
                cursor = database.execute("insert or ignore into recent values (null, ?)", [digest])
                if cursor.rowcount:
                    row = cursor.lastrowid, incident, body
                    database.execute("insert into pending values (?, ?, ?)", row)
                    self.pending_count += 1
            database.execute(
                "delete from recent where sequence <= (select max(sequence) from recent) - ?",
                [_MAX_RECENT_COUNT],
            )

    def find_next_alert(self, after_sequence: int) -> PendingAlert | None:
        with self._open_transaction() as database:
            row = database.execute(_NEXT_ALERT_QUERY, [after_sequence]).fetchone()
        return PendingAlert(*row) if row else None

    def read_alerts(self) -> Iterator[PendingAlert]:
        sequence = 0
        while alert := self.find_next_alert(sequence):
            yield alert
            sequence = alert.sequence

    def remove_alert(self, sequence: int) -> None:
        """This survives SIGKILL without a sync. A power failure may repeat the alert."""
        with self._open_transaction() as database:
            database.execute("pragma synchronous = normal")
            database.execute("delete from pending where sequence = ?", [sequence])
            database.commit()
            self.pending_count -= 1
            if not self.pending_count:  # the write-ahead log still holds the delivered names
                database.execute("pragma wal_checkpoint(truncate)")

    def replace_bodies(self, bodies_by_sequence: dict[int, bytes]) -> None:
        """Also rebuild the file, so that no page keeps a copy of a row that SQLite has moved."""
        with self._open_transaction() as database:
            rows = ((body, sequence) for sequence, body in bodies_by_sequence.items())
            database.executemany("update pending set body = ? where sequence = ?", rows)
            database.commit()
            database.execute("vacuum")

    def close(self) -> None:
        with self._lock:
            self._database.close()

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._translate_errors(), self._database:
            yield self._database

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            is_full = getattr(error, "sqlite_errorname", None) == "SQLITE_FULL"
            code = errno.ENOSPC if is_full else errno.EIO
            raise OSError(code, f"cannot use {self.path or 'the outbox'}: {error}") from None


def erase_undelivered_alerts(
    state_directory: Path, nodes: Iterable[Any], stream_key: str | None = None
) -> set[Any]:
    """Clear `u` and `v` in the alerts about `nodes`, and return the nodes that had any.

    The alerts are kept, so that the receiver gets both rows of each incident. A `stream_key` of
    None selects all keys. The caller must hold the lock of `state_directory`.
    """
    if not (state_directory / OUTBOX_FILE_NAME).exists():
        return set()
    nodes_by_id = {
        spelling: node
        for node in nodes
        for spelling in (format_id(node), normalize_address(format_id(node)))
    }
    erased_nodes: set[Any] = set()
    bodies = {}
    with closing(Outbox(state_directory)) as outbox:
        for sequence, body, _ in outbox.read_alerts():
            alert = json.loads(body)
            node_ids = nodes_by_id.keys() & {alert["u"], alert["v"]}
            if node_ids and stream_key in (None, alert.get("key")):
                erased_nodes.update(nodes_by_id[node_id] for node_id in node_ids)
                bodies[sequence] = msgspec.json.encode(alert | {"u": None, "v": None})
        outbox.replace_bodies(bodies)
    return erased_nodes


def _compute_digest(*values: object) -> bytes:
    return hashlib.blake2b(json.dumps(values).encode(), digest_size=16).digest()
