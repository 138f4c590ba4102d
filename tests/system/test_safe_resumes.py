"""Runs with a state directory after a wrong option, an outage or a wrong clock."""

import io
import re

import polars as pl
import pytest

from brokers import encode_links
from support.live import TEN_SECOND_PERSISTENCE
from support.processes import read_text_or_empty
from support.sites import to_json_lines

LINKS = [(t, f"a{t % 5}", f"b{t % 3}") for t in range(200)]
WITH_STATE = (*TEN_SECOND_PERSISTENCE, "--state", "state")


def to_site_lines(links, key="x"):
    return to_json_lines(*[(key, *link) for link in links])


def read_starts(csv_text):
    return pl.read_csv(io.StringIO(csv_text))["start"].unique(maintain_order=True).to_list()


@pytest.mark.parametrize("key_options", [(), ("--key", "site")])
def test_a_wrong_field_name_fails_and_consumes_nothing(kafka, run_command, key_options):
    topic = kafka.create_topic()
    arguments = "run", kafka.get_url(topic), *WITH_STATE, "--until-end", *key_options
    for count in (30, 60):  # on a new state, and on one that has a position
        kafka.send_values(topic, to_site_lines(LINKS[count - 30 : count]).encode().splitlines())
        assert "no link" in run_command(*arguments, "--time", "when", status=2).stderr
        assert f"{count} links" in run_command(*arguments).stderr


def test_a_few_bad_records_do_not_fail_a_resumed_run(kafka, run_command):
    topic = kafka.create_topic()
    arguments = "run", kafka.get_url(topic), *WITH_STATE, "--until-end"
    for records in (encode_links(LINKS[:30]), [b"bad"], []):
        kafka.send_values(topic, records)
        summary = run_command(*arguments).stderr.splitlines()[-1]
    assert "30 links, 0 self-loops dropped, 0 late, 1 rejected" in summary


def test_a_partition_that_had_ended_continues_in_its_own_windows(kafka, run_command, tmp_path):
    topic = kafka.create_topic(2)
    arguments = "run", kafka.get_url(topic), *WITH_STATE, "--until-end", "--to", "out.csv"
    kafka.send_values(topic, encode_links(LINKS[::2]))
    kafka.send_values(topic, encode_links(LINKS[1:30:2]), first_partition=1)
    run_command(*arguments)
    assert read_starts((tmp_path / "out.csv").read_text()) == list(range(10, 200, 10))
    published = (tmp_path / "out.csv").read_text()
    kafka.send_values(topic, encode_links(LINKS[31::2]), first_partition=1)
    assert re.search("200 links.* 0 late.* over 18 scored", run_command(*arguments).stderr)
    assert (tmp_path / "out.csv").read_text() == published


def test_an_offline_sites_backlog_is_not_late(start_process, write_file, tmp_path):
    path = write_file(to_site_lines([(t / 10, u, v) for t, u, v in LINKS[:10]]), "links.jsonl")
    options = "--window", 0.5, "--model", "ewma", "--key", "site", "--idle", 0.5, "--to", "out.csv"
    process = start_process("run", path, "--follow", *options)
    process.wait_until(lambda: "x,2.5," in read_text_or_empty(tmp_path / "out.csv"))
    with path.open("a") as file:
        file.write(to_site_lines([(t / 10, u, v) for t, u, v in LINKS[10:]]))
    process.wait_until(lambda: "x,19.5," in read_text_or_empty(tmp_path / "out.csv"))
    process.stop_gracefully()
    assert "200 links, 0 self-loops dropped, 0 late" in process.log
    assert pl.read_csv(tmp_path / "out.csv").select("start", "u", "v").is_unique().all()


def test_a_lagging_key_of_a_grown_file_is_not_late(run_command, write_file):
    text = to_site_lines(LINKS[:15], "west") + to_site_lines(LINKS, "east")
    arguments = "run", write_file(text, "links.jsonl"), *WITH_STATE, "--key", "site"
    run_command(*arguments)
    write_file(text + to_site_lines(LINKS[15:], "west"), "links.jsonl")
    assert "400 links, 0 self-loops dropped, 0 late" in run_command(*arguments).stderr


def test_a_keyed_journal_is_replayed_under_its_own_lateness(start_process, run_command, tmp_path):
    delayed = sorted(LINKS[:100], key=lambda link: link[0] + 15 * (link[0] % 7 == 0))
    arguments = "run", "-", *WITH_STATE, "--key", "site", "--to", "out.csv"
    process = start_process(*arguments, "--lateness", 20)
    process.write_stdin(to_site_lines(delayed))
    process.wait_until(lambda: "x,70," in read_text_or_empty(tmp_path / "out.csv"))
    process.force_kill()
    result = run_command(*arguments, "--lateness", 0)
    assert "100 links, 0 self-loops dropped, 0 late" in result.stderr


@pytest.mark.parametrize("key_options", [(), ("--key", "site")])
def test_a_clock_is_set_back_across_restarts(run_command, key_options):
    wrong_links = [(t + 10**8, u, v) for t, u, v in LINKS[50:80]]
    for links in (LINKS[:50], wrong_links, LINKS[80:82], LINKS[82:]):
        arguments = "run", "-", *WITH_STATE, *key_options
        result = run_command(*arguments, input=to_site_lines(links))
    assert "set back" in result.stderr
    assert "170 links, 0 self-loops dropped, 0 late, 30 rejected" in result.stderr
    assert read_starts(result.stdout)[-11:] == list(range(90, 200, 10))
