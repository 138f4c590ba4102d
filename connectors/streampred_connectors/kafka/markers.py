"""The forecasts that a topic already contains, but that a resumed run has yet to reach."""

from collections import defaultdict
from collections.abc import Iterable

type StoredRange = tuple[str, int, int, int]  # a stream key, and the arguments of `range`


class MarkerSet:
    """A set of `(stream_key, start_us)` pairs.

    The sink's position holds it and is journaled after every write, so evenly spaced starts are
    stored as one range.

    >>> markers = MarkerSet()
    >>> markers.add_markers(("lyon", start_us) for start_us in (10, 20, 30, 990))
    >>> markers.export_ranges()
    [('lyon', 10, 31, 10), ('lyon', 990, 991, 1)]
    """

    def __init__(self, stored_ranges: Iterable[StoredRange] = ()) -> None:
        self._ranges: defaultdict[str, list[range]] = defaultdict(list)
        for stream_key, *arguments in stored_ranges:
            self._ranges[stream_key].append(range(*arguments))

    def __contains__(self, marker: tuple[str, int]) -> bool:
        stream_key, start_us = marker
        return any(start_us in starts_us for starts_us in self._ranges.get(stream_key, ()))

    def add_markers(self, markers: Iterable[tuple[str, int]]) -> None:
        for stream_key, start_us in markers:
            ranges = self._ranges[stream_key]
            last = ranges[-1] if ranges else None
            step = start_us - last[-1] if last else 0
            if last and not step:  # another lead of the same horizon
                continue
            if last and step > 0 and (len(last) == 1 or step == last.step):
                ranges[-1] = range(last.start, start_us + 1, step)
            else:
                ranges.append(range(start_us, start_us + 1))

    def drop_passed_ranges(self, stream_key: str, start_us: int) -> None:
        """Drop the ranges that end at or before `start_us`, since a key's starts only increase."""
        ranges = self._ranges.pop(stream_key, ())
        if remaining_ranges := [starts_us for starts_us in ranges if starts_us[-1] > start_us]:
            self._ranges[stream_key] = remaining_ranges

    def export_ranges(self) -> list[StoredRange]:
        return [
            (stream_key, starts_us.start, starts_us.stop, starts_us.step)
            for stream_key, ranges in self._ranges.items()
            for starts_us in ranges
        ]
