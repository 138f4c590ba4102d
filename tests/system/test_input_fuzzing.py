"""Random links, corrupt files and arbitrary bytes, in every file and compression format."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streampred
from fuzz import Fuzzer
from fuzz_targets import TARGETS, Target
from streampred import InputError
from support.input_files import (
    COMPRESSORS,
    LINK_LISTS,
    START_TIME,
    encode_links,
)
from support.streams import read_rows


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet", "xlsx"])
@settings(max_examples=40)
@given(links=LINK_LISTS, compress=st.sampled_from(COMPRESSORS))
def test_round_trip(write_file, tmp_path, suffix, links, compress):
    assert (
        read_rows(
            write_file(compress(encode_links(links, suffix, tmp_path)), "unnamed"), chunk_bytes=200
        )
        == links
    )


def assert_inspected_or_rejected(path):
    """Fail unless `inspect` finds links in `path` or raises an `InputError` that names it."""
    try:
        is_handled = streampred.inspect(path).links > 0
    except InputError as error:
        is_handled = path.name in str(error)
    assert is_handled


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_corrupt_files_are_read_or_rejected(write_file, tmp_path, suffix):
    content = encode_links([(START_TIME, "a", "b"), (START_TIME + 1.5, "7", "c")], suffix, tmp_path)
    rng = np.random.default_rng(0)

    def corrupt_bytes(data):
        offset, deleted_count = rng.integers(len(data) + 1), rng.choice([0, 1, 6, 10**6])
        return data[:offset] + rng.bytes(rng.integers(7)) + data[offset + deleted_count :]

    for compress in COMPRESSORS * 13:
        assert_inspected_or_rejected(write_file(compress(corrupt_bytes(content))))
        assert_inspected_or_rejected(write_file(corrupt_bytes(compress(content))))


@settings(max_examples=300)
@given(st.binary(max_size=200))
def test_arbitrary_binary_files_are_read_or_rejected(write_file, data):
    assert_inspected_or_rejected(write_file(data))


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds_of_each_fuzz_target_pass(tmp_path, name):
    fuzzer = Fuzzer(TARGETS[name], tmp_path)
    fuzzer.run_campaign(0)
    assert fuzzer.branches
    assert not fuzzer.failures


def test_the_fuzzer_saves_a_minimized_failure(tmp_path):
    def parse_content(case, path):
        if "!" in case.get("content", ""):
            raise pl.exceptions.PanicException("a planted fault")
        raise InputError("bad input")

    seeds = [{"content": "a,b"}, {"content": "a,!,b", "split": ";"}, {"content": "!!"}]
    fuzzer = Fuzzer(Target(parse_content, seeds, {}), tmp_path)
    fuzzer.run_campaign(0.05)
    assert [path.read_text() for path in fuzzer.failures.values()] == ['{"content": "!"}']
