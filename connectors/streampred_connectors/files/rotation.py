"""The names that log rotation gives to a file."""

import re
from contextlib import suppress
from pathlib import Path


def list_rotated_files(path: Path) -> list[Path]:
    """Return the siblings of `path` named like links.csv.1 or links-20240101.csv, oldest first."""
    stem, suffix = map(re.escape, (path.stem, path.suffix))
    tag = r"[._-](\d[\d._T-]*|old)"
    pattern = re.compile(f"{stem}({suffix}{tag}|{tag}{suffix})")
    mtimes_ns: dict[Path, int] = {}
    for sibling in path.parent.glob("*"):
        with suppress(FileNotFoundError):  # rotated again meanwhile
            if pattern.fullmatch(sibling.name):
                mtimes_ns[sibling] = sibling.stat().st_mtime_ns
    return sorted(mtimes_ns, key=mtimes_ns.__getitem__)
