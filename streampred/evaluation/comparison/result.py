"""The result of a comparison: each entry's scores, with intervals and paired differences."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, overload, override

import numpy as np
import polars as pl

from streampred.config import RunConfig
from streampred.data import ErrorSums, PandasMixin, ScoreAccumulator
from streampred.evaluation.comparison.bootstrap import BlockBootstrap
from streampred.evaluation.comparison.entry import Coverage, Entry
from streampred.evaluation.comparison.segments import SegmentRecorder
from streampred.event_time import Schedule
from streampred.native import Float64s
from streampred.processing.window_scheduler import WindowScheduler
from streampred.reports.document import Document, HtmlResult
from streampred.times import TimeStyle
lazy from streampred.evaluation.comparison.document import create_comparison_document

_MAX_SCORES = frozendict(f_score=1.0, average_precision=1.0, rmse=math.inf, log_loss=math.inf)


class ScoredEntry(NamedTuple):
    name: str
    recorder: SegmentRecorder
    weights: dict[str, object]
    coverage: Coverage | None


@dataclass(repr=False)
class Comparison(HtmlResult, PandasMixin, Sequence[Entry]):
    """A sequence of entries, models first. It can also be indexed by an entry's name."""

    entries: list[Entry]
    confidence: float
    min_links: float
    source: str
    call: str
    schedule: Schedule
    style: TimeStyle
    persistence: ScoreAccumulator  # the baseline, whether or not it is an entry

    @classmethod
    def from_entries(
        cls,
        scored_entries: Sequence[ScoredEntry],
        scheduler: WindowScheduler,
        persistence: ScoreAccumulator,
        config: RunConfig,
        min_links: float,
        source: str,
        call: str,
    ) -> Self:
        """`scheduler` is that of any model, since all score the same windows and cells."""
        confidence, reference = config.compare.confidence, scheduler.scores
        segment_count = scored_entries[0].recorder.segment_count
        bootstrap = BlockBootstrap(segment_count, confidence, config.stream.seed)
        all_values = [
            item.recorder.compute_scores(bootstrap.weights, reference.errors.cells)
            for item in scored_entries
        ]
        entries = []
        for item, values in zip(scored_entries, all_values, strict=True):
            estimates, differences = {}, {}
            for name, maximum in _MAX_SCORES.items():
                estimates[name] = bootstrap.estimate_interval(values[name], 0, maximum)
                difference = _subtract_scores(values[name], all_values[0][name])
                differences[name] = bootstrap.estimate_interval(difference, -maximum, maximum)
            scores, ranking = _pool_scores(item.recorder, reference), item.recorder.pool_rankings()
            entries.append(
                Entry(
                    *(item.name, scores, ranking, item.weights),
                    *(estimates, differences, item.coverage, item.recorder),
                )
            )
        style = scheduler.style or TimeStyle()
        return cls(
            entries, confidence, min_links, source, call, scheduler.schedule, style, persistence
        )

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries)

    @overload
    def __getitem__(self, index: int | str) -> Entry: ...

    @overload
    def __getitem__(self, index: slice) -> list[Entry]: ...

    def __getitem__(self, index: int | str | slice) -> Entry | list[Entry]:
        if isinstance(index, str):
            return {entry.model: entry for entry in self.entries}[index]
        return self.entries[index]

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.entries))

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return the lines of `compare --json`."""
        return [entry.to_dict() for entry in self.entries]

    def to_polars(self) -> pl.DataFrame:
        """Return one row per entry, with the fields of `Entry.to_dict`."""
        return pl.DataFrame(self.to_dicts(), infer_schema_length=None)

    @override
    def to_document(self) -> Document:
        return create_comparison_document(
            self.entries,
            self.persistence,
            self.confidence,
            self.schedule,
            self.style,
            self.source,
            self.call,
        )


def _subtract_scores(values: Float64s, first_values: Float64s) -> Float64s:
    """The rounding of a text file must not count as a significant difference."""
    is_equal = np.allclose(values, first_values, rtol=1e-6, atol=0)
    return np.zeros_like(values) if is_equal else values - first_values


def _pool_scores(recorder: SegmentRecorder, reference: ScoreAccumulator) -> ScoreAccumulator:
    squared_error, absolute_error, _ = np.sum([item.errors for item in recorder.tallies], axis=0)
    errors = ErrorSums(float(squared_error), float(absolute_error), reference.errors.cells)
    sums = np.sum([item.sums for item in recorder.tallies], axis=0)
    return ScoreAccumulator(sums, reference.windows, errors)
