"""The reader for a small table that an option names, such as the groups or the calendar."""

import json
import re

from streampred.errors import InputError
from streampred_connectors.bounded.tables import SAMPLE_ROW_COUNT
from streampred_connectors.files.compression import open_decompressed
from streampred_connectors.files.layout import (
    SEPARATORS,
    WHITESPACE,
    blank_comments,
    split_rows,
)
lazy from streampred_connectors.files.spreadsheets import WORKBOOK_MAGIC, convert_sheet_to_csv

_MAX_FILE_BYTES = 256 << 20

type NumberedRows = list[tuple[int, list[str]]]  # line number and fields


def read_table_text(path: str, option: str) -> str:
    """Return the text of the file that `option` names. A spreadsheet is converted to CSV."""
    with open_decompressed(path) as (stream, _):
        content = stream.read(_MAX_FILE_BYTES + 1)
    if len(content) > _MAX_FILE_BYTES:
        raise InputError(f"a {option} file must not exceed {_MAX_FILE_BYTES >> 20} MB")
    if content.startswith(WORKBOOK_MAGIC):
        return convert_sheet_to_csv(content, None)[1]
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise InputError(
            "the file is not Unicode text, and --encoding applies only to the links: save it as"
            " CSV in UTF-8"
        ) from None
    if "\0" in text or re.match(r'\s*(\[\s*[\[{]|\{\s*")', text):
        raise InputError(f"a {option} file is delimited text or a spreadsheet: save it as CSV")
    return text


def split_table(text: str) -> NumberedRows:
    """Split `text` at the first of `SEPARATORS` that most lines contain."""
    lines = blank_comments(re.split(r"\r*\n|\r", text.lstrip("\ufeff")))
    sample = [re.sub(r'"[^"]*"', "", line) for line in lines[:SAMPLE_ROW_COUNT] if line.strip()]
    frequent_separators = (
        separator
        for separator in SEPARATORS
        if 2 * sum(separator in line for line in sample) > len(sample)
    )
    return list(split_rows(lines, next(frequent_separators, WHITESPACE), 1))
