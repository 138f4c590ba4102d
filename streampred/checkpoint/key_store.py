"""The key state store in SQLite."""

import errno
import os
import sqlite3
import weakref
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from streampred.checkpoint.codec import decode_frame, encode_frame

_SETUP = """
    pragma page_size = 16384; pragma secure_delete = on;
    create table if not exists frames (id integer primary key autoincrement, data)
"""


class SqliteKeyStateStore:
    """A `KeyStateStore`, which creates its file on first use.

    Without a `path` it uses a temporary file that has no name, and so cannot outlive the process.
    """

    encode_state, decode_state = staticmethod(encode_frame), staticmethod(decode_frame)

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None

    def __getstate__(self) -> list[Any]:
        with self._connect_database() as database:
            return database.execute("select id, data from frames").fetchall()

    def __setstate__(self, rows: list[Any]) -> None:
        self._path = self._connection = None
        with self._connect_database() as database:
            database.executemany("insert into frames values (?, ?)", rows)

    def write_frame(self, frame: bytes) -> int:
        with self._connect_database() as database:
            return database.execute("insert into frames (data) values (?)", [frame]).lastrowid or 0

    def read_frame(self, frame_id: int) -> bytes:
        with self._connect_database() as database:
            row = database.execute("select data from frames where id = ?", [frame_id]).fetchone()
        return row[0] if row else b"missing"

    def delete_frames(self, frame_ids: Collection[int]) -> None:
        with self._connect_database() as database:
            database.executemany("delete from frames where id = ?", zip(frame_ids))

    def retain_frames(self, frame_ids: Collection[int]) -> None:
        with self._connect_database() as database:
            stored_ids = {frame_id for (frame_id,) in database.execute("select id from frames")}
        self.delete_frames(stored_ids.difference(frame_ids))
        self.commit_changes()

    def commit_changes(self) -> None:
        with self._connect_database() as database:
            database.commit()

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    @contextmanager
    def _connect_database(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection, and convert SQLite's errors to `OSError`."""
        try:
            if self._connection is None:
                if self._path:
                    os.close(os.open(self._path, os.O_CREAT | os.O_RDONLY, 0o600))
                self._connection = sqlite3.connect(self._path or "", check_same_thread=False)
                weakref.finalize(self, self._connection.close)
                self._connection.executescript(_SETUP)
            yield self._connection
        except sqlite3.Error as error:
            is_full = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL
            location = str(self._path or "the temporary directory")
            raise OSError(errno.ENOSPC if is_full else errno.EIO, str(error), location) from None
