"""The Sink contract. The Kafka integration tests inherit `SinkContract`.

It needs a `destination` fixture, which has a SinkTarget `target` and `read_starts()`.
"""

import os
import shutil

import polars as pl
import pytest

from brokers import wait_until
from streampred.protocols.sink import OutputBatch
from streampred_connectors.sink_registry import SinkTarget


def make_batch(*starts):
    """Return a batch with a one-row forecast for each of `starts`, in seconds."""
    windows = pl.DataFrame({"start": starts, "end": [start + 10 for start in starts]})
    return OutputBatch(
        windows.with_columns(u=pl.lit("a"), v=pl.lit("b"), links=1.0),
        [None] * len(starts),
        [start * 10**6 for start in starts],
        windows.with_columns(complete=True, rows=1),
    )


def write_and_commit(destination, position, *starts):
    """Resume at `position`, write a batch, and return the new position."""
    with destination.target.open_sink(append=True, position=position, run_id="contract") as sink:
        sink.commit_position()
        sink.write_batch(make_batch(*starts))
        return sink.commit_position()


class FileDestination:
    def __init__(self, path):
        self.path, self.target = path, SinkTarget(str(path))

    def read_starts(self, path=None):
        read_frame = {
            ".csv": pl.read_csv,
            ".jsonl": pl.read_ndjson,
            ".parquet": pl.read_parquet,
        }[self.path.suffix]
        return read_frame(path or self.path)["start"].to_list()


class SinkContract:
    def test_frames_are_written_in_order(self, destination):
        with destination.target.open_sink() as sink:
            sink.write_frame(make_batch(10, 20).rows)
            sink.write_frame(make_batch(30).rows)
        assert destination.read_starts() == [10, 20, 30]

    def test_resuming_appends_after_the_position(self, destination):
        position = write_and_commit(destination, None, 10, 20)
        write_and_commit(destination, position, 30)
        assert destination.read_starts() == [10, 20, 30]

    def test_forecasts_after_the_stored_position_appear_once_after_a_crash(self, destination):
        stored_position = write_and_commit(destination, None, 10)
        write_and_commit(destination, stored_position, 20, 30)  # its position is never stored
        write_and_commit(destination, stored_position, 20, 30, 40)
        assert destination.read_starts() == [10, 20, 30, 40]


class TestFileSinks(SinkContract):
    @pytest.fixture(params=["csv", "jsonl", "parquet"])
    def destination(self, request, tmp_path):
        return FileDestination(tmp_path / f"out.{request.param}")

    def test_a_failed_replacement_leaves_the_old_output(self, destination, tmp_path):
        write_and_commit(destination, None, 10)
        sink = destination.target.open_sink()
        sink.write_batch(make_batch(20))
        sink.close(succeeded=False)
        assert destination.read_starts() == [10]
        assert list(tmp_path.iterdir()) == [destination.path]

    def test_output_without_a_position_is_renamed_instead_of_overwritten(self, destination):
        write_and_commit(destination, None, 10)
        write_and_commit(destination, None, 20)
        assert destination.read_starts() == [20]
        assert destination.read_starts(f"{destination.path}.1") == [10]


@pytest.mark.parametrize(
    ("suffix", "rotation"),
    [
        *((suffix, "rename") for suffix in ("csv", "jsonl", "parquet")),
        *((suffix, "copy") for suffix in ("csv", "jsonl")),
    ],
)
class TestRotation:
    FIRST_STARTS = tuple(range(10, 100, 10))

    @pytest.fixture
    def destination(self, tmp_path, suffix):
        return FileDestination(tmp_path / f"out.{suffix}")

    @pytest.fixture
    def rotate_output(self, destination, rotation):
        def rotate_output():
            rotate = os.rename if rotation == "rename" else shutil.copy
            rotate(destination.path, rotated_path := f"{destination.path}.1")
            if rotation == "copy":
                os.truncate(destination.path, 0)
            return rotated_path

        return rotate_output

    def test_a_running_sink_starts_a_new_file(self, destination, rotate_output):
        with destination.target.open_sink(append=True) as sink:
            sink.write_batch(make_batch(10))
            rotated_path = rotate_output()
            sink.write_batch(make_batch(20))
            position = sink.commit_position()
        write_and_commit(destination, position, 30)
        assert destination.read_starts(rotated_path) == [10]
        assert destination.read_starts() == [20, 30]

    @pytest.mark.parametrize("has_crashed", [False, True])
    def test_rotation_while_stopped_repeats_nothing(self, destination, rotate_output, has_crashed):
        position = write_and_commit(destination, None, *self.FIRST_STARTS)
        if has_crashed:
            write_and_commit(destination, position, 100)  # its position is never stored
        rotated_path = rotate_output()
        write_and_commit(destination, position, 100, 110)
        assert destination.read_starts(rotated_path) == [*self.FIRST_STARTS]
        assert destination.read_starts() == [100, 110]

    def test_a_crash_after_rotation_repeats_nothing(self, destination, rotate_output, tmp_path):
        with destination.target.open_sink(append=True) as sink:
            sink.write_batch(make_batch(10))
            rotated_path = rotate_output()
            assert sink.reopen_if_rotated()
            position = sink.commit_position()
            sink.write_batch(make_batch(20))
        write_and_commit(destination, position, 20, 30)
        assert destination.read_starts(rotated_path) == [10]
        assert destination.read_starts() == [20, 30]
        assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
class TestRemoval:
    @pytest.fixture
    def destination(self, tmp_path, suffix):
        (tmp_path / "output").mkdir()
        return FileDestination(tmp_path / "output" / f"out.{suffix}")

    def test_a_removed_directory_is_created_again(self, destination, caplog):
        with destination.target.open_sink(append=True) as sink:
            sink.write_batch(make_batch(10))
            shutil.rmtree(destination.path.parent)
            sink.write_batch(make_batch(20))
            position = sink.commit_position()
        write_and_commit(destination, position, 30)
        assert destination.read_starts() == [20, 30]
        assert caplog.text.count("was rotated or removed") == 1

    def test_removal_while_stopped_is_logged(self, destination, caplog):
        position = write_and_commit(destination, None, 10)
        shutil.rmtree(destination.path.parent)
        destination.path.parent.mkdir()
        write_and_commit(destination, position, 20)
        assert destination.read_starts() == [20]
        assert "was rotated or removed" in caplog.text

    def test_an_atomic_sink_fails_instead_of_writing_part_of_its_output(self, destination):
        sink = destination.target.open_sink()
        sink.write_batch(make_batch(10))
        if destination.path.suffix == ".parquet":  # the writer thread creates the part file
            wait_until(lambda: any(destination.path.parent.glob("*/part-*.parquet")))
        shutil.rmtree(destination.path.parent)
        with pytest.raises(FileNotFoundError), sink:
            sink.write_batch(make_batch(20))


def test_output_between_a_copy_and_its_truncation_is_added_to_the_copy(tmp_path):
    destination = FileDestination(tmp_path / "out.csv")
    with destination.target.open_sink(append=True) as sink:
        sink.write_batch(make_batch(10))
        copy_path = shutil.copy(destination.path, tmp_path / "out.csv.1")
        sink.write_batch(make_batch(20))
        os.truncate(destination.path, 0)
        sink.write_batch(make_batch(30))
    assert (destination.read_starts(copy_path), destination.read_starts()) == ([10, 20], [30])


def test_the_backup_of_an_earlier_run_is_not_truncated(tmp_path):
    destination = FileDestination(tmp_path / "out.csv")
    write_and_commit(destination, None, *range(10, 200, 10))
    os.utime(destination.path, (1, 1))
    position = write_and_commit(destination, None, *range(10, 100, 10))
    destination.path.unlink()
    write_and_commit(destination, position, 100)
    assert destination.read_starts(tmp_path / "out.csv.1") == [*range(10, 200, 10)]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_error_in_the_last_write_is_raised_and_leaves_no_file(tmp_path, suffix):
    unwritable = pl.DataFrame({"u": pl.Series([[1]]), "links": pl.Series([object()])})
    with (
        pytest.raises((pl.exceptions.PolarsError, pl.exceptions.PanicException)),
        SinkTarget(str(tmp_path / f"out.{suffix}")).open_sink() as sink,
    ):
        sink.write_frame(unwritable)
    assert not list(tmp_path.iterdir())
