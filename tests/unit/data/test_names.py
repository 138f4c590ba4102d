"""Decoding of node keys, and the labels that a batch of links carries."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streampred.data.links import Links
from streampred.data.names import Names
from streampred.data.node_ids import encode_ids, format_id
from streampred_connectors.bounded.ordering import sort_by_time
from streampred_connectors.bounded.pacing import pace_batches

STRING_IDS = st.lists(st.text("aé7", min_size=1, max_size=20), min_size=1, max_size=30)


@given(st.lists(STRING_IDS, min_size=1, max_size=4), st.lists(st.integers(-5, 5), max_size=4))
def test_every_id_is_decoded_from_its_key(batches, integer_ids):
    names = Names()
    for batch in batches:
        names.add_labels(encode_ids(batch)[1])
    ids = integer_ids + [*batch for batch in batches]
    keys = encode_ids(ids)[0]
    assert names.decode_keys(keys).to_list() == list(map(format_id, ids))
    assert names.select_nodes(keys[-1:]).decode_keys(keys[-1:]).to_list() == ids[-1:]
    assert names.decode_keys(keys[:0]).to_list() == []


@given(STRING_IDS, st.slices(30).map(lambda rows: slice(rows.start, rows.stop)), st.booleans())
def test_a_slice_of_a_batch_keeps_its_labels(us, rows, is_compacted):
    vs = [f"not {u}" for u in us]
    batch = Links.from_columns(range(len(us)), us, vs)
    links = (
        (batch.compact_labels() if is_compacted else batch)
        .slice_rows(rows)
        .slice_rows(slice(1, None))
    )
    names = links.build_names()
    actual = list(zip(names.decode_keys(links.u), names.decode_keys(links.v), strict=True))
    assert actual == list(zip(us, vs, strict=True))[rows][1:]


def test_paced_batches_carry_each_label_once():
    link_count = 200_000
    us, vs = ([f"{prefix}{index}" for index in range(link_count)] for prefix in "uv")
    batch = Links.from_columns(np.arange(link_count), us, vs)
    batches = [links for links, _ in pace_batches(sort_by_time([batch]), math.inf)]
    assert len(batches) > 2
    assert sum(len(labels.keys) for links in batches for labels in links.labels) == 2 * link_count
