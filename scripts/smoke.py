"""Install the wheel without extras and with each extra alone, and run a command that needs it."""

import json
import re
import signal
import subprocess
import sys
import tempfile
import tomllib
import urllib.request
import venv
from pathlib import Path

import brokers

ROOT = Path(__file__).parents[1]
BASE_COMMANDS = [
    "simulate --days 2 --nodes 30 --to links.csv",
    "backtest links.csv --window 1h --report report.html",
    "run links.csv --window 1h --state state --to forecasts.parquet",
]
# Without its extra, each command must fail with an installation hint.
COMMANDS_BY_EXTRA = {
    "cluster": "backtest links.csv --window 1h --workers 1",
    "communities": "backtest links.csv --window 4h --model community --detector demon",
    "infomap": "communities links.csv --snapshots 5 --detector infomap",
    "mqtt": "replay links.csv --speed max --pack 100 --to {mqtt}",
    "web": "demo --serve 127.0.0.1:0",
}
# These extras serve methods of a forecast, and no command.
METHODS_BY_EXTRA = {"networkx": "to_networkx", "pandas": "to_pandas"}
METHOD_SCRIPT = """
import sys, streampred
[forecast] = streampred.Engine(60).update_many([1, 61], ["ann", "cy"], ["bob", "di"])
try:
    getattr(forecast, sys.argv[1])()
except streampred.InputError as error:
    print(error, file=sys.stderr)
    sys.exit(2)
"""
DEVELOPMENT_EXTRAS = {"all", "lint", "test"}


def run_program(*arguments: object, directory: Path, expected_status: int = 0) -> str:
    """Return the program's stderr; exit if it prints a traceback or has another status."""
    command_line = list(map(str, arguments))
    result = subprocess.run(command_line, cwd=directory, capture_output=True, text=True)
    if result.returncode != expected_status or "Traceback" in result.stderr:
        sys.exit(f"{' '.join(command_line)} exited with {result.returncode}:\n{result.stderr}")
    return result.stderr


def list_installed_packages(pip: Path) -> set[str]:
    return set(subprocess.check_output([pip, "freeze"], text=True).splitlines())


def check_server(executable: Path, directory: Path) -> None:
    arguments = [executable, "demo", "--serve", "127.0.0.1:0"]
    with subprocess.Popen(arguments, cwd=directory, stderr=subprocess.PIPE, text=True) as process:
        url = re.search(r"http\S+", process.stderr.readline())[0]
        open_url = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        try:
            brokers.wait_until(lambda: json.load(open_url(f"{url}/api/status"))["stream"])
            for path in (
                "",
                "static/charts.js",
                "static/swagger-ui/swagger-ui.css",
                "docs",
                "metrics",
            ):
                open_url(f"{url}/{path}").close()
        finally:
            process.send_signal(signal.SIGTERM)


def check_installations(directory: Path, mqtt_url: str) -> None:
    build_arguments = ["-m", "hatchling", "build", "-t", "wheel", "-d", directory]
    run_program(sys.executable, *build_arguments, directory=ROOT)
    [wheel] = directory.glob("*.whl")
    venv.create(directory / "venv", with_pip=True)
    pip, executable = directory / "venv/bin/pip", directory / "venv/bin/streampred"
    run_program(pip, "install", "--no-compile", wheel, directory=directory)
    base_packages = list_installed_packages(pip)
    for command in BASE_COMMANDS:
        run_program(executable, *command.split(), directory=directory)
    print("no extra: passed", flush=True)
    arguments_by_extra = {
        extra: [executable, *command.format(mqtt=mqtt_url).split()]
        for extra, command in COMMANDS_BY_EXTRA.items()
    } | {
        extra: [directory / "venv/bin/python", "-c", METHOD_SCRIPT, method]
        for extra, method in METHODS_BY_EXTRA.items()
    }
    for extra, arguments in arguments_by_extra.items():
        if "pip install" not in run_program(*arguments, directory=directory, expected_status=2):
            sys.exit(f"without the extra {extra}, the error has no installation hint")
        run_program(pip, "install", "--no-compile", f"{wheel}[{extra}]", directory=directory)
        if extra == "web":
            check_server(executable, directory)
        else:
            run_program(*arguments, directory=directory)
        print(f"{extra}: passed", flush=True)
        names = [line.split("==")[0] for line in list_installed_packages(pip) - base_packages]
        run_program(pip, "uninstall", "--yes", *names, directory=directory)


def main() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"].keys() - DEVELOPMENT_EXTRAS
    if untested_extras := extras - COMMANDS_BY_EXTRA.keys() - METHODS_BY_EXTRA.keys():
        sys.exit(f"COMMANDS_BY_EXTRA has no command for the extra {min(untested_extras)}")
    with tempfile.TemporaryDirectory() as directory, brokers.Mosquitto(Path(directory)) as broker:
        check_installations(Path(directory), broker.get_url("links"))


if __name__ == "__main__":
    main()
