"""Repeat the experiments of Rossetti et al. with a temporal split, and compare with the paper."""

import importlib.util
import multiprocessing
import os
from statistics import mean

import reporting
import shared_data
import streampred

FORECASTERS = ("lv", "av", "ma", "lr")
SEEDS = range(10)

SNAPSHOT_OPTIONS = {"collegemsg": {"snapshots": 6}, "dblp_htne": {"window": "365d", "last": 10}}
TARGET_AUCS = {
    ("collegemsg", "paper"): 0.88,
    ("collegemsg", "all"): 0.97,
    ("dblp_htne", "paper"): 0.91,
    ("dblp_htne", "all"): 0.955,
}
# The paper's AUC on balanced classes, with the forecasters Ma and LR.
PAPER_AUCS = {
    ("collegemsg", "louvain"): (0.880, 0.883),
    ("collegemsg", "demon"): (0.981, 0.970),
    ("collegemsg", "infomap"): (0.890, 0.886),
    ("collegemsg", "SF"): (0.901, 0.895),
    ("collegemsg", "FSF"): (0.956, 0.937),
    ("dblp_htne", "louvain"): (0.930, 0.926),
    ("dblp_htne", "demon"): (0.907, 0.901),
    ("dblp_htne", "infomap"): (0.920, 0.917),
}
PAPER_BETWEEN_AUCS = {"lv": 0.580, "av": 0.650, "ma": 0.660, "lr": 0.581}


def run_study(stream: str, options: dict) -> dict:
    options = {"baselines": False, "columns": "t,u,v"} | SNAPSHOT_OPTIONS[stream] | options
    return streampred.study_communities(shared_data.get_stream_path(stream), **options).to_dict()


def run_sweep(pool, stream: str, option: str, values, **fixed_options) -> list[dict]:
    """Run one study for each of the `values` of `option`."""
    return pool.starmap(run_study, [(stream, fixed_options | {option: value}) for value in values])


def report_detectors(pool) -> None:
    detectors = ["louvain", "demon", *["infomap"] * bool(importlib.util.find_spec("infomap"))]
    reporting.print_heading(
        "AUC with the paper's features, on balanced classes",
        *("Trace", "Detector", *map(str.capitalize, FORECASTERS)),
        *("Paper, Ma", "Paper, LR", "Coverage"),
    )
    for stream in SNAPSHOT_OPTIONS:
        results = {
            name: run_sweep(
                pool,
                stream,
                "forecaster",
                FORECASTERS,
                detector=name,
                features="paper",
                balanced=True,
                baselines=name == "louvain",
            )
            for name in detectors
        }
        for name in ("SF", "FSF"):
            results[name] = [study["baselines"][name] for study in results["louvain"]]
        for name, studies in results.items():
            aucs = [*(study["auc"] for study in studies), *PAPER_AUCS.get((stream, name), ("", ""))]
            reporting.print_row([stream, name, *aucs, studies[0]["coverage"]])


def report_feature_sets(pool, targets: reporting.Targets) -> None:
    reporting.print_heading(
        "Louvain and Ma, on unbalanced classes",
        *("Trace", "Features", "AUC", "Average precision", "Lift", f"AUC over {len(SEEDS)} seeds"),
    )
    for stream in SNAPSHOT_OPTIONS:
        for features in ("structural", "topological", "community", "paper", "counts", "all"):
            target = TARGET_AUCS.get((stream, features))
            studies = run_sweep(pool, stream, "seed", SEEDS if target else [0], features=features)
            aucs, first = [study["auc"] for study in studies], studies[0]
            auc_range = f"{min(aucs):.3f} to {max(aucs):.3f}" if target else ""
            scores = [first["auc"], first["average_precision"], f"{first['lift']:.1f}"]
            reporting.print_row([stream, features, *scores, auc_range])
            if target:
                targets.add_lower_bound(
                    f"AUC on {stream}, features {features}", first["auc"], target
                )


def report_between_communities(pool, targets: reporting.Targets) -> None:
    reporting.print_heading(
        f"AUC between communities on dblp_htne: the mean and range over {len(SEEDS)} seeds",
        *("Forecaster", "Paper", "The paper's features", "Default", "Candidates", "Positives"),
    )
    for forecaster, paper_auc in PAPER_BETWEEN_AUCS.items():
        cells = []
        for features in ("paper", "all"):
            options = {"between": True, "forecaster": forecaster, "features": features}
            studies = run_sweep(pool, "dblp_htne", "seed", SEEDS, **options)
            aucs = [study["auc"] for study in studies]
            cells.append(f"{mean(aucs):.2f} ({min(aucs):.2f} to {max(aucs):.2f})")
        cells += [
            round(mean(study[key] for study in studies)) for key in ("candidates", "positives")
        ]
        reporting.print_row([forecaster.capitalize(), f"{paper_auc:.2f}", *cells])
        if forecaster == "ma":
            targets.add_lower_bound(
                "Mean AUC between communities, default options", mean(aucs), paper_auc
            )


def main() -> None:
    shared_data.exit_if_missing()
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the workers
    targets = reporting.Targets()
    with multiprocessing.get_context("spawn").Pool() as pool:
        report_detectors(pool)
        report_feature_sets(pool, targets)
        report_between_communities(pool, targets)
    targets.print_and_exit()


if __name__ == "__main__":
    main()
