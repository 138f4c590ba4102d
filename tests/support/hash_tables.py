import numpy as np

from streampred.native.hash_table import FIRST_VALUE


def assert_table_invariants(table):
    slots = table.get_live_slots()
    assert (table.find_slots(*table.rows[slots, :FIRST_VALUE].T.copy()) == slots).all()
    assert np.count_nonzero(table.buckets) == table.row_count
    assert (table.slot_indices[table.slots] == np.arange(table.capacity)).all()
