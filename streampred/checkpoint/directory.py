"""The state directory. `checkpoint-N` holds a complete state, and `journal-N` the entries after it.

The last two checkpoints are kept with their journals, so if the newer one is damaged, the older one
and both journals lead to the same state. So do they while the newer one is still being written.
"""

import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, Self

from filelock import FileLock, Timeout

from streampred.checkpoint.codec import (
    append_checksum,
    encode_frame,
    read_frames,
    read_intact_frames,
    take_snapshot,
)
from streampred.checkpoint.key_store import SqliteKeyStateStore
from streampred.data import State
from streampred.errors import InputError, log
from streampred.filesystem import sync_directory, write_all

_FILE_NAME = re.compile(r"(?P<kind>checkpoint|journal)-(?P<number>\d+)(?P<partial>\.part)?")
_CONTINUED = "continued"  # the last entry of a journal that the next journal continues
_SYNC_BYTES = 8 << 20  # the most unsynced checkpoint data that a sync of the journal can wait for


class CheckpointDirectory:
    """Writing requires the lock, which is held while it is used as a context manager."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not os.fspath(path):
            raise InputError("the name of the state directory is empty")
        self.path = Path(path)
        self.key_store_path = self.path / "keys.sqlite"
        self.key_store = SqliteKeyStateStore(self.key_store_path)
        self._checkpoint_number = 0  # of the latest checkpoint that is known to be intact
        self._journal: IO[bytes] | None = None
        self._journal_end = (0, 0)  # the number of the last journal read, and its intact length
        self._needs_sync = False
        self._writer = ThreadPoolExecutor(1, "streampred-checkpoint")  # which starts on first use
        self._pending_write: Future[None] | None = None
        self._lock = FileLock(self.path / "lock", timeout=0, mode=0o600, thread_local=False)

    def __enter__(self) -> Self:
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"another process is using {self.path}: stop it first, or choose another directory"
            ) from None
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            cause = str(error.strerror).lower()
            raise InputError(f"cannot keep the state in {self.path}: {cause}") from None
        return self

    def __exit__(self, *_: object) -> None:
        self.wait_for_writer()
        self._switch_journal(None)
        self.key_store.close()
        self._lock.release()

    def read_checkpoint(self) -> State | None:
        """Return the latest intact checkpoint, or None if there is no checkpoint file."""
        damaged_paths: list[Path] = []
        for number in sorted(self._list_numbers("checkpoint"), reverse=True):
            path = self._get_path("checkpoint", number)
            with suppress(FileNotFoundError), path.open("rb") as file:
                state: State | None = next(read_frames(file), None)
                if state is not None:
                    if damaged_paths:
                        log.warning("%s is damaged: using %s", damaged_paths[0], path.name)
                    self._checkpoint_number = number
                    return state
                damaged_paths.append(path)
        if damaged_paths:
            raise InputError(
                f"every checkpoint in {self.path} is damaged: restore the directory from a backup,"
                " or use a new one"
            )
        return None

    def read_journal(self) -> Iterator[Any]:
        """Yield the entries after the checkpoint that was read, up to the first damaged one."""
        number, entry = self._checkpoint_number - 1, _CONTINUED
        while entry == _CONTINUED:
            number, entry = number + 1, ""
            self._journal_end = number, 0
            with suppress(FileNotFoundError), self._get_path("journal", number).open("rb") as file:
                for entry in read_frames(file):
                    if entry != _CONTINUED:
                        self._journal_end = number, file.tell()
                        yield entry

    def read_past_damage(self) -> Iterator[Any]:
        """After `read_journal`, yield any intact entries that follow. A crash leaves none."""
        last, offset = self._journal_end
        for number in sorted(number for number in self._list_numbers("journal") if number >= last):
            with suppress(FileNotFoundError), self._get_path("journal", number).open("rb") as file:
                yield from read_intact_frames(file, offset if number == last else 0)

    def resume_journal(self) -> None:
        """After `read_journal`, open the journal for appending after its last intact entry."""
        last, length = self._journal_end
        self._delete_files(
            lambda kind, number: number > (last if kind == "journal" else self._checkpoint_number)
        )
        self._switch_journal(_open_private(self._get_path("journal", last), "ab"))
        os.truncate(self._get_path("journal", last), length)
        sync_directory(self.path)

    def append_entry(self, entry: Any) -> None:
        assert self._journal is not None
        write_all(self._journal, encode_frame(entry))
        self._needs_sync = True

    def sync_journal(self) -> None:
        if self._needs_sync and self._journal:
            os.fsync(self._journal.fileno())
            self._needs_sync = False

    def add_checkpoint(
        self, state: State, on_written: Callable[[], None] = lambda: None
    ) -> Future[None]:
        """Take a snapshot of `state` and start its journal. A thread then writes the checkpoint.

        When the returned future succeeds, it is durable and those before the previous one are gone.
        """
        self.wait_for_writer()
        number, previous = self._journal_end[0] + 1, self._checkpoint_number
        snapshot = take_snapshot(state)
        self._continue_journal(number)

        def write_checkpoint() -> None:
            self._write_checkpoint(number, snapshot)
            self._delete_files(lambda _, file_number: file_number < previous)
            on_written()

        self._pending_write = self._writer.submit(write_checkpoint)
        return self._pending_write

    def replace_checkpoints(self, state: State) -> None:
        """Replace all checkpoints and journals with two copies of `state`."""
        self.wait_for_writer()
        first = max([*self._list_numbers("checkpoint"), *self._list_numbers("journal"), 0]) + 1
        snapshot = take_snapshot(state)
        self._start_journal(first)
        self._continue_journal(first + 1)
        self._write_checkpoint(first, snapshot)
        # Deleting before the second copy needs no more disk space than `add_checkpoint` does.
        self._delete_files(lambda _, number: number < first)
        self._write_checkpoint(first + 1, snapshot)

    def wait_for_writer(self) -> None:
        """An error is left in the future that `add_checkpoint` returned."""
        if self._pending_write:
            self._pending_write.exception()

    def _write_checkpoint(self, number: int, snapshot: memoryview) -> None:
        path = self._get_path("checkpoint", number)
        partial_path = path.with_suffix(".part")
        with ExitStack() as cleanup:
            cleanup.callback(partial_path.unlink, missing_ok=True)
            with _open_private(partial_path, "wb") as file:
                starts = range(0, len(snapshot), _SYNC_BYTES)
                for part in append_checksum(snapshot[start:][:_SYNC_BYTES] for start in starts):
                    write_all(file, part)
                    if len(part) == _SYNC_BYTES:
                        os.fsync(file.fileno())
                os.fsync(file.fileno())
            partial_path.replace(path)
        sync_directory(self.path)
        self._checkpoint_number = number

    def _continue_journal(self, number: int) -> None:
        """Until checkpoint `number` exists, its journal is found only through the current one."""
        self.append_entry(_CONTINUED)
        self.sync_journal()
        self._start_journal(number)

    def _start_journal(self, number: int) -> None:
        self._switch_journal(_open_private(self._get_path("journal", number), "wb"))
        self._journal_end = number, 0
        sync_directory(self.path)

    def _switch_journal(self, journal: IO[bytes] | None) -> None:
        if self._journal:
            self._journal.close()
        self._journal, self._needs_sync = journal, False

    def _get_path(self, kind: str, number: int) -> Path:
        return self.path / f"{kind}-{number:010d}"

    def _match_files(self) -> Iterator[re.Match[str]]:
        names = os.listdir(self.path) if self.path.is_dir() else []
        return filter(None, map(_FILE_NAME.fullmatch, names))

    def _list_numbers(self, kind: str) -> list[int]:
        complete = (match for match in self._match_files() if not match["partial"])
        return [int(match["number"]) for match in complete if match["kind"] == kind]

    def _delete_files(self, predicate: Callable[[str, int], bool]) -> None:
        """Delete partial files, and those for whose kind and number `predicate` is true."""
        for match in self._match_files():
            if match["partial"] or predicate(match["kind"], int(match["number"])):
                (self.path / match[0]).unlink()


def _open_private(path: Path, mode: str) -> IO[bytes]:
    return open(path, mode, buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))
