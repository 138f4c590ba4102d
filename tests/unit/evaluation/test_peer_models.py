"""The peers of scripts/peer_accuracy.py."""

import polars as pl
import pytest

from peer_models import GradientBoosting, River, WalkForward, split_blocks
from streampred import export_features
from support.streams import simulate_school

DAY = 86400


@pytest.mark.parametrize("model_type", [GradientBoosting, River])
def test_labels_change_only_the_predictions_of_later_windows(model_type):
    table = export_features(simulate_school(nodes=20, days=4, encounters=8.0), DAY)
    counts = pl.col("label_count")
    changed_counts = pl.when(start=2 * DAY).then(counts.reverse().over("start")).otherwise(counts)
    predictions = []
    for frame in table, table.with_columns(label_count=changed_counts):
        peer = WalkForward(model_type())
        for block in split_blocks(frame.iter_slices(50)):
            peer.process_block(block, 500)
        predictions.append(peer.frames)
    is_equal = list(map(pl.DataFrame.equals, *predictions, strict=True))
    assert is_equal == [True, True, False, False]
