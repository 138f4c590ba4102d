"""The pages of the manual, and their fenced blocks."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
# These pages create their own data. tests/system/test_guides.py runs them.
GUIDES = sorted(
    page
    for page in DOCS.glob("*.md")
    if page.stem.endswith("-guide")
    or page.stem in ("compare", "ecosystem", "features", "own-models")
)


class Block(NamedTuple):
    language: str
    text: str


def read_blocks(page):
    return [Block(*match) for match in re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.S)]


def read_code_blocks(page, language):
    return [block.text for block in read_blocks(page) if block.language == language]
