"""The different spellings that can stand for one node id."""

import re
import unicodedata

# These patterns are valid both for `re` and for polars.
_LOCAL_PART = r"""[^\s@<>()\[\]{},;:"'\\][^\s@<>()\[\]{},;:"\\]*"""
ADDRESS_PATTERN = rf"{_LOCAL_PART}@[\w-]+(?:\.[\w-]+)*"
# Without a dot in its domain, an id such as U12@DOM1 may be a case-sensitive account name.
INTERNET_ADDRESS_PATTERN = rf"{_LOCAL_PART}@[\w-]+(?:\.[\w-]+)+"


def normalize_address(text: str) -> str:
    """Return `text` in lower case if it is an internet mail address, and otherwise unchanged.

    >>> normalize_address("Ann@X.com"), normalize_address("Ann")
    ('ann@x.com', 'Ann')
    """
    return text.lower() if "@" in text and re.fullmatch(INTERNET_ADDRESS_PATTERN, text) else text


def fold_id(text: str) -> str:
    r"""Return the spelling that is shared by all ids that differ only in case or Unicode form.

    >>> fold_id("ZOE\u0308") == fold_id("Zoë") == "zoë"
    True
    """
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def find_other_spellings(text: str) -> list[str]:
    """Return the other ids that reading an input can make of `text`, the most likely first.

    >>> find_other_spellings("Ann"), find_other_spellings("ann")
    (['ann'], [])
    """
    spellings = dict.fromkeys([text, normalize_address(text), fold_id(text)])
    return list(spellings)[1:]
