"""Commits a run's offsets to a consumer group, for lag monitoring. No run resumes from them."""

import time
from contextlib import closing
from threading import Event, Thread
from typing import Any

from kafka import KafkaAdminClient, OffsetAndMetadata, errors

from streampred.data import State
from streampred.errors import log
from streampred_connectors.kafka.client import TopicClient

_COMMIT_INTERVAL_S, _RETRY_INTERVAL_S, _REFUSED_INTERVAL_S = 2, 0.25, 60
_CLOSE_TIMEOUT_S, _WARNING_DELAY_S = 3, 10
_METADATA = "streampred"  # distinguishes these offsets from those of other applications


class _ForeignGroupError(Exception):
    """The consumer group belongs to another application."""


class GroupCommitter:
    """Commits on a thread and a connection of its own, so that no failure delays the run."""

    def __init__(self, client: TopicClient, group_id: str | None) -> None:
        self._client, self._default_group_id = client, f"streampred-{client.topic}"
        self._group_id = group_id or self._default_group_id
        self._offsets: dict[int, int] = {}
        self._is_closed, self._close_deadline = Event(), float("inf")
        self._committed_at, self._is_failing = time.monotonic(), False
        self._thread = Thread(target=self._run_commits, name="streampred-commit", daemon=True)

    def report_position(self, position: State) -> None:
        self._offsets = position["offsets"]
        if self._offsets and self._thread.ident is None:
            self._thread.start()

    def close(self) -> None:
        """Commit the last position, unless commits are failing or that takes too long."""
        self._close_deadline = time.monotonic() + (0 if self._is_failing else _CLOSE_TIMEOUT_S)
        self._is_closed.set()
        if self._thread.is_alive() and not self._is_failing:
            self._thread.join(_CLOSE_TIMEOUT_S)

    def _run_commits(self) -> None:
        while time.monotonic() < self._close_deadline:
            try:
                # A new client after each failure also finds the group's coordinator again.
                with closing(self._client.create_client(KafkaAdminClient)) as admin:
                    while not self._is_closed.is_set():
                        self._commit_offsets(admin)
                        self._is_closed.wait(_COMMIT_INTERVAL_S)
                    if time.monotonic() < self._close_deadline:
                        self._commit_offsets(admin)
                return
            except errors.RetriableError as error:
                if time.monotonic() > self._committed_at + _WARNING_DELAY_S:
                    self._record_failure(error)
                time.sleep(_COMMIT_INTERVAL_S if self._is_failing else _RETRY_INTERVAL_S)
            except (errors.KafkaError, _ForeignGroupError, OSError) as error:
                self._record_failure(error)
                if self._is_closed.wait(_REFUSED_INTERVAL_S):
                    return

    def _commit_offsets(self, admin: Any) -> None:
        self._check_owner(admin)
        offsets = {
            self._client.get_partition(partition): OffsetAndMetadata(offset, _METADATA, -1)
            for partition, offset in self._offsets.items()
        }
        for error_type in admin.alter_group_offsets(self._group_id, offsets).values():
            if error_type is not errors.NoError:
                raise error_type()
        self._committed_at, self._is_failing = time.monotonic(), False

    def _check_owner(self, admin: Any) -> None:
        """The broker protects only a group with members, not that of a stopped application."""
        group_id = self._group_id
        offsets = admin.list_group_offsets(group_id)[group_id].values()
        has_foreign_offsets = any(offset.metadata != _METADATA for offset in offsets)
        # A group has a protocol once a consumer has joined it, which a run never does.
        has_had_members = admin.describe_groups([group_id])[group_id]["protocol_type"]
        if has_had_members or (has_foreign_offsets and group_id != self._default_group_id):
            raise _ForeignGroupError("another application uses it: set a different group.id")

    def _record_failure(self, error: Exception) -> None:
        if not self._is_failing:
            log.warning(
                "cannot commit offsets to the consumer group %s (%s). This affects only lag"
                " monitoring",
                self._group_id,
                error,
            )
        self._is_failing = True
