"""A state counts each row of a file once, whether the file is read as a trace or followed."""

import gzip
from unittest import mock

import pytest

from streampred import Engine, InputError, KeyedEngine
from streampred_connectors.bounded.trace import TraceSource
from streampred_connectors.files.follow import FollowedFileSource
from support.streams import to_csv

TRACE, PACED, FOLLOW = {}, {"speed": 10**9}, {"follow": True}


def make_csv(start, stop, header="t,u,v\n"):
    return to_csv([(10 * index, "a", f"n{index % 3}") for index in range(start, stop)], header)


def append_text(path, text):
    with path.open("a") as file:
        file.write(text)


@pytest.fixture
def read_file(tmp_path):
    """Resumes a saved engine on a path, saves it again, and returns the links counted in all."""
    poll_batch, state_directory = FollowedFileSource.poll_batch, tmp_path / "state"

    def poll_until_drained(source, _, paused):
        batches = (poll_batch(source, 0, paused) for _ in range(3))
        return next(filter(None, batches), None)

    def read_file(path, mode=TRACE, **options):
        engine_type = KeyedEngine if "key" in options else Engine
        if state_directory.exists():
            engine = engine_type.load(state_directory)
        else:
            engine = engine_type(100, model="persistence")
        with (
            mock.patch.object(FollowedFileSource, "poll_batch", poll_until_drained),
            mock.patch("streampred_connectors.files.lines._SAMPLE_TIMEOUT_S", 0),
        ):
            list(engine.run(path, finish=False, **mode | options))
        engine.save(state_directory)
        return sum(engine[key].links for key in engine.keys) if "key" in options else engine.links

    return read_file


@pytest.mark.parametrize("is_renamed", [False, True])
@pytest.mark.parametrize(
    "modes", [(TRACE, FOLLOW), (FOLLOW, PACED), (FOLLOW, FOLLOW)], ids=["trace", "follow", "same"]
)
def test_switching_modes_counts_each_row_once(read_file, write_file, modes, is_renamed):
    path, row_count = write_file(make_csv(0, 29)), 29
    for step, new_count in enumerate([0, 0, 5, 5, 0, 5]):
        append_text(path, make_csv(row_count, row_count := row_count + new_count, ""))
        path = path.rename(path.with_name(f"day{step}.csv")) if is_renamed else path
        assert read_file(path, modes[step % 2]) == row_count


@pytest.mark.parametrize("modes", [(TRACE, FOLLOW), (FOLLOW, TRACE)], ids=["trace", "follow"])
def test_unsorted_and_bad_rows_are_counted_once(read_file, write_file, modes):
    path, rejects = write_file("t,u,v\n50,a,b\nnever,a,b\n10,a,c\n30,b,c\nnever,a,c\n"), []
    assert read_file(path, modes[0], on_rejects=rejects.extend) == 3
    append_text(path, "20,a,b\nnever,b,c\n60,a,b\n")
    for mode in (modes[1], *modes):
        assert read_file(path, mode, on_rejects=rejects.extend) == 5
    assert [reject.position for reject in rejects] == [3, 6, 8]


def test_a_last_line_without_a_newline_is_counted_once(read_file, write_file):
    read_file(path := write_file(make_csv(0, 29).rstrip()))
    assert read_file(path, FOLLOW) == read_file(path) == 29
    append_text(path, make_csv(29, 31, "\n"))
    assert read_file(path, FOLLOW) == 31
    append_text(path, make_csv(31, 32, ""))
    assert read_file(path) == 32


def test_duplicates_and_outliers_of_a_trace_are_not_followed(read_file, write_file):
    path, rejects = write_file(make_csv(0, 29) + "280,n1,a\n4102444800,a,b\n"), []
    for mode in (TRACE, FOLLOW):
        assert read_file(path, mode, dedupe=True, on_rejects=rejects.extend) == 29
    assert len(rejects) == 1


def test_an_interrupted_trace_is_followed_from_its_position(read_file, write_file):
    path, poll_batch = write_file(make_csv(0, 29)), TraceSource.poll_batch
    polls = iter([poll_batch, lambda *_: None])
    with mock.patch.object(TraceSource, "poll_batch", lambda *arguments: next(polls)(*arguments)):
        assert read_file(path, PACED) == 1
    assert read_file(path, FOLLOW) == 29


def test_a_trace_that_was_rotated_is_followed_to_its_end(read_file, write_file):
    read_file(path := write_file(make_csv(0, 29)))
    append_text(path, make_csv(29, 35, ""))
    path.rename(path.with_name("links.csv.1"))
    assert read_file(write_file(make_csv(35, 40)), FOLLOW) == 40


def test_a_followed_file_may_be_compressed_and_read_with_the_next(read_file, write_file):
    read_file(write_file(make_csv(0, 29)), FOLLOW)
    archive = write_file(gzip.compress(make_csv(0, 35).encode()), "archive.gz")
    assert read_file([archive, write_file(make_csv(35, 40), "next.csv")]) == 40


def test_a_warm_up_file_may_be_repeated_before_each_follow(read_file, write_file):
    history, live = write_file(make_csv(0, 29), "history.csv"), write_file(make_csv(29, 40))
    counts = [read_file(*arguments) for arguments in [(history,), (live, FOLLOW)] * 2]
    assert counts == [29, 40, 40, 40]


@pytest.mark.parametrize("modes", [(TRACE, FOLLOW), (FOLLOW, TRACE)], ids=["trace", "follow"])
def test_another_file_that_overlaps_is_refused(read_file, write_file, modes):
    read_file(write_file(make_csv(0, 29)), modes[0])
    with pytest.raises(InputError, match="new state directory"):
        read_file(write_file(make_csv(20, 40), "other.csv"), modes[1])
    assert read_file(write_file(make_csv(29, 40), "other.csv"), modes[1]) == 40


def test_each_key_of_a_trace_continues_after_its_own_last_link(read_file, write_file):
    path = write_file("t,u,v,site\n10,a,b,east\n20,a,b,west\n90,a,b,east\n")
    assert read_file(path, key="site") == 3
    append_text(path, "30,a,b,west\n5,a,b,north\n")
    assert read_file(path, key="site") == read_file(path, key="site") == 5
    next_path = write_file("t,u,v,site\n40,a,b,west\n95,a,b,east\n", "next.csv")
    assert read_file(next_path, key="site") == 7
    append_text(next_path, "35,a,b,west\n")
    for refused_path in (path, next_path):
        with pytest.raises(InputError, match="precede the last link that was read for their key"):
            read_file(refused_path, key="site")
