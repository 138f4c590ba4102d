"""Compiled kernels and threads: the only package that imports numba or llvmlite."""

lazy from streampred.native.arrays import (
    Bytes,
    Float32s,
    Float64s,
    Int32s,
    Int64s,
    Mask,
    Records,
    Slots,
    argsort_descending,
    pad_rows,
    to_int64s,
)
lazy from streampred.native.binding import compile_bound_kernel
lazy from streampred.native.compile_pool import compile_all_kernels
lazy from streampred.native.hash_table import (
    FIRST_KEY,
    FIRST_VALUE,
    KEY_BLOCK_SIZE,
    SECOND_KEY,
    HashTable,
    clear_table,
    count_free_slots,
    find_slot,
    insert_key_block,
    remove_slot_block,
    shift_keys,
)
lazy from streampred.native.hashing import hash_pairs, mix_bits
lazy from streampred.native.intrinsics import (
    FAR_DISTANCE,
    NEAR_DISTANCE,
    add_to_row,
    count_leading_zeros,
    count_ones,
    count_trailing_zeros,
    find_lower_bound,
    load_word,
    prefetch_item,
    to_signed,
    to_unsigned,
)
lazy from streampred.native.jit import compile_inline, compile_kernel
lazy from streampred.native.matrices import NO_FLOOR, apply_layer, multiply_matrices
lazy from streampred.native.process import set_command_name, tune_process
lazy from streampred.native.simd import (
    LANE_COUNT,
    Vector,
    clip_above,
    clip_below,
    load_vector,
    store_vector,
    sum_lanes,
)
lazy from streampred.native.strings import (
    PADDING_BYTES,
    CodedStrings,
    FlatStrings,
    copy_text,
    encode_strings,
    flatten_strings,
)
lazy from streampred.native.threads import run_in_background, run_in_blocks
