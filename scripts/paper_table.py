"""Reproduces the first paper's hold-out experiments, and compares with the published results."""

from typing import NamedTuple

import reporting
import shared_data
import streampred

RUN_COUNT = 10


class Case(NamedTuple):
    stream: str
    start: int
    window: str
    predicted: int
    appeared: int
    paper_f_score: float  # the published `f_score_known`
    program_f_score: float  # the same score from the authors' program

    def run_experiment(self, model: str, runs: int = RUN_COUNT) -> dict:
        path = shared_data.get_stream_path(self.stream)
        options = {"model": model, "runs": runs, "columns": "t,u,v"}
        return streampred.experiment(path, self.start, self.window, **options).to_dict()


CASES = [
    Case("highschool2012", 1353310580, "1h", 1123, 857, 0.44, 0.446),
    Case("highschool2012", 1353310580, "2h", 1751, 2178, 0.17, 0.166),
    Case("highschool2012", 1353310580, "3h", 3072, 1900, 0.29, 0.285),
    Case("mit_reality", 1095717096, "1d", 6419, 8756, 0.47, 0.452),
    Case("mit_reality", 1095717096, "2d", 19067, 1905, 0.09, 0.120),
    Case("mit_reality", 1095717096, "3d", 12216, 29066, 0.41, 0.419),
]


def main() -> None:
    shared_data.exit_if_missing()
    reporting.print_heading(
        f"Hold-out protocol, mean of {RUN_COUNT} runs",
        *("Case", "Predicted", "Appeared", "F", "Known F", "Deviation", "Paper", "Program"),
        *("C1 F, linear", "C1 F, classes"),
    )
    count_mismatches, margins, c1_f_scores = [], [], []
    for case in CASES:
        linear, classes = case.run_experiment("linear"), case.run_experiment("classes")
        c1_scores = [result["classes"]["C1"]["f_score"] for result in (linear, classes)]
        known_f_score, deviation = linear["f_score_known"], linear["deviation"]["f_score_known"]
        counts = [round(linear["predicted"]), linear["appeared"]]
        scores = [
            linear["f_score"],
            known_f_score,
            deviation,
            f"{case.paper_f_score:.2f}",
            case.program_f_score,
            *c1_scores,
        ]
        reporting.print_row([f"{case.stream} {case.window}", *counts, *scores])
        count_mismatches.append(counts != [case.predicted, case.appeared])
        margins.append(known_f_score - min(case.paper_f_score, case.program_f_score))
        c1_f_scores.append(c1_scores[1])
    targets = reporting.Targets()
    targets.add_upper_bound("Rows whose counts differ from the program's", sum(count_mismatches), 0)
    targets.add_lower_bound(
        "Known F minus the lower of paper and program, worst row", min(margins), -0.02
    )
    targets.add_lower_bound("C1 F with classes, worst row", min(c1_f_scores), 0.001)
    targets.print_and_exit()


if __name__ == "__main__":
    main()
