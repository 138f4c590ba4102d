"""The read loop of `Engine.run`, which shares its engine with other callers."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, override

from streampred.config import RuntimeConfig
from streampred.protocols import Output, Processor, Source
from streampred.runner.log_throttle import ThrottledLogger
from streampred.runner.runner import Runner

_BLOCKING_METHODS = "poll_batch", "find_drained_partitions", "find_read_time"


class EngineRunner(Runner):
    """Passes its outputs to `add_task` instead of yielding them.

    Resume it with the engine's lock held, and only when all tasks are complete. It waits for
    `source` inside `release_engine`, so that other threads can use the engine meanwhile.
    """

    def __init__(
        self,
        source: Source,
        processor: Processor,
        runtime: RuntimeConfig,
        logger: ThrottledLogger,
        add_task: Callable[[Iterator[Output]], None],
        release_engine: Callable[[], AbstractContextManager[None]],
    ) -> None:
        super().__init__(source, processor, runtime, logger=logger)
        self._add_task, self._release_engine, self._is_waiting = add_task, release_engine, False
        self._task: Iterator[Output] | None = None
        # The source stays the same object, because the runner dispatches on its class.
        vars(source).update(
            {name: partial(self._call_source, getattr(source, name)) for name in _BLOCKING_METHODS},
            open_at=partial(self._open_source, source.open_at),
        )

    def cancel_task(self) -> None:
        """Stop between two outputs. A source with a position resumes there in the next run."""
        if isinstance(self._task, Generator):
            self._task.close()

    @override
    def _dispatch_outputs(
        self, outputs: Iterable[Output], interruptible: bool = True
    ) -> Iterator[Output]:
        self._task = super()._dispatch_outputs(outputs, interruptible)
        self._add_task(self._task)
        yield None

    @contextmanager
    def _open_source(self, open_at: Callable[..., Any], *arguments: Any) -> Iterator[None]:
        with ExitStack() as stack:
            with self._release_engine():
                stack.enter_context(open_at(*arguments))
            yield

    def _call_source(self, method: Callable[..., Any], *arguments: Any) -> Any:
        if self._is_waiting:  # one method of the source calls another
            return method(*arguments)
        self._is_waiting = True
        with self._release_engine():
            result = method(*arguments)
        self._is_waiting = False
        self._processor.attach_source(self._source, self._runtime)  # `update` selects another
        return result
