"""Checkpoints store these hashes. The expected values were computed by version 0.1.0."""

import numpy as np
import polars as pl
import pytest

from streampred.data.node_ids import encode_ids, encode_items
from streampred.data.stream_keys import StreamKeys
from streampred.native import encode_strings
from streampred.native.hashing import hash_pairs


@pytest.mark.parametrize("column_type", [list, np.array, pl.Series])
def test_node_keys_are_stable(column_type):
    keys, _ = encode_ids(column_type(["ann", "007", "an id of over 12 bytes", "é", "-7"]))
    assert keys.tolist() == [
        -4023721274607384002,
        1020076514144923377,
        -1688366122910459212,
        2761146234855340968,
        -7,
    ]


def test_item_keys_are_stable():
    assert encode_items([7, "ann"])[0].tolist() == [-5924928595392815175, -5484072718087357327]
    assert encode_items([7])[0].tolist() == [-5924928595392815175]
    assert encode_items([])[0].tolist() == []


def test_stream_key_hashes_are_stable():
    hashes = StreamKeys.from_column(pl.Series(["a", "7"])).compute_hashes()
    assert hashes.tolist() == [-8420856123698657227, 7655465419508447803]


def test_pair_hashes_are_stable():
    hashes = hash_pairs(np.array([1, 2]), np.array([2, 1]))
    assert hashes.tolist() == [4522410275139603566, -1211274664761577749]


@pytest.mark.parametrize("column_type", [list, pl.Series])
def test_a_null_byte_in_an_id_is_escaped(column_type):
    _, labels = encode_ids(column_type(["a\0b", "c"]))
    assert labels.to_list() == ["a\\x00b", "c"]


@pytest.mark.parametrize("distinct_count", [3, 70_000, 200_000])
def test_a_dictionary_encoded_column_has_the_keys_and_labels_of_its_rows(distinct_count):
    numbers = np.sort(np.arange(200_000) % distinct_count)
    words = pl.Series([f"n{'ode-with-a-long-id' * (i % 2)}{i}" for i in range(distinct_count)])
    ids = pl.concat([words.gather(numbers), words.gather(numbers[:99]).slice(7)], rechunk=False)
    for encode in (encode_ids, encode_items):
        keys, labels = encode(encode_strings(ids))
        assert (keys == encode(ids)[0]).all()
        id_by_key = dict(zip(labels.keys.tolist(), labels.to_list(), strict=True))
        assert [id_by_key[key] for key in keys.tolist()] == ids.to_list()
    assert distinct_count > 3 or len(labels.keys) == 4  # three in the first chunk, one in the other
