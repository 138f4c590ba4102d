"""Fast scans of a text chunk. The kernels use only 8-bit arithmetic, so they vectorize fully."""

import numpy as np

from streampred.native import Bytes, compile_kernel

_SPACE = np.uint8(ord(" "))
_BLOCK_BYTES = 128  # small enough that an 8-bit counter cannot overflow


def count_characters(chunk: bytes, character: str) -> int:
    return _count_bytes(np.frombuffer(chunk, np.uint8), np.uint8(ord(character)))


def normalize_spaces(chunk: bytes) -> bytes:
    text = np.frombuffer(chunk, np.uint8)
    is_redundant = text == _SPACE
    is_redundant[1:] &= text[:-1] <= _SPACE
    return bytes(text[~is_redundant].data).replace(b" \n", b"\n").replace(b" \r", b"\r")


@compile_kernel
def _count_bytes(text: Bytes, value: np.uint8) -> int:
    total, tail_start = 0, len(text) // _BLOCK_BYTES * _BLOCK_BYTES
    for start in range(0, tail_start, _BLOCK_BYTES):
        block, match_count = text[start:], np.uint8(0)
        for i in range(_BLOCK_BYTES):
            match_count = np.uint8(match_count + (block[i] == value))
        total += int(match_count)
    for byte in text[tail_start:]:
        total += byte == value
    return total
