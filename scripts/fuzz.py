"""Fuzz a group of parsers, and save each input that raises anything but InputError.

Coverage comes from sys.monitoring, because atheris does not support Python 3.15.
"""

import argparse
import faulthandler
import json
import logging
import random
import re
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType

from fuzz_targets import TARGETS, Case, Target
from streampred.errors import InputError

_PACKAGE_PATTERN = re.compile(r"[\\/]streampred(_connectors)?[\\/]")
_MAX_FIELD_LENGTH = 4096
_TIMEOUT_S, _FIRST_TIMEOUT_S = 30, 600  # the seeds may have to compile kernels
_TOKENS = [
    *"\0\t\n\r \"#%',-./:;<>@[\\]{|}\xff",
    *(text.encode().decode("latin-1") for text in "\ufeff\u00a0\u2028\u00b2\u0663\u0130\U0001f600"),
    *("\r\n", "\\ud800", "null", "NaN", "inf", "1e400", "-1", "0", "60", "9999", "9" * 19),
    *("9223372036854775807", "-9223372036854775808", "9" * 400),
]


class Fuzzer:
    """Mutates the cases that reached new branches. Failures are grouped by their location."""

    def __init__(self, target: Target, output_directory: Path, seed: int = 0) -> None:
        self._target, self._output_directory = target, output_directory
        self._random, self._field_seeds = random.Random(seed), target.collect_field_values()
        self._tokens = sorted(
            {
                *re.findall(r"%?\w+", value, re.ASCII)
                for values in self._field_seeds.values()
                for value in values
            }
        )
        self.corpus, self.execution_count = list(target.seeds), 0
        self.branches: set[tuple[CodeType, int, int]] = set()
        self.failures: dict[str, Path] = {}

    def run_campaign(self, duration_s: float) -> None:
        self._output_directory.mkdir(parents=True, exist_ok=True)
        with self._record_branches():
            for case in self._target.seeds:
                self.check_case(case, _FIRST_TIMEOUT_S)
            deadline = time.monotonic() + duration_s
            while time.monotonic() < deadline:
                case, branch_count = self._mutate_case(), len(self.branches)
                if self.check_case(case) and len(self.branches) > branch_count:
                    self.corpus.append(case)

    def check_case(self, case: Case, timeout_s: float = _TIMEOUT_S) -> bool:
        """Return whether `case` passes. Minimize and save it if it fails in a new location."""
        if not (failure := self._find_failure(case, timeout_s)):
            return True
        location, report = failure
        if location not in self.failures:
            path = self._output_directory / f"failure-{len(self.failures) + 1}.json"
            self.failures[location] = path
            path.write_text(text := json.dumps(self._minimize_case(case, location)))
            print(f"{report}{path}: {text}\n", file=sys.stderr)
        return False

    def _find_failure(self, case: Case, timeout_s: float = _TIMEOUT_S) -> tuple[str, str] | None:
        """Run `case`, and return the location and the traceback of its failure, if it has one."""
        self.execution_count += 1
        # A hang or a crash in native code ends the process, which leaves this file behind.
        (running_path := self._output_directory / "running.json").write_text(json.dumps(case))
        faulthandler.dump_traceback_later(timeout_s, exit=True, file=sys.__stderr__)
        try:
            self._target.run_case(case, self._output_directory / "input")
        except InputError:
            pass
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a panic in polars is not an Exception
            frames = traceback.extract_tb(error.__traceback__)
            frame = ([frame for frame in frames if _is_measured(frame.filename)] or frames)[-1]
            location = f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
            return location, traceback.format_exc()
        finally:
            faulthandler.cancel_dump_traceback_later()
            running_path.unlink()
        return None

    def _minimize_case(self, case: Case, location: str) -> Case:
        def has_same_failure(candidate: Case) -> bool:
            failure = self._find_failure(candidate)
            return failure is not None and failure[0] == location

        for name in list(case):
            if has_same_failure(candidate := {key: case[key] for key in case if key != name}):
                case = candidate
                continue
            length = len(case[name])
            while (length := length // 2) and length * 100 > len(case[name]):
                for start in reversed(range(0, len(case[name]), length)):
                    value = case[name][:start] + case[name][start + length :]
                    case = case | {name: value} if has_same_failure(case | {name: value}) else case
        return case

    def _mutate_case(self) -> Case:
        choose = self._random.choice
        case = dict(choose(self.corpus))
        for _ in range(choose((1, 1, 2, 4))):
            name = choose(list(self._field_seeds))
            if not case or self._random.random() < 0.15:
                case[name] = choose(self._field_seeds[name])
            elif self._random.random() < 0.05:
                del case[choose(list(case))]
            else:  # longer fields are mutated more often
                [name] = self._random.choices(list(case), [len(v) + 10 for v in case.values()])
                case[name] = self._mutate_text(case[name], choose(self._field_seeds[name]))
        return case

    def _mutate_text(self, text: str, other_text: str) -> str:
        choose, start = self._random.choice, self._random.randint(0, len(text))
        end = start + choose((0, 0, 1, 1, 2, 4, 16, 256))
        other_start = self._random.randint(0, len(other_text))
        replacement = choose(
            (
                "",
                chr(self._random.randrange(256)),
                str(self._random.randrange(10)),
                choose(_TOKENS),
                choose(_TOKENS) * choose((1, 2, 50)),
                choose(self._tokens),
                text[start:end] * choose((2, 50)),
                other_text[other_start : other_start + choose((4, 16, 256))],
            )
        )
        if self._random.random() < 0.15 and (words := re.findall(r"\w+|\W", text)):
            return text.replace(choose(words), replacement)[:_MAX_FIELD_LENGTH]  # in every row
        return (text[:start] + replacement + text[end:])[:_MAX_FIELD_LENGTH]

    @contextmanager
    def _record_branches(self) -> Iterator[None]:
        def record_branch(code: CodeType, offset: int, destination: int = -1) -> object:
            if _is_measured(code.co_filename):
                self.branches.add((code, offset, destination))
            return monitoring.DISABLE  # so a known branch costs nothing

        monitoring, tool = sys.monitoring, sys.monitoring.OPTIMIZER_ID
        events = [
            getattr(monitoring.events, name) for name in ("PY_START", "BRANCH_LEFT", "BRANCH_RIGHT")
        ]
        monitoring.use_tool_id(tool, "fuzz")
        for event in events:
            monitoring.register_callback(tool, event, record_branch)
        monitoring.set_events(tool, sum(events))
        monitoring.restart_events()
        try:
            yield
        finally:
            monitoring.free_tool_id(tool)


def _is_measured(filename: str) -> bool:
    return bool(_PACKAGE_PATTERN.search(filename))


def _refuse_sockets(event: str, arguments: object) -> None:
    if event.startswith("socket."):
        raise RuntimeError(f"a parser called {event}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--output", type=Path, help="the directory for failing inputs")
    parser.add_argument("--replay", type=Path, nargs="+", help="run only these saved inputs")
    options = parser.parse_args()
    output_directory = options.output or Path(tempfile.mkdtemp(prefix="streampred-fuzz-"))
    print(f"Seed {options.seed}. A hang or a crash leaves {output_directory / 'running.json'}")
    sys.stdout.flush()
    logging.disable()
    warnings.simplefilter("error", RuntimeWarning)
    sys.addaudithook(_refuse_sockets)
    target = TARGETS[options.target]
    if options.replay:
        target = target._replace(seeds=[json.loads(path.read_text()) for path in options.replay])
    fuzzer = Fuzzer(target, output_directory, options.seed)
    fuzzer.run_campaign(0 if options.replay else options.seconds)
    print(
        f"{options.target}: {fuzzer.execution_count:,} executions,"
        f" {len(fuzzer.branches):,} branches and functions covered,"
        f" {len(fuzzer.corpus):,} inputs in the corpus, {len(fuzzer.failures)} failures"
    )
    for location, path in fuzzer.failures.items():
        print(f"{path}: {location}")
    sys.exit(bool(fuzzer.failures))


if __name__ == "__main__":
    main()
