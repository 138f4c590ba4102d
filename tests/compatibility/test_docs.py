"""The examples in the manual run, and so do those in the manual of each earlier release."""

import re
import shlex
from pathlib import Path

import pytest

import streampred
from support import sites
from support.pages import GUIDES, ROOT, read_code_blocks

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
RELEASED_PAGES = sorted(Path(__file__).with_name("fixtures").glob("release-*/manual/*.md"))


def read_python_examples(page):
    return tuple(read_code_blocks(page, "python"))


def read_command_examples(page):
    """Return the arguments of each `streampred` command that needs no broker."""
    return tuple(
        tuple(shlex.split(line, comments=True)[1:])
        for line in "".join(read_code_blocks(page, "sh")).splitlines()
        if line.startswith("streampred ") and "://" not in line
    )


def collect_examples(read_examples):
    """Return a pytest parameter for each page with examples, except for unchanged copies."""
    ids = {}
    for page in PAGES + RELEASED_PAGES:
        if page not in GUIDES and (examples := read_examples(page)):
            version = page.parents[1].name if page in RELEASED_PAGES else "current"
            ids.setdefault(examples, f"{version}-{page.stem}")
    return [pytest.param(examples, id=test_id) for examples, test_id in ids.items()]


@pytest.mark.parametrize("blocks", collect_examples(read_python_examples))
def test_python_examples_run(blocks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in blocks:
        exec(block, namespace)
    if "scorer" in namespace:
        assert namespace["scores"][-1] > 0
    else:
        assert namespace["page"] if "page" in namespace else namespace["engine"].forecast().top()


def test_readme_example_prints_the_output_shown(capsys):
    [example] = read_code_blocks(ROOT / "README.md", "python")
    [expected] = read_code_blocks(ROOT / "README.md", "text")
    exec(example, {})
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize("commands", collect_examples(read_command_examples))
def test_command_examples_run(commands, run_command, run_subprocess, write_file, tmp_path):
    write_file(sites.to_keyed_csv(sites.KEYED_LINKS), "sites.csv")
    rows = "".join(f"{t},{u},{v}\n" for t, u, v in sites.SITES["lyon"])
    write_file(f"t,u,v\n{rows}", "contacts.csv")
    engine = streampred.Engine("1h", model="ewma")
    engine.update_many([1, 2], ["ann", "cy"], ["bob", "di"])
    engine.save(tmp_path / "DIR")

    for arguments in commands:
        result = (run_subprocess if "--workers" in arguments else run_command)(*arguments)
        if "--to" in arguments:
            assert (tmp_path / arguments[arguments.index("--to") + 1]).stat().st_size
        elif arguments[0] == "forget":
            assert not streampred.Engine.load(tmp_path / "DIR").forget(arguments[1])
        else:
            assert result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#:]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in anchors, f"{path}#{anchor}"


def test_api_reference_covers_every_export():
    reference = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in streampred.__all__ if not re.search(rf"`{name}\b", reference)] == []
