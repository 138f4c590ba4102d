import json

import numpy as np
import pytest
from hypothesis import given

import streampred
from streampred.data import Links
from streampred.evaluation.inspection.summary import ActivityHistogram
from support.streams import draw_sorted_links, simulate_school, to_csv


@given(draw_sorted_links())
def test_counts_match_the_input(links):
    links = [*links, (links[0][0] + 7, 1, 2)]
    valid_links = [link for link in links if link[1] != link[2]]
    summary = streampred.inspect(links[::-1]).to_dict()
    assert (summary["links"], summary["self_loops"]) == (
        len(valid_links),
        len(links) - len(valid_links),
    )
    assert summary["nodes"] == len({node for link in valid_links for node in link[1:]})
    assert summary["pairs"] == len({frozenset(link[1:]) for link in valid_links})
    assert (summary["first"], summary["last"]) == (min(valid_links)[0], max(valid_links)[0])
    assert sum(summary["activity"]) == len(valid_links)


def test_inspect_reports_tick_gaps_and_suggested_window(run_command, write_file):
    links = simulate_school(nodes=200)
    path = write_file(to_csv(links))
    summary = json.loads(run_command("inspect", path, "--json").stdout)
    times = np.unique([t for t, _, _ in links])
    gaps = [[int(times[n]), int(times[n + 1])] for n in np.flatnonzero(np.diff(times) > 40_000)]
    assert (summary["tick"], summary["gaps"], summary["window"]) == (20, gaps, "15m")
    stdout = run_command("inspect", path).stdout
    assert all(text in stdout for text in ("columns t,u,v", f"{len(links):,}", "█", "--window 15m"))


def test_gaps_stay_exact_when_bins_widen():
    times_us = np.random.default_rng(0).permutation(np.r_[0:90_000, 500_000:600_000] * 7)
    activity = ActivityHistogram()
    for batch in np.array_split(times_us, 5):
        activity.add_links(Links(batch, batch, batch))
    assert len(activity.counts) <= 1 << 14
    assert activity.find_longest_gaps_us(3) == [(89_999 * 7, 500_000 * 7)]


@pytest.mark.parametrize("command", ["backtest", "predict", "run"])
def test_window_outside_tick_and_span_logs_a_warning(run_command, write_file, command):
    arguments = (
        command,
        write_file(to_csv(simulate_school(days=1))),
        "--model",
        "persistence",
        "--window",
    )
    assert "shorter than the data's tick of 20s" in run_command(*arguments, "15s").stderr
    assert "longer than the data's span of 9" in run_command(*arguments, "1d").stderr
    assert "the data's" not in run_command(*arguments, "1h").stderr
