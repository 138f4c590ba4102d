"""Update the bundled JavaScript libraries to their latest releases. It requires npm.

D3 is reduced to the functions that the charts call, so run this after using a new one.
"""

import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
CHARTS_DIRECTORY = ROOT / "streampred/reports/static/charts"
D3_DIRECTORY = ROOT / "streampred/reports/static/d3"
D3_PACKAGES = [
    f"d3-{name}"
    for name in ("array", "brush", "force", "format", "scale", "selection", "shape", "time")
]
# The files to copy from each package, and their destination.
COPIED_FILES = {
    "swagger-ui-dist": (
        ROOT / "streampred/web/static/swagger-ui",
        [
            "swagger-ui-bundle.js",
            "swagger-ui-bundle.js.LICENSE.txt",
            "swagger-ui.css",
            "LICENSE",
            "NOTICE",
        ],
    ),
    "axe-core": (
        ROOT / "tests/support/axe-core",
        ["axe.min.js", "LICENSE", "LICENSE-3RD-PARTY.txt"],
    ),
}


def list_d3_names() -> list[str]:
    source = "".join(path.read_text() for path in CHARTS_DIRECTORY.glob("*.js"))
    return sorted(set(re.findall(r"\bd3\.(\w+)", source)))


def format_release(package_directory: Path) -> str:
    manifest = json.loads((package_directory / "package.json").read_text())
    return f"{manifest['name']} {manifest['version']}"


def bundle_d3(directory: Path) -> None:
    (directory / "d3.js").write_text("".join(f'export * from "{name}";' for name in D3_PACKAGES))
    (directory / "entry.js").write_text(f'export {{{",".join(list_d3_names())}}} from "./d3.js";')
    options = ["--bundle", "--minify", "--global-name=d3", "--metafile=meta.json"]
    command = ["npx", "esbuild", "entry.js", *options, "--outfile=d3.min.js"]
    subprocess.run(command, cwd=directory, check=True)
    inputs = json.loads((directory / "meta.json").read_text())["outputs"]["d3.min.js"]["inputs"]
    packages = {directory.joinpath(*Path(path).parts[:2]) for path in inputs if "/" in path}
    licences = [
        f"{format_release(package)}\n\n{(package / 'LICENSE').read_text()}"
        for package in sorted(packages)
    ]
    D3_DIRECTORY.mkdir(exist_ok=True)
    (D3_DIRECTORY / "LICENSE").write_text("\n\n".join(licences))
    shutil.copy(directory / "d3.min.js", D3_DIRECTORY)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        packages = ["esbuild", *D3_PACKAGES, *COPIED_FILES]
        command = ["npm", "install", "--ignore-scripts", "--prefix", name, *packages]
        subprocess.run(command, check=True)
        bundle_d3(directory)
        for package, (destination, file_names) in COPIED_FILES.items():
            source = directory / "node_modules" / package
            destination.mkdir(exist_ok=True)
            (destination / "VERSION").write_text(f"{format_release(source)}\n")
            for file_name in file_names:
                shutil.copy(source / file_name, destination)


if __name__ == "__main__":
    main()
