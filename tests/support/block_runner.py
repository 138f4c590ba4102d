"""Runs a guide's blocks in the working directory, as a reader would.

The arguments are the directory of the installation, a JSON file of `[language, text]` blocks, and
the JSON file to which to write what each block printed.
"""

import io
import json
import re
import shlex
import subprocess
import sys
import types
from contextlib import redirect_stdout
from pathlib import Path

import streampred
import streampred_connectors


def run_commands(text, executable):
    """Run each `streampred` command that needs no broker, and return their output."""
    output = ""
    for line in text.replace("\\\n", " ").splitlines():
        if not line.startswith("streampred ") or "://" in line:
            continue
        arguments = shlex.split(line, comments=True)[1:]
        stdout = subprocess.check_output([executable, *arguments], text=True)
        assert stdout or Path(arguments[arguments.index("--to") + 1]).stat().st_size, line
        output += stdout
    return output


def run_python(text, module):
    """Execute `text` in `module` and return its output, or save it if it starts with its name."""
    with redirect_stdout(io.StringIO()) as output:
        if match := re.match(r"# (\w+\.py)\n", text):
            Path(match[1]).write_text(text)
            sys.path_importer_cache.pop(str(Path.cwd()), None)
        else:
            exec(text, vars(module))
    return output.getvalue()


def main(site_directory, blocks_path, outputs_path):
    for package in (streampred, streampred_connectors):
        assert Path(package.__file__).is_relative_to(site_directory), package.__file__
    sys.path.insert(0, str(Path.cwd()))
    # pickle finds a block's classes in this module.
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    outputs = []
    for language, text in json.loads(blocks_path.read_text()):
        try:
            if language == "sh":
                outputs.append(run_commands(text, site_directory / "bin" / "streampred"))
            else:
                outputs.append(run_python(text, module) if language == "python" else None)
        except Exception as error:
            error.add_note(f"In the block:\n{text}")
            raise
    outputs_path.write_text(json.dumps(outputs))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
