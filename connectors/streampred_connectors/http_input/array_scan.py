"""The fast path that converts lines of JSON arrays to lines of objects."""

from collections.abc import Sequence

import numpy as np

from streampred.native import Bytes, Int64s, compile_kernel

_NEWLINE, _QUOTE, _BACKSLASH, _COMMA = b'\n"\\,'
_OPEN_ARRAY, _CLOSE_ARRAY, _CLOSE_OBJECT, _OPEN_OBJECT = b"[]}{"


def insert_keys(text: bytes, line_count: int, prefixes: Sequence[bytes]) -> bytes | None:
    r"""Put each of `prefixes` in place of the bracket or the comma before an array's element.

    Return None unless each line of `text` is a flat array with one element for each prefix.

    >>> insert_keys(b'[1,"a,b"]\n', 1, [b'{"t":', b',"u":'])
    b'{"t":1,"u":"a,b"}\n'
    """
    starts = np.cumulative_sum([*map(len, prefixes)], include_initial=True)
    output = np.empty(len(text) + line_count * starts[-1], np.uint8)
    prefix_text = np.frombuffer(b"".join(prefixes), np.uint8)
    size = _insert_keys(np.frombuffer(text, np.uint8), line_count, prefix_text, starts, output)
    return None if size < 0 else output[:size].tobytes()


@compile_kernel
def _insert_keys(
    text: Bytes, line_count: int, prefixes: Bytes, starts: Int64s, output: Bytes
) -> int:
    """Return the size of the output, or -1. `text` has `line_count` newlines."""
    offset = size = 0
    for _ in range(line_count):
        for element in range(len(starts) - 1):
            if text[offset] != (_COMMA if element else _OPEN_ARRAY):
                return -1
            for index in range(starts[element], starts[element + 1]):
                output[size], size = prefixes[index], size + 1
            offset, is_quoted, is_escaped = offset + 1, False, False
            while is_quoted or (text[offset] != _COMMA and text[offset] != _CLOSE_ARRAY):
                byte = text[offset]
                if byte == _NEWLINE or (not is_quoted and byte in (_OPEN_ARRAY, _OPEN_OBJECT)):
                    return -1
                is_quoted ^= byte == _QUOTE and not is_escaped
                is_escaped = byte == _BACKSLASH and not is_escaped
                output[size], size, offset = byte, size + 1, offset + 1
        if text[offset] != _CLOSE_ARRAY or text[offset + 1] != _NEWLINE:
            return -1
        output[size], output[size + 1] = _CLOSE_OBJECT, _NEWLINE
        size, offset = size + 2, offset + 2
    return size
