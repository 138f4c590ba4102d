"""Sampled futures: random outcomes of consecutive forecasts, with one row per link."""

import itertools
import numbers
import zlib
from collections.abc import Sequence
from datetime import tzinfo
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import polars as pl

from streampred.data.base_forecast import BaseForecast
from streampred.data.forecast_tables import decode_pair_ids
from streampred.data.prediction import Prediction
from streampred.data.sample_frame import SampleFrame, create_sample_frame
from streampred.errors import InputError
from streampred.native import Int64s
from streampred.times import decode_times

MAX_SAMPLED_LINKS = 50_000_000  # expected, over all samples
MAX_PAIR_DRAWS = 2_000_000_000  # samples times windows times listed pairs


class SampledPairs(NamedTuple):
    """The pairs that link in one window of several samples, with one row per sample and pair."""

    samples: Int64s
    u: Int64s  # node keys
    v: Int64s
    link_counts: Int64s


@runtime_checkable
class Sampleable(Protocol):
    """A prediction that can be sampled jointly with those of the following windows."""

    def sample_windows(
        self, predictions: Sequence[Any], sample_count: int, rng: np.random.Generator
    ) -> list[SampledPairs]:
        """Return the outcomes of `predictions`, which start with this one and list its pairs."""

    def sample_times(
        self,
        link_counts: Int64s,
        period_us: tuple[int, int],
        zone: tzinfo,
        rng: np.random.Generator,
    ) -> Int64s:
        """Return `link_counts[i]` consecutive times in `period_us` for each pair `i`."""


def build_sample_frame(
    forecasts: Sequence[BaseForecast], sample_count: int, seed: int | None = None
) -> SampleFrame:
    """Return `sample_count` random outcomes of `forecasts`, the consecutive windows of one stream.

    The columns are `sample` (from 0), `t`, `u` and `v`, after `key` in a keyed stream. The rows
    are sorted by `sample` and `t`.
    """
    _check_request(forecasts, sample_count, seed)
    first = forecasts[0]
    # Streams with different keys must not share their random numbers.
    key_hash = () if first.key is None else (zlib.crc32(first.key.encode(errors="replace")),)
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key_hash))
    predictions = [forecast.prediction for forecast in forecasts]
    windows = _sample_windows(predictions, int(sample_count), rng)
    times_us = [
        _get_sampleable(forecast.prediction).sample_times(
            window.link_counts, (forecast.start_us, forecast.end_us), first.style.zone, rng
        )
        for forecast, window in zip(forecasts, windows, strict=True)
    ]
    samples, u_keys, v_keys, link_counts = map(np.concatenate, zip(*windows, strict=True))
    rows, t_us = np.repeat(np.arange(len(samples)), link_counts), np.concatenate(times_us)
    order = np.lexsort((t_us, samples[rows]))
    rows = rows[order]
    u, v = decode_pair_ids(first.names, u_keys, v_keys, first.directed)
    frame = pl.DataFrame(
        {
            "sample": samples[rows],
            "t": decode_times(t_us[order], first.style),
            "u": u.gather(rows),
            "v": v.gather(rows),
        }
    )
    if first.key is not None:
        frame.insert_column(0, pl.lit(first.key).alias("key"))
    return create_sample_frame(frame, first, int(sample_count))


def _check_request(forecasts: Sequence[BaseForecast], sample_count: int, seed: int | None) -> None:
    if not _is_integer(sample_count, minimum=1):
        raise InputError(f"sample_count must be a positive integer, not {sample_count!r}")
    if not (seed is None or _is_integer(seed, minimum=0)):
        raise InputError(f"seed must be None or an integer of at least 0, not {seed!r}")
    if not forecasts:
        raise InputError("there is no forecast to sample")
    link_count = 0.0
    for forecast in forecasts:
        _get_sampleable(forecast.prediction)
        link_count += np.asarray(forecast.prediction.expected).sum() + forecast.unlisted
    draw_count = sum(max(len(forecast), 1) for forecast in forecasts)
    for size, limit, unit in (
        (link_count, MAX_SAMPLED_LINKS, "links"),
        (draw_count, MAX_PAIR_DRAWS, "draws, one for each window and listed pair,"),
    ):
        if size and sample_count > (max_count := int(limit / size)):
            advice = f"at most {max_count:,} samples at a time" if max_count else "a shorter period"
            raise InputError(
                f"too many samples ({sample_count:,}): each takes about {size:,.0f} {unit} and the"
                f" limit is {limit:,} in total; request {advice}"
            )


def _is_integer(value: object, minimum: int) -> bool:
    return (
        isinstance(value, numbers.Integral)
        and not isinstance(value, bool)
        and int(value) >= minimum
    )


def _get_sampleable(prediction: Prediction) -> Sampleable:
    if not isinstance(prediction, Sampleable):
        raise InputError("this forecast's model cannot draw samples: use the adaptive model")
    return prediction


def _sample_windows(
    predictions: Sequence[Prediction], sample_count: int, rng: np.random.Generator
) -> list[SampledPairs]:
    """Sample jointly each run of predictions that list the same pairs."""
    starts = [
        index
        for index, (previous, prediction) in enumerate(itertools.pairwise(predictions), 1)
        if not all(map(np.array_equal, previous.pairs, prediction.pairs, strict=True))
    ]
    windows = []
    for start, stop in itertools.pairwise([0, *starts, len(predictions)]):
        run = predictions[start:stop]
        windows += _get_sampleable(run[0]).sample_windows(run, sample_count, rng)
    return windows
