"""FollowedFileSource across rotation, replacement and restarts."""

import os
from contextlib import ExitStack
from datetime import UTC

import pytest

from streampred import InputError
from streampred.config.input_format import InputFormatConfig
from streampred_connectors.files.follow import FollowedFileSource
from support.live import get_batch_times
from support.streams import to_csv


class FileReader(ExitStack):
    """Reads a followed file, and stores its position across restarts."""

    position = None

    def restart_source(self, path, accept_gap=False, **options):
        self.close()
        self._source = FollowedFileSource(str(path), InputFormatConfig(**options), UTC, accept_gap)
        self.enter_context(self._source.open_at(self.position, None))

    def read_times(self, allow_rejects=False):
        times = []
        for _ in range(6):
            batch = self._source.poll_batch(0, ())
            assert allow_rejects or not batch.rejects
            self.position = batch.position or self.position
            times += get_batch_times(batch)
        return times


def make_csv(start, stop, header="t,u,v\n"):
    return to_csv([(t, "a", "b") for t in range(start, stop)], header)


@pytest.fixture
def path(write_file):
    return write_file(make_csv(0, 300))


@pytest.fixture
def reader(path):
    """A reader that has read all 300 rows of `path`."""
    with FileReader() as reader:
        reader.restart_source(path)
        assert reader.read_times() == list(range(300))
        yield reader


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("header", ["t,u,v\n", ""])
@pytest.mark.parametrize("rotation", ["rename", "copy", "rename twice"])
def test_rotation_loses_and_repeats_no_line(path, reader, write_file, rotation, header, restart):
    with path.open("a") as file:
        file.write(make_csv(300, 310, ""))
    if rotation == "copy":
        write_file(path.read_text(), "links-20240101.csv")
    else:
        os.utime(path.rename(path.with_name("links.csv.2")), (1, 1))
    if rotation == "rename twice":
        write_file(make_csv(310, 320, header), "links.csv.1")
    write_file(make_csv(320 if rotation == "rename twice" else 310, 900, header))
    if restart:
        reader.restart_source(path)
    assert reader.read_times() == list(range(300, 900))


def test_a_file_replaced_by_a_longer_copy_is_not_read_twice(path, reader, write_file):
    write_file(make_csv(0, 350), "copy").replace(path)
    assert reader.read_times() == list(range(300, 350))


def test_a_fully_read_file_may_be_deleted(path, reader, write_file):
    path.unlink()
    write_file("t,u,v\n")
    reader.read_times()
    reader.restart_source(write_file(make_csv(300, 600)))
    assert reader.read_times() == list(range(300, 600))


@pytest.mark.parametrize(
    "noise", ["radio init failed 7\n" * 300, 't,u,v\n{"error":504}\n'], ids=["log", "json"]
)
def test_noise_at_the_start_of_a_new_file_keeps_the_columns(path, reader, write_file, noise):
    path.unlink()
    write_file(make_csv(300, 600, noise))
    assert reader.read_times(allow_rejects=True) == list(range(300, 600))


def test_a_missing_rotated_file_is_a_gap(path, reader, write_file):
    write_file(make_csv(500, 900))
    with pytest.raises(InputError, match="--accept-gap"):
        reader.restart_source(path)
    reader.restart_source(path, accept_gap=True)
    assert reader.read_times() == list(range(500, 900))


def test_a_file_that_gave_no_link_is_read_again_with_corrected_options(write_file):
    path = write_file('{"x":1,"y":7,"u":"a","v":"b"}\n{"x":2,"y":9,"u":"a","v":"b"}\n')
    with FileReader() as reader:
        reader.restart_source(path)
        assert reader.read_times(allow_rejects=True) == []
        reader.restart_source(path)
        assert reader.read_times() == []  # and no line is rejected twice
        reader.restart_source(path, time="x")
        assert reader.read_times() == [1, 2]
