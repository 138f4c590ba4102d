"""A run with a state keeps each window and each rejected record once, across output rotation."""

import shutil

import polars as pl

from support.live import TEN_SECOND_PERSISTENCE
from support.processes import read_text_or_empty


def test_rotation_removal_and_a_kill_repeat_nothing(start_process, write_file, tmp_path):
    path, output_directory = write_file("t,u,v\n1,a,b\n"), tmp_path / "output"
    output_directory.mkdir()
    sinks = ("--to", "output/out.csv", "--rejects", "output/bad.csv")
    arguments = ("run", path, "--follow", *TEN_SECOND_PERSISTENCE, "--state", "state", *sinks)

    def publish_window(start):
        with path.open("a") as file:
            file.write(f"bad{start},a,b\n{start + 5},a,b\n")
        process.wait_until(
            lambda: (
                f"\n{start}," in read_text_or_empty(output_directory / "out.csv")
                and f"bad{start}" in read_text_or_empty(output_directory / "bad.csv")
            )
        )

    process = start_process(*arguments)
    publish_window(10)
    # The rename is atomic, whereas the run could create a file during a removal in place.
    shutil.rmtree(output_directory.rename(tmp_path / "removed"))
    publish_window(20)
    for name in ("out.csv", "bad.csv"):
        (output_directory / name).rename(output_directory / f"{name}.1")
    publish_window(30)
    with path.open("a") as file:  # no window follows, so its position is not recorded
        (output_directory / "bad.csv").rename(output_directory / "bad.csv.2")
        file.write("bad35,a,b\n")
    process.wait_until(lambda: "bad35" in read_text_or_empty(output_directory / "bad.csv"))
    process.force_kill()
    process = start_process(*arguments)
    publish_window(40)
    process.stop_gracefully()

    def read_column(pattern, column):
        return sorted([*pl.read_csv(file)[column] for file in output_directory.glob(pattern)])

    assert read_column("out.csv*", "start") == [20, 30, 40]
    assert read_column("bad.csv*", "record") == [f"bad{t},a,b" for t in (20, 30, 35, 40)]
