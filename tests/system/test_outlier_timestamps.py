"""Rows of a finished input whose times are far from all others."""

import json

import pytest

import streampred
from streampred import InputError
from support.input_files import create_frame
from support.streams import read_rows, to_csv

DAY, START = 86400, 1_672_531_200  # 1 January 2023
YEAR, IN_2100 = 365 * DAY, 4_102_444_800
LINKS = [(START + 300 * index, f"n{index % 5}", f"n{5 + index % 3}") for index in range(288)]
OPTIONS = ("--window", "1h", "--model", "persistence")


def insert_times(index, times):
    return [*LINKS[:index], *((t, "x", "y") for t in times), *LINKS[index:]]


@pytest.mark.parametrize("index", [0, 100, 288])
@pytest.mark.parametrize(
    "times",
    [[IN_2100], [0], [START + YEAR], [START - YEAR] * 3, [0, IN_2100, 2 * IN_2100], [0] * 50],
    ids=["2100", "1970", "next year", "previous year", "both sides", "reset clock"],
)
def test_outliers_are_refused_or_rejected(write_file, index, times):
    path, rejects = write_file(to_csv(insert_times(index, times))), []
    with pytest.raises(InputError, match=f"line {index + 2}: time '{times[0]}'.*--keep-outliers"):
        streampred.predict(path, "1h", model="persistence")
    forecast = streampred.predict(path, "1h", model="persistence", on_rejects=rejects.extend)
    assert forecast.start == pytest.approx(LINKS[-1][0], abs=1)
    assert [(reject.position, reject.record) for reject in rejects] == [
        (index + 2 + offset, f"{t},x,y") for offset, t in enumerate(times)
    ]


@pytest.mark.parametrize(
    "times",
    [
        [START + 200 * DAY],
        [START + 2**power * DAY for power in range(13)],
        range(START + 3 * YEAR, START + 3 * YEAR + 30),
        range(200),
    ],
    ids=["one late row", "sparse tail", "second deployment", "another era"],
)
def test_long_gaps_and_sparse_tails_are_accepted(write_file, times):
    assert len(read_rows(write_file(to_csv(insert_times(288, times))))) == 288 + len(times)


@pytest.mark.parametrize(
    "arguments",
    [
        ("predict", *OPTIONS),
        ("run", *OPTIONS),
        ("backtest", *OPTIONS),
        ("metrics", "--start", START, "--end", 2 * IN_2100),
        ("replay", "--speed", "max"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_commands_give_the_result_of_the_other_rows(run_command, write_file, tmp_path, arguments):
    path = write_file(to_csv(LINKS) + "never,x,y\n")
    expected = run_command(*arguments, path, "--rejects", "bad.csv").stdout
    write_file(to_csv([*LINKS, (IN_2100, "x", "y")]))
    assert "line 290" in run_command(*arguments, path, status=2).stderr
    assert run_command(*arguments, path, "--rejects", "bad.csv").stdout == expected
    assert len((tmp_path / "bad.csv").read_text().splitlines()) == 2


def test_a_state_continues_with_the_next_day(run_command, write_file):
    options = (*OPTIONS, "--state", "state", "--rejects", "bad.csv")
    run_command("run", write_file(to_csv(insert_times(9, [IN_2100]))), *options)
    next_day = write_file(to_csv([(t + DAY, u, v) for t, u, v in LINKS]), "next.csv")
    result = run_command("run", next_day, *options)
    assert "576 links, 0 self-loops dropped, 0 late, 1 rejected" in result.stderr


def test_other_bad_rows_are_reported_once_and_a_row_counts_once():
    frame = create_frame([(None, "a", "b"), *insert_times(0, [IN_2100])]).with_columns(n=1000)
    rejects = []
    summary = streampred.inspect(frame, count="n", on_rejects=rejects.extend)
    assert (summary.links, summary.rejected) == (288_000, 2)
    assert [reject.position for reject in rejects] == [1, 2]


def test_the_end_of_an_interval_can_be_an_outlier(write_file):
    rows = [f"{t},{IN_2100 if t == START else t + 20},{u},{v}\n" for t, u, v in LINKS]
    with pytest.raises(InputError, match="line 2: time"):
        streampred.measure(write_file("".join(["start,end,u,v\n", *rows])), 0, 1, every="1d")


@pytest.mark.parametrize(
    ("time", "outlier", "message"),
    [(20230113, 21000115, "line 2: time '2100-01-15"), (44939, 73065, "--time-unit excel")],
)
def test_an_outlier_does_not_turn_dates_into_seconds(write_file, time, outlier, message):
    path = write_file(to_csv([(outlier, "a", "b"), *[(time, "a", "b")] * 30], "date,u,v\n"))
    with pytest.raises(InputError, match=message):
        streampred.predict(path, "1d", model="persistence")


def test_each_key_may_have_its_own_period(write_file):
    rows = [
        *((*link, "recent") for link in LINKS),
        *((t, "a", "b", "relative") for t in range(5)),
        (7, "a", "b", "recent"),
        (IN_2100, "a", "b", "single"),
    ]
    path = write_file("t,u,v,site\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    summary = streampred.inspect(path, key="site")
    assert [row.position for row in summary.outlier_rows] == [295, 296]


def test_inspect_reports_outliers(run_command, write_file):
    write_file(to_csv(insert_times(288, [IN_2100])))
    expected = "2100-01-01 00:00 UTC, on line 290 of links.csv"
    assert expected in run_command("inspect", "links.csv").stdout
    summary = json.loads(run_command("inspect", "links.csv", "--json").stdout)
    assert (summary["links"], summary["outliers"], summary["last"]) == (288, 1, LINKS[-1][0])
    assert summary["outlier_rows"] == [{"file": "links.csv", "position": 290, "time": IN_2100}]
