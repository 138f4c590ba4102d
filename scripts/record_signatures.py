"""Runs sample workloads, and records the kernels' signatures in streampred/native/signatures.tsv.

Run it after adding a kernel or changing its arguments. If it names a kernel that no workload
reaches, extend a workload.
"""

import argparse
import gc
import importlib
import os
import pkgutil
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from types import FunctionType, ModuleType

import numpy as np
import polars as pl
from numba.core.registry import CPUDispatcher

import streampred
import streampred_connectors
from streampred.api.warm_up import warm_up_kernels
from streampred.cli.app import run_cli
from streampred.config import ENGINE_OPTIONS, load_config
from streampred.native import tune_process
from streampred.native.binding import BoundKernel
from streampred.native.code_digest import list_code_objects
from streampred.native.jit import Kernel
from streampred.native.signatures import SIGNATURES_PATH, Specialization
from streampred_connectors.simulation.school import School

# The first use of a command compiles ahead what it calls here, so this input needs few kernels.
DEFAULT_ARGUMENTS = {
    "backtest": "numbers.csv --window 1h",
    "demo": "",
    "predict": "numbers.csv --window 1h",
    "run": "numbers.csv --window 1h",
    "recommend": "numbers.csv",
    "rank": "numbers.csv --queries numbers.csv",
    "compare": "numbers.csv --window 1d --model adaptive --model ewma",
    "features": "numbers.csv --window 1d",
    "communities": "numbers.csv --window 1d",
}


def run_commands(*commands: str) -> None:
    for command in commands:
        if run_cli(command.split()):
            raise RuntimeError(f"`streampred {command}` failed")


def write_inputs() -> None:
    """Write the same links with integer ids and Unix times, and with text ids and dates."""
    batches = list(School(nodes=40, days=9))
    t_us, u, v = (
        np.concatenate([getattr(b, name) for b in batches]) for name in ("t_us", "u", "v")
    )
    numbers = pl.DataFrame({"t": t_us // 10**6, "u": u, "v": v})
    numbers.write_csv("numbers.csv")
    numbers.write_parquet("numbers.parquet")
    text = numbers.select(
        pl.from_epoch("t"),
        *(pl.format("pupil {}", name).alias(name) for name in "uv"),
        site=pl.format("site {}", pl.col("u") % 2),
        n=pl.col("v") % 3 + 1,
    )
    text.write_csv("text.csv")
    text.write_parquet("text.parquet")
    text.write_ndjson("text.jsonl")
    text.tail(50).write_csv("queries.csv")
    text.select(node="u", group="site").unique().write_csv("groups.csv")


def run_formats() -> None:
    for path in ("text.csv", "text.parquet", "text.jsonl", "numbers.parquet"):
        for suffix in ("csv", "parquet", "jsonl"):
            run_commands(f"predict {path} --window 1d --model ewma --to out.{suffix}")
        run_commands(f"inspect {path}")
    run_commands("inspect text.csv --dedupe --normalize-ids")


def run_river_estimators() -> None:
    links = pl.read_csv("numbers.csv").head(1500).to_dicts()
    classifier, recommender = streampred.river.LinkClassifier(), streampred.river.LinkRecommender()
    features = streampred.river.PairFeatures()
    for index, link in enumerate(links):
        classifier.predict_proba_one(link)
        classifier.learn_one(link, index % 2 == 0)
        features.transform_one(link)
        features.learn_one(link)
        recommender.learn_one(link["u"], link["v"], index % 3, {"t": link["t"]})
    recommender.rank(links[0]["u"], set(range(9)))


def run_other_commands() -> None:
    horizon = "predict text.csv --window 6h --horizon 1d --at next --groups groups.csv"
    run_commands(
        f"{horizon} --directed --count n --all-pairs --holidays US",
        f"{horizon} --aggregate group",
        f"{horizon} --samples 3",
        "run text.csv --window 1d --key site",
        "run text.csv --window 6h --alerts alerts.csv --state state --retain 2d",
        "anomalies text.csv --window 1m",
        "backtest text.csv --window 1d --model community --max-candidates 100",
        "rank text.csv --directed --protocol dyglib",
        "rank text.csv --queries queries.csv",
    )


def run_python_api() -> None:
    for path in ("numbers.parquet", "text.parquet"):
        frame = pl.read_parquet(path).select("t", "u", "v")
        t, u, v = frame.row(-1)
        engine = streampred.Engine("1d", rank=True, lateness="1m")
        ranker, scorer = streampred.Ranker(), streampred.AnomalyScorer("1h")
        for consumer in (engine, ranker, scorer):
            consumer.update_many(*frame.head(-200))
            consumer.update_many(*(column.to_numpy() for column in frame.tail(200).head(100)))
            consumer.update_many(*(column.to_list() for column in frame.tail(100)))
            consumer.update(t, u, v)
        scorer.score(t, u, v)
        ranker.update(*frame.row(0))  # a late link
        for consumer in (engine, ranker):
            consumer.recommend(u)
            consumer.recommend(u * 1000)  # an unknown node
            consumer.score_pairs([u], [v])
            consumer.score_targets([u, v], [v, u])
        forecast = engine.forecast()
        forecast.chance(u, v, at_least=2)
        forecast.explain(u, v)
        forecast.score([u, v], [v, u])
        forecast.sample()
        forecast.top()
        forecast.to_polars(all_pairs=True)
        engine.save("engine")
        for consumer in (streampred.Engine.load("engine"), ranker, scorer):
            consumer.forget(u)
    warm_up_kernels(load_config({"window": "1h"}, ENGINE_OPTIONS))


def run_large_stream() -> None:
    """Some kernels run only for many nodes or pairs."""
    u, v = np.random.default_rng(0).integers(6000, size=(2, 120_000))
    t = np.arange(len(u)) / 20_000
    engine, ranker = streampred.Engine(1, max_candidates=50_000), streampred.Ranker()
    engine.update_many(t, u, v)
    ranker.freeze()
    ranker.update_many(t, u, v)
    ranker.recommend(1)


def run_new_pair_alert() -> None:
    """Busy nodes with fixed partners, two of which finally meet."""
    t = np.arange(0, 5 * 86400, 60)
    u = 2 * (np.arange(len(t)) % 5)
    engine = streampred.Engine("1h", on_alert=lambda _: None)
    engine.update_many(t, u, u + 1)
    engine.update(t[-1] + 1, 0, 2)
    engine.finish()


def record_specializations() -> dict[Specialization, list[str]]:
    """Return the specializations in order of first use, with the commands that use them."""
    commands: dict[Specialization, list[str]] = {}
    add_overload = Kernel.add_overload
    called_kernels: set[Kernel] = set()

    def record_overload(kernel, result) -> None:
        commands[Specialization.from_call(kernel.py_func, result.signature.args)] = []
        add_overload(kernel, result)

    def record_calls(kernel_class: type[Kernel]) -> None:
        call_kernel = kernel_class.__call__

        def record_call(kernel, *arguments, **keywords):
            called_kernels.add(kernel)
            return call_kernel(kernel, *arguments, **keywords)

        kernel_class.__call__ = record_call

    Kernel.add_overload = record_overload
    record_calls(Kernel)
    record_calls(BoundKernel)
    with (
        tempfile.TemporaryDirectory() as directory,
        chdir(directory),
        open(os.devnull, "w") as null_file,
        redirect_stdout(null_file),
    ):
        write_inputs()
        for name, arguments in DEFAULT_ARGUMENTS.items():
            called_kernels.clear()
            run_commands(f"{name} {arguments}")
            for kernel in called_kernels:
                for signature in kernel.signatures:
                    commands[Specialization.from_call(kernel.py_func, signature)].append(name)
        run_formats()
        run_other_commands()
        run_river_estimators()
        run_python_api()
        run_large_stream()
        run_new_pair_alert()
    return commands


def list_named_values(function: FunctionType) -> list[object]:
    """Return the globals that `function` names, and their attributes if they are modules."""
    names = {name for code in list_code_objects(function) for name in code.co_names}
    values = [function.__globals__.get(name) for name in names]
    modules = [value for value in values if isinstance(value, ModuleType)]
    return values + [vars(module).get(name) for module in modules for name in names]


def list_unreached_kernels() -> list[str]:
    """Return the kernels that Python code names but has not called, and those that none uses."""
    for package in (streampred, streampred_connectors):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
    objects = gc.get_objects()
    kernels = {value for value in objects if type(value) in (Kernel, BoundKernel)}
    compiled = {value.py_func for value in objects if issubclass(type(value), CPUDispatcher)}
    functions = [kernel.py_func for kernel in kernels if kernel.signatures]
    for function in functions:  # a breadth-first search, which appends as it iterates
        values = list_named_values(function)
        functions += {value.py_func for value in values if hasattr(value, "py_func")} - {*functions}
    unreached = {kernel for kernel in kernels if kernel.py_func not in functions}
    for function in {value for value in objects if type(value) is FunctionType} - compiled:
        if str(function.__module__).startswith("streampred"):
            named = (value for value in list_named_values(function) if isinstance(value, Kernel))
            unreached.update(kernel for kernel in named if not kernel.signatures)
    return sorted(f"{kernel.__module__}.{kernel.__name__}" for kernel in unreached)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the file is outdated")
    is_check = parser.parse_args().check
    tune_process()
    lines = [
        f"{module}\t{name}\t{' '.join(commands)}\t{argument_types}\n"
        for (module, name, argument_types), commands in record_specializations().items()
    ]
    if not is_check:
        SIGNATURES_PATH.write_text("".join(lines), "utf-8")
    problems = [f"no workload reaches {name}" for name in list_unreached_kernels()]
    # Threads make the order vary.
    if changes := set(lines) ^ set(SIGNATURES_PATH.read_text("utf-8").splitlines(keepends=True)):
        names = sorted({line.split("\t")[1] for line in changes})
        problems.append(f"run scripts/record_signatures.py, since these have changed: {names}")
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
