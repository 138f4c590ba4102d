"""What `Engine` and `KeyedEngine` share: locking, running a source, saving and pickling."""

import copy
import inspect
import os
import threading
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any, Self, cast

from streampred.api.dispatcher import Callbacks, Dispatcher
from streampred.api.engine_runner import EngineRunner
from streampred.api.factory import limit_windows, open_source
from streampred.api.undelivered import drop_node, export_forecast, import_forecast
from streampred.checkpoint.directory import CheckpointDirectory
from streampred.checkpoint.persistence import (
    check_alerts,
    check_calendar,
    get_saved_options,
    require_checkpoint,
    restore_processor,
    save_processor,
)
from streampred.config import RunConfig
from streampred.data import Forecast, encode_user_and_item
from streampred.errors import InputError, log
from streampred.processing import ProcessorFactory
from streampred.protocols import (
    ClockWarning,
    Output,
    OutputPosition,
    Processor,
    RejectedBatch,
    Source,
)
from streampred.runner.log_throttle import OnRejects, ThrottledLogger
lazy from streampred_connectors.webhook.outbox import OUTBOX_FILE_NAME, erase_undelivered_alerts


def check_single_node(node: Any) -> Any:
    if isinstance(node, Collection) and not isinstance(node, str | bytes):
        raise InputError("forget takes one node at a time")
    return node


def _log_reports(outputs: Iterator[Output]) -> Iterator[Output]:
    """Log what a call that has no source, and so no `on_rejects`, would otherwise hide."""
    for output in outputs:
        if isinstance(output, RejectedBatch):
            log.warning("rejected %d link(s): %s", len(output.records), output.records[-1].reason)
        elif isinstance(output, ClockWarning):
            log.warning(output.message)
        yield output


class BaseEngine[P: Processor]:
    """Every access to `_processor` and `_dispatcher` holds `_lock`."""

    _processor: P
    _factory: ProcessorFactory
    _is_keyed = False

    def __init__(self, config: RunConfig, callbacks: Callbacks) -> None:
        for name, callback in callbacks._asdict().items():
            if callback is not None and not callable(callback):
                raise InputError(f"{name} must be a function, not {callback!r}")
            if inspect.iscoroutinefunction(callback):
                raise InputError(f"{name} is never awaited, so it cannot be an async function")
        self._config, self._output_position = config, OutputPosition()
        self._lock = threading.RLock()
        # Nodes with their keys, to erase from a run's webhook outbox. None if there is no outbox.
        self._outbox_erasures: list[tuple[Any, str | None]] | None = None
        self._dispatcher = Dispatcher(callbacks, self._output_position.alert_ledger)

    def __getstate__(self) -> dict[str, Any]:
        # Pickle reads the state after the lock is released, so it must be a copy.
        with self._lock_processor():
            dispatcher = self._dispatcher
            # Inside a callback, the call in progress delivers these outputs.
            queues = (
                ([], [])
                if dispatcher.is_busy
                else (dispatcher.forecasts, dispatcher.scored_windows)
            )
            attributes = dict(vars(self))
            del attributes["_lock"], attributes["_dispatcher"]
            copied = copy.deepcopy((attributes, dispatcher.alert_ledger, *queues))
            return {"copied": copied, "callbacks": dispatcher.callbacks}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # joblib passes large arrays to its workers as read-only memory maps.
        attributes, alert_ledger, forecasts, scored_windows = copy.deepcopy(state["copied"])
        vars(self).update(attributes)
        self._lock, self._dispatcher = (
            threading.RLock(),
            Dispatcher(state["callbacks"], alert_ledger),
        )
        self._dispatcher.forecasts += forecasts
        self._dispatcher.scored_windows += scored_windows

    def finish(self) -> list[Forecast]:
        """End the input, and return the forecasts up to the boundary after the last link."""
        return self._run_task(self._processor.finish_stream())

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a checkpoint to the directory `folder`, replacing any that it holds."""
        with self._lock_processor() as processor, CheckpointDirectory(folder) as directory:
            forecasts = () if self._dispatcher.is_busy else self._dispatcher.forecasts
            undelivered = list(map(export_forecast, forecasts))
            if self._outbox_erasures and (directory.path / OUTBOX_FILE_NAME).exists():
                for node, stream_key in self._outbox_erasures:
                    erase_undelivered_alerts(directory.path, [node], stream_key)
                self._outbox_erasures.clear()
            save_processor(processor, directory, self._output_position, undelivered)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], **changes: Any) -> Self:
        """Return the engine in a directory that `save` or `streampred run --state` wrote.

        `changes` holds your own model, metrics or callbacks, and any setting that may change on a
        resume.
        """
        directory = CheckpointDirectory(folder)
        state = require_checkpoint(directory)
        if "keyed" in state and not cls._is_keyed:
            raise InputError(f"the state in {directory.path} has keys: use KeyedEngine.load")
        engine = cls(**get_saved_options(state, changes))
        check_calendar(state, engine._factory.calendar)
        with closing(directory.key_store):
            engine._output_position = restore_processor(engine._processor, directory, state)
        engine._dispatcher.alert_ledger = engine._output_position.alert_ledger
        check_alerts(state, engine._config, engine._dispatcher.alert_ledger)
        if (directory.path / OUTBOX_FILE_NAME).exists():
            engine._outbox_erasures = []
        engine._dispatcher.forecasts += map(import_forecast, state.get("undelivered", ()))
        return engine

    def _queue_buffered_links(self) -> bool:
        """Add a task for the links that `update` has buffered, and return whether there are any."""
        return False

    def _prune_alert_ledger(self) -> None:
        """Drop the records of retired keys."""

    def _set_buffering(self, is_enabled: bool) -> None:
        """Say whether `update` may buffer links without the lock."""

    @contextmanager
    def _lock_processor(self) -> Iterator[P]:
        """Lock the processor for a call that returns no forecasts, and pass it buffered links."""
        with self._lock:
            if not self._dispatcher.is_busy and self._queue_buffered_links():
                self._dispatcher.run_tasks(run_callbacks=False)
            yield self._processor

    def _run_task(self, task: Iterator[Output]) -> list[Forecast]:
        """Run the generator `task`. Within a callback, leave it to the call in progress."""
        with self._lock:
            self._set_buffering(False)
            self._queue_buffered_links()
            self._dispatcher.tasks.append(_log_reports(task))
            if self._dispatcher.is_busy:
                return []
            forecasts = self._dispatcher.collect_forecasts()
            self._prune_alert_ledger()
            self._set_buffering(True)
            return forecasts

    def _erase_node(
        self, node: Any, stream_key: str | None, erase_from_processor: Callable[[Any], object]
    ) -> bool:
        """Erase each spelling of `node`, also from the undelivered forecasts and the alerts."""
        dispatcher, was_present = self._dispatcher, False
        for spelling in self._output_position.list_spellings(check_single_node(node)):
            dispatcher.forecasts = deque(
                drop_node(forecast, spelling) if stream_key in (None, forecast.key) else forecast
                for forecast in dispatcher.forecasts
            )
            if self._outbox_erasures is not None:
                self._outbox_erasures.append((spelling, stream_key))
            node_keys = encode_user_and_item(spelling).tolist()
            was_present |= dispatcher.alert_ledger.erase_nodes(node_keys, stream_key)
            was_present |= bool(erase_from_processor(spelling))
        return was_present

    def _run_source(
        self, origin: Any, config: RunConfig, finish: bool, on_rejects: OnRejects | None
    ) -> Iterator[Forecast]:
        source = origin
        if not isinstance(source, Source):
            source = open_source(origin, config, keyed=self._is_keyed, on_rejects=on_rejects)
            limit_windows(source, self._factory, config)
        dispatcher = self._dispatcher
        with self._lock_processor() as processor:
            self._output_position.has_normalized_ids |= config.input_format.normalize_ids
            logger = ThrottledLogger(source.name, processor.get_stats().late_link_count, on_rejects)
        runner = EngineRunner(
            source, processor, config.runtime, logger, dispatcher.tasks.append, self._release_lock
        )
        with closing(cast(Generator[Output], runner.stream_outputs(finish))) as steps:
            try:
                while (forecast := self._advance_run(steps, source.source_id is None)) is not None:
                    yield forecast
            finally:
                with self._lock:
                    if not dispatcher.is_busy:
                        runner.cancel_task()
                        dispatcher.run_tasks(run_callbacks=False)

    def _advance_run(self, steps: Iterator[Output], must_complete: bool) -> Forecast | None:
        """Return the next forecast of a run, or None at its end.

        If `must_complete`, the source has no position from which another run could resume, so it is
        read to its end even if a callback raises.
        """
        with self._lock:
            dispatcher = self._dispatcher
            if dispatcher.is_busy:
                raise InputError(
                    "run cannot be iterated inside on_score or on_alert: call update_many"
                )
            self._set_buffering(False)
            self._queue_buffered_links()
            while True:
                try:
                    dispatcher.run_tasks(until_forecast=True)
                except BaseException:
                    if must_complete and dispatcher.has_callback_failed:
                        dispatcher.run_tasks(run_callbacks=False)
                        for _ in steps:
                            dispatcher.run_tasks(run_callbacks=False)
                    raise
                if dispatcher.forecasts:
                    return dispatcher.forecasts.popleft()
                if next(steps, steps) is steps and not dispatcher.forecasts:
                    return None

    @contextmanager
    def _release_lock(self) -> Iterator[None]:
        """Let other threads use the engine, and then complete the work that they have left."""
        self._lock.release()
        try:
            yield
        finally:
            self._lock.acquire()
        self._set_buffering(False)
        self._queue_buffered_links()
        self._dispatcher.run_tasks(run_callbacks=False)
        self._prune_alert_ledger()
