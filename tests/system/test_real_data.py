import json
import re

import numpy as np
import pytest

import clock_skew
import community_table
import paper_table
import shared_data
from streampred import InputError, backtest, inspect, study_communities
from support.processes import run_in_process

pytestmark = pytest.mark.skipif(not shared_data.is_available(), reason=shared_data.MISSING_MESSAGE)


@pytest.mark.parametrize("case", paper_table.CASES, ids=lambda case: f"{case.stream} {case.window}")
def test_the_papers_table_is_reproduced(case: paper_table.Case):
    linear = case.run_experiment("linear", runs=1)
    assert linear["predicted"] == pytest.approx(case.predicted, abs=1e-6)
    assert linear["appeared"] == case.appeared
    assert linear["f_score_known"] >= min(case.paper_f_score, case.program_f_score) - 0.02
    assert case.run_experiment("classes", runs=1)["classes"]["C1"]["f_score"] > 0.001


def test_persistence_matches_its_reference_and_linear_outperforms_the_papers_method():
    ratio_product = 1
    for stream, window, reference in shared_data.read_suite():
        path = shared_data.get_stream_path(stream)
        persistence = backtest(path, window, model="persistence", columns="t,u,v")
        assert persistence.f_score == pytest.approx(reference["persistence"], abs=0.001)
        ratio_product *= backtest(path, window, model="linear").f_score / reference["linear_index"]
    assert ratio_product ** (1 / len(shared_data.read_suite())) >= 1.05


def test_the_default_model_outperforms_the_best_ewma_and_is_calibrated():
    for stream, window, reference in shared_data.read_suite():
        report = backtest(shared_data.get_stream_path(stream), window)
        assert report.f_score >= 1.05 * reference["best_ewma"]
        assert report.calibration_error <= 0.04


@pytest.mark.parametrize(("stream", "features"), list(community_table.TARGET_AUCS))
def test_community_study_reaches_its_target_auc(stream, features):
    study = community_table.run_study(stream, {"features": features})
    assert study["auc"] >= community_table.TARGET_AUCS[stream, features]


def test_published_groups_cover_most_links():
    data_directory = shared_data.SHARED_DIRECTORY / "data" / "as-published"
    groups = data_directory / "highschool_2012_metadata.txt"
    study = study_communities(data_directory / "highschool_2012.csv.gz", "1d", groups=groups)
    assert study.snapshots["communities"] == 5
    assert study.link_coverage > 0.8


def test_published_files_are_read_without_options(run_command):
    directory = shared_data.SHARED_DIRECTORY / "data" / "as-published"
    for name, expected in json.loads((directory / "expected.json").read_text()).items():
        summary = json.loads(run_command("inspect", directory / name, "--json").stdout)
        assert {key: summary[key] for key in expected} == expected, name


@pytest.mark.parametrize("shift", ["+5 min", "+1 h", "+1 year"])
@pytest.mark.parametrize("group", ["one node", "a fifth"])
def test_a_wrong_clock_affects_only_its_own_links(group, shift, tmp_path):
    def run_links(lines, output_path):
        arguments = clock_skew.create_command("-", output_path, is_keyed=False)[3:]
        result = run_in_process(list(map(str, arguments)), tmp_path, b"\n".join(lines).decode())
        assert result.returncode == 0, result.stderr

    trace, shift_s = clock_skew.read_trace("hospital"), clock_skew.SHIFTS_S[shift]
    [is_shifted] = clock_skew.select_groups(trace, node_count=1, seed=0)[group]
    assert clock_skew.measure_missed_percent(trace, is_shifted, shift_s, run_links, tmp_path) <= 0.1


def list_input_cases():
    path = shared_data.SHARED_DIRECTORY / "data" / "input-cases" / "cases.json"
    cases = json.loads(path.read_text()) if path.exists() else []
    return [pytest.param(path.with_name(case["file"]), case, id=case["file"]) for case in cases]


@pytest.mark.parametrize(("path", "case"), list_input_cases())
def test_an_input_case_is_read_correctly_or_refused_with_its_cause(path, case, tmp_path):
    if "python" in case:
        with pytest.raises(InputError, match=case["refusal_pattern"]):
            inspect(np.loadtxt(path, dtype=int))
        return
    result = run_in_process(["inspect", str(path), *case["options"], "--json"], tmp_path, "")
    if result.returncode:
        assert result.returncode == 2
        assert re.search(case["refusal_pattern"], result.stderr)
    else:
        summary = json.loads(result.stdout)
        assert {key: summary[key] for key in case["expected"]} == case["expected"]
