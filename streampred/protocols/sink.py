"""The interface of a destination for output tables."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import polars as pl

from streampred.data import State


@dataclass
class OutputBatch:
    """The rows of one or more complete forecasts. The other fields have one entry per forecast."""

    rows: pl.DataFrame
    stream_keys: list[str | None]
    starts_us: list[int]  # `Forecast.sequence_us`, which the forecasts of one horizon share
    markers: pl.DataFrame  # its "rows" column holds each forecast's row count


class Sink(ABC):
    """An open destination. Use it as a context manager, which closes it."""

    name: str  # for messages

    @abstractmethod
    def write_frame(self, frame: pl.DataFrame) -> None:
        """Write the rows of `frame`. This blocks, so a slow destination applies backpressure."""

    def write_batch(self, batch: OutputBatch) -> None:
        """Write complete forecasts. Broker sinks follow each forecast with its marker."""
        self.write_frame(batch.rows)

    def write_alerts(self, frame: pl.DataFrame) -> None:
        """Write alerts. After a crash, those since the last position are written again."""
        self.write_frame(frame)

    def write_header(self, frame: pl.DataFrame) -> None:
        """Make a file without rows readable as a table with the columns of the empty `frame`."""

    def reopen_if_rotated(self) -> bool:
        """Start a new file if the old one was rotated or removed, and return whether it was."""
        return False

    def commit_position(self) -> State | None:
        """Make all writes durable, and return the position to resume from, if the sink has one."""
        return None

    def prepare_shutdown(self) -> None:
        """Take note that a signal ends the run, so that `close` must not wait long."""

    @abstractmethod
    def close(self, succeeded: bool) -> None:
        """Release the destination. `succeeded` is False if an exception ended the writing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        self.close(exception_type is None)
