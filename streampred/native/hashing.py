"""Deterministic 64-bit hashes. Checkpoints store their results, so they must not change."""

import numpy as np

from streampred.native.arrays import Int64s
from streampred.native.intrinsics import to_signed
from streampred.native.jit import compile_inline, compile_kernel


@compile_inline
def mix_bits(value: int) -> int:
    """Return the SplitMix64 finaliser of `value`, a bijection on 64-bit integers."""
    bits = np.uint64(value)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return to_signed(bits ^ (bits >> np.uint64(31)))


def hash_pairs(first: Int64s, second: Int64s) -> Int64s:
    """Return a hash of each ordered pair `(first[i], second[i])`."""
    hashes = np.empty(len(first), np.int64)
    _compute_pair_hashes(first, second, hashes)
    return hashes


@compile_kernel
def _compute_pair_hashes(first: Int64s, second: Int64s, hashes: Int64s) -> None:
    for i in range(len(hashes)):
        hashes[i] = mix_bits(first[i] ^ mix_bits(second[i]))
