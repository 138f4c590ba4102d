"""Reading the same bytes through each kind of source, with comparable results."""

import os
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC
from itertools import pairwise
from unittest import mock

from streampred import InputError
from streampred.config.loader import load_config
from streampred_connectors.decoding.records import RecordDecoder
from streampred_connectors.files import lines
from streampred_connectors.registry import create_source
from support.live import fail_after
from support.streams import to_rows


@dataclass
class ReadResult:
    links: list = field(default_factory=list)  # sorted: (seconds, u, v), node keys, count
    rejected_positions: list = field(default_factory=list)
    error: str | None = None  # without the name of the source


def create_config(**options):
    options = {"window": "1h", "lateness": "1m", **options}
    return load_config(options, list(options))


def collect_result(batches, name):
    result = ReadResult()
    try:
        for link_batches, rejects in batches:
            for links in link_batches:
                keys = zip(links.u.tolist(), links.v.tolist(), strict=True)
                result.links += zip(
                    to_rows([links]), keys, links.get_counts().tolist(), strict=True
                )
            result.rejected_positions += [reject.position for reject in rejects]
    except InputError as error:
        message = str(error).removeprefix(name).lstrip(": ")
        # On a live source the runner adds the cause, and it is not used here.
        return ReadResult(error="holds no links" if "holds no links" in message else message)
    if not result.links:
        return ReadResult(error="holds no links")
    return ReadResult(sorted(result.links), sorted(result.rejected_positions))


def poll_source(path, zone, max_poll_count=2**31, **options):
    source = create_source(str(path), create_config(**options), zone, lenient=True)
    with source.open_at(None, None), fail_after(60):
        for _ in range(max_poll_count):
            if (batch := source.poll_batch(0.001, ())) is None:
                return
            yield batch.links.values(), batch.rejects


def read_file(path, zone=UTC, **options):
    return collect_result(poll_source(path, zone, **options), str(path))


def read_followed_file(path, zone=UTC, **options):
    poll_count = 3 + path.stat().st_size // lines.READ_BYTES
    with mock.patch.object(lines, "_SAMPLE_TIMEOUT_S", 0):
        batches = poll_source(path, zone, poll_count, follow=True, **options)
        return collect_result(batches, str(path))


def read_pipe(data, offsets=(), zone=UTC, **options):
    """Write `data` to a real pipe, and let the source poll between the chunks at `offsets`."""
    (read_end, write_end), polled = os.pipe(), threading.Semaphore(0)

    def write_chunks():
        with suppress(BrokenPipeError), open(write_end, "wb") as pipe:
            for start, end in pairwise([0, *sorted(offsets), len(data)]):
                pipe.write(data[start:end])
                pipe.flush()
                polled.acquire()

    def poll_pipe():
        for batch in poll_source(path, zone, follow=True, **options):
            polled.release()
            yield batch

    path, writer = f"/dev/fd/{read_end}", threading.Thread(target=write_chunks)
    writer.start()
    try:
        with mock.patch.object(lines, "_SAMPLE_TIMEOUT_S", 60):  # a loaded machine is no slow feed
            return collect_result(poll_pipe(), path)
    finally:
        os.close(read_end)
        polled.release(len(offsets) + 1)
        writer.join()


def read_records(records, zone=UTC, **options):
    """Decode `records` one at a time, as a broker's source may. Positions are line numbers."""
    decoder = RecordDecoder(create_config(**options).input_format, zone)
    decoded = (decoder.decode_records([record], [n]) for n, record in enumerate(records, 1))
    return collect_result((([item.links], item.rejects) for item in decoded), "the source")
