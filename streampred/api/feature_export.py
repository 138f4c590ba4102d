"""The adaptive model's features and their labels, as a table for training other models."""

from collections.abc import Iterable, Iterator
from copy import replace
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from streampred.api.factory import process_links
from streampred.api.traces import OnProgress, OnRejects, open_trace
from streampred.api.window_limit import WindowLimit
from streampred.config import EXPORT_FEATURES_OPTIONS, RunConfig
from streampred.data import Forecast, Links, build_forecast_frame, list_forecasts
from streampred.features.quantization import STEPS_PER_UNIT
from streampred.features.schema import PAIR_SCHEMA
from streampred.models.adaptive.feature_recorder import (
    CandidateFeatures,
    FeatureRecorder,
    count_pair_links,
)
from streampred.native import Int64s
from streampred.processing import ProcessorFactory, check_key_count
from streampred.protocols import Output, ScoredWindow
from streampred.times import Duration
from streampred_connectors.bounded_input import BoundedInput

_FRAME_ROW_COUNT = 1 << 16  # about 25 MB
_WINDOW_COST = 32  # the memory of a window's forecast without its pairs, in rows
_UNKNOWN_COUNT = -1


class _WindowRows(NamedTuple):
    """Some of the candidate pairs of one window."""

    forecast: Forecast
    rows: Int64s  # in the forecast's prediction
    link_counts: Int64s  # of each of `rows`, or `_UNKNOWN_COUNT`


def export_features(
    source: Any,
    /,
    window: Duration,
    *,
    on_progress: OnProgress = None,
    on_rejects: OnRejects = None,
    **options: Any,
) -> pl.DataFrame:
    """Return a row for each window and candidate pair, with its features and its labels.

    Candidates and features depend only on the links before the forecast time. The labels are null
    for a window that ends after the last link. The `options` are those of the `features` command,
    and docs/features.md describes the columns.

    >>> frame = export_features([(0, "a", "b"), (70, "a", "b"), (130, "b", "c")], "1m")
    >>> frame.select("start", "u", "v", "label_count").rows()[:2]
    [(60, 'a', 'b', 1), (120, 'a', 'b', None)]
    """
    trace, config = open_trace(locals(), EXPORT_FEATURES_OPTIONS, keyed=True)
    return pl.concat(stream_feature_frames(trace, config))


def stream_feature_frames(trace: BoundedInput, config: RunConfig) -> Iterator[pl.DataFrame]:
    """Validate the whole trace, and then yield its feature table in frames of bounded size."""
    factory = ProcessorFactory(
        replace(config, model=replace(config.model, model=FeatureRecorder()))
    )
    parts: list[_WindowRows] = []
    size = 0
    for part in _label_trace(trace, factory):
        if size >= _FRAME_ROW_COUNT:
            yield _build_frame(parts, factory.schedule.whole_seconds)
            parts, size = [], 0
        parts.append(part)
        size += _WINDOW_COST + len(part.rows)
    yield _build_frame(parts, factory.schedule.whole_seconds)


def _label_trace(trace: BoundedInput, factory: ProcessorFactory) -> Iterator[_WindowRows]:
    labellers: dict[str | None, _WindowLabeller] = {}
    for batch in filter(len, WindowLimit(factory).check_batches(trace.read_sorted())):
        check_key_count(len(batch.keys.names) if batch.keys else 0, factory.config.runtime.max_keys)
        for stream_key, links in batch.group_by_key() if batch.keys else [(None, batch)]:
            if stream_key not in labellers:
                labellers[stream_key] = _WindowLabeller(factory, stream_key)
            yield from labellers[stream_key].add_links(links)
    if not labellers:
        raise trace.create_no_links_error()
    for labeller in labellers.values():
        yield from labeller.finish_stream()


class _WindowLabeller:
    """Holds each forecast of one stream until a link shows that its window has ended."""

    def __init__(self, factory: ProcessorFactory, stream_key: str | None) -> None:
        self._processor, self._stream_key = factory.create_processor(stream_key), stream_key
        # By issue time and lead. The scheduler's own copies may have dropped their features.
        self._pending: dict[tuple[int, int], Forecast] = {}

    def add_links(self, links: Links) -> Iterator[_WindowRows]:
        return self._label_outputs(process_links([links], self._processor))

    def finish_stream(self) -> Iterator[_WindowRows]:
        """Yield the remaining windows without labels, since the trace may cover only a part."""
        outputs = self._processor.finish_stream()
        yield from self._label_outputs(filter(list_forecasts, outputs))
        for forecast in sorted(self._pending.values(), key=lambda forecast: forecast.end_us):
            yield from _split_rows(forecast, np.full(len(forecast), _UNKNOWN_COUNT))

    def _label_outputs(self, outputs: Iterable[Output]) -> Iterator[_WindowRows]:
        schedule = self._processor.scheduler.schedule
        for output in outputs:
            for forecast in list_forecasts(output):
                forecast.key = self._stream_key
                if schedule.find_exclusion(forecast.start_us, forecast.end_us):
                    # It has no rows, but defines the columns if no other window has any.
                    yield from _split_rows(forecast, np.empty(0, np.int64))
                else:
                    self._pending[forecast.issued_us, forecast.lead_index] = forecast
            if isinstance(output, ScoredWindow):
                scored, outcome = output
                forecast = self._pending.pop((scored.issued_us, scored.lead_index))
                yield from _split_rows(forecast, count_pair_links(forecast.prediction, outcome))


def _split_rows(forecast: Forecast, link_counts: Int64s) -> Iterator[_WindowRows]:
    """Yield at least one part, so that a large window spans several frames."""
    for start in range(0, max(len(link_counts), 1), _FRAME_ROW_COUNT):
        rows = np.arange(start, min(start + _FRAME_ROW_COUNT, len(link_counts)))
        yield _WindowRows(forecast, rows, link_counts[rows])


def _build_frame(parts: list[_WindowRows], whole_times: bool) -> pl.DataFrame:
    frame = build_forecast_frame(
        [(part.forecast, part.rows) for part in parts],
        whole_times=whole_times,
        has_issued_at=parts[0].forecast.has_issued_at,
    )
    link_counts = pl.Series(np.concatenate([part.link_counts for part in parts]))
    link_counts = link_counts.replace(_UNKNOWN_COUNT, None)
    features = np.concatenate(
        [cast(CandidateFeatures, part.forecast.prediction).features[part.rows] for part in parts]
    )
    logarithms = np.multiply(features.T, np.float32(1 / STEPS_PER_UNIT), order="C")
    # No label is named "links", which `compare --predictions` would read as a prediction.
    return frame.drop("links").with_columns(
        label_linked=link_counts > 0,
        label_count=link_counts,
        **dict(zip(PAIR_SCHEMA.ids, logarithms, strict=True)),
    )
