"""Each guide runs as written, from the installed wheel, in an empty directory.

The `sh` and `python` blocks run in order. A `python` block that starts with the comment `# NAME.py`
is saved as that file. A `text` block after either kind is its output, where `...` matches any text.
"""

import doctest
import json
import os
import shutil
import subprocess
import sys

import pytest

from support import block_runner
from support.pages import DOCS, GUIDES, ROOT, Block, read_blocks, read_code_blocks

# These run after the last block of a guide.
FINAL_CHECKS = {
    "forecast-guide": """
import polars as pl, pytest
daily_link_count = len(pl.read_csv("school.csv")) / 3
assert len(classes.drop_nulls()) == 24 * 6
assert classes["expected"].sum() == pytest.approx(daily_link_count, rel=0.5)
assert len(pl.read_parquet("days.parquet")) / 20 == pytest.approx(daily_link_count, rel=0.5)
assert len(pl.read_csv("matrix.csv")) == 24 * 6 * 6
assert monday[8].total < 3 * rates.sum(), "the holiday has a rush hour"
""",
}
INITIAL_FILES = {
    "alerts-guide": {"streampred.toml": read_code_blocks(DOCS / "alerts-guide.md", "toml")[0]}
}


def copy_kernel_cache(site_directory):
    """Reuse the checkout's compiled kernels. One is loaded only if its code is identical."""
    for cache_path in (ROOT / "streampred").rglob("__pycache__/*.nbc"):
        target = site_directory / cache_path.relative_to(ROOT)
        if target.parents[1].exists():
            target.parent.mkdir(exist_ok=True)
            shutil.copyfile(cache_path, target)


@pytest.fixture(scope="session")
def site_directory(wheel, tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    options = ["--quiet", "--no-deps", "--no-index", "--no-compile", "--target", directory]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, wheel], check=True)
    copy_kernel_cache(directory)
    return directory


@pytest.fixture
def check_blocks(site_directory, tmp_path, tmp_path_factory):
    """Runs blocks in `tmp_path`, and returns the number of outputs that matched a `text` block."""

    def check_blocks(blocks):
        directory = tmp_path_factory.mktemp("blocks")
        blocks_path, outputs_path = directory / "blocks.json", directory / "outputs.json"
        blocks_path.write_text(json.dumps(blocks))
        arguments = [block_runner.__file__, site_directory, blocks_path, outputs_path]
        result = subprocess.run(
            [sys.executable, "-P", "-W", "error", *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(site_directory)},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        comparisons = [
            (block.text, output)
            for output, block in zip(json.loads(outputs_path.read_text()), blocks[1:], strict=False)
            if block.language == "text" and output is not None
        ]
        for expected, output in comparisons:
            assert matches_output(expected, output), f"expected:\n{expected}\nprinted:\n{output}"
        return len(comparisons)

    return check_blocks


def matches_output(expected, output):
    texts = ("\n".join(map(str.rstrip, text.splitlines())) for text in (expected, output))
    return doctest.OutputChecker().check_output(*texts, doctest.ELLIPSIS)


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_guide_runs_from_the_installed_wheel(page, check_blocks, write_file):
    for name, text in INITIAL_FILES.get(page.stem, {}).items():
        write_file(text, name)
    blocks = [*read_blocks(page), Block("python", FINAL_CHECKS.get(page.stem, ""))]
    has_assertion = any("assert " in text for language, text in blocks if language == "python")
    assert check_blocks(blocks) or has_assertion, "the guide has no result to check"


def test_a_saved_block_is_importable_and_its_wrong_output_fails(check_blocks):
    blocks = [
        Block("python", "# answer.py\nprint(42)\n"),
        Block("python", "import answer\n"),
        Block("text", "41\n"),
    ]
    with pytest.raises(AssertionError, match=r"printed:\s+42"):
        check_blocks(blocks)
