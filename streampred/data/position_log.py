"""The bounded log that a source may keep in its position.

A batch's position holds only the lines that the batch adds, so a journal entry does not grow with
the log. The processor's position, and therefore a checkpoint, holds the whole log as pages of text.
"""

from collections.abc import Iterable

from streampred.data.state import State

MAX_LOG_LINES, MAX_LOG_CHARACTERS = 100_000, 32 << 20

_LOG_KEY = "log"
_PAGE_CHARACTERS = 1 << 14


def attach_log_lines(position: State, lines: Iterable[str]) -> State:
    """Return a batch's `position` with `lines`, which contain no newline, to append to the log."""
    return position | {_LOG_KEY: ["".join(f"{line}\n" for line in lines)]}


def read_log_lines(position: State) -> list[str]:
    return "".join(position.get(_LOG_KEY, ())).split("\n")[:-1]


def merge_position(previous: State | None, position: State) -> State:
    """Return a batch's `position`, with the log of `previous` before its own lines if it has a log.

    >>> first, second = attach_log_lines({}, ["a"]), attach_log_lines({}, ["b"])
    >>> read_log_lines(merge_position(first, second))
    ['a', 'b']
    """
    if _LOG_KEY not in position or not (pages := (previous or {}).get(_LOG_KEY)):
        return position
    text = "".join(position[_LOG_KEY])
    if len(pages[-1]) < _PAGE_CHARACTERS:
        return position | {_LOG_KEY: [*pages[:-1], pages[-1] + text]}
    return position | {_LOG_KEY: [*_select_recent_pages(pages), text]}


def _select_recent_pages(pages: list[str]) -> list[str]:
    """Return the fewest last `pages` that reach either limit, or all of them."""
    start, line_count, character_count = len(pages), 0, 0
    while start and line_count < MAX_LOG_LINES and character_count < MAX_LOG_CHARACTERS:
        start -= 1
        line_count += pages[start].count("\n")
        character_count += len(pages[start])
    return pages[start:]
