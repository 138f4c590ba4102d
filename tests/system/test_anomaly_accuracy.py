import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import shared_data

pytestmark = pytest.mark.skipif(not shared_data.is_available(), reason=shared_data.MISSING_MESSAGE)


def test_darpa_reaches_its_target_aucs_with_default_settings(run_command, tmp_path):
    path = shared_data.SHARED_DIRECTORY / "data" / "anomalies" / "darpa.tsv.gz"
    run_command("anomalies", path, "--window", 1, "--directed", "--to", "scores.parquet")
    rows = pl.read_csv(path, separator="\t", has_header=False, new_columns=["t", "u", "v", "label"])
    result = pl.read_parquet(tmp_path / "scores.parquet")
    assert result.drop("score").cast(pl.Int64).equals(rows.drop("label"))
    rows = rows.with_columns(result["score"])
    distinct_rows = rows.unique(["t", "u", "v"], keep="last")
    assert roc_auc_score(rows["label"], rows["score"]) >= 0.987
    assert roc_auc_score(distinct_rows["label"], distinct_rows["score"]) >= 0.95
