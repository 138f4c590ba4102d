"""The input options of `Engine.run` that no reader handles alone."""

import polars as pl
import pytest

from streampred import Engine, InputError, inspect
from support.processes import pipe_to_stdin

START = 1_744_623_516
LINKS = [(START + 3600 * hour, hour % 3, 3 + hour % 4) for hour in range(500)]


def run_engine(source, **options):
    engine = Engine("1d", model="persistence")
    return engine, [forecast.top() for forecast in engine.run(source, **options)]


def test_an_iterator_in_another_order_needs_columns():
    reordered = [(u, v, t) for t, u, v in LINKS]
    assert run_engine(iter(reordered), columns="u,v,t")[1] == run_engine(LINKS)[1]
    with pytest.raises(InputError, match="columns"):
        run_engine(iter(reordered))


def test_a_newest_first_pipe_gives_the_forecasts_of_the_file():
    with pipe_to_stdin("".join(f"{t},{u},{v}\n" for t, u, v in reversed(LINKS))):
        engine, forecasts = run_engine("-")
    assert (engine.links, forecasts) == (len(LINKS), run_engine(LINKS)[1])


def test_filtered_rows_of_a_frame_are_counted():
    engine, _ = run_engine(pl.DataFrame(LINKS, ["t", "u", "v"], orient="row"), where="v = 3")
    assert (engine.links, engine.filtered_rows) == (125, 375)


def test_filtered_rows_of_a_resumed_file_are_counted_once(write_file, tmp_path):
    engine = Engine("1d", model="persistence")
    for row_count in (200, 400):
        path = write_file("t,u,v\n" + "".join(f"{t},{u},{v}\n" for t, u, v in LINKS[:row_count]))
        list(engine.run(path, where="v = 3", finish=False))
        engine.save(tmp_path / "state")
        engine = Engine.load(tmp_path / "state")
    assert (engine.links, engine.filtered_rows) == (100, 300)


@pytest.mark.parametrize("row_count", [2, 200])
def test_nul_padding_is_not_part_of_an_id(row_count):
    frame = pl.DataFrame({"t": range(row_count), "u": ["a", "a\0\0"] * (row_count // 2), "v": "b"})
    assert inspect(frame).nodes == 2


@pytest.mark.parametrize("text", ["\udcb3", "a\0"])
def test_an_option_that_is_not_unicode_text_is_refused(text):
    with pytest.raises(InputError, match="Unicode text"):
        inspect(LINKS, missing=text)
