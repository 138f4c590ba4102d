import numpy as np
import pytest

from streampred import InputError
from streampred.features.schema import PAIR_SCHEMA
from streampred.features.total import TOTAL_FEATURE_IDS
from streampred.models import weights

IDS = PAIR_SCHEMA.ids


@pytest.mark.parametrize(("name", "feature_ids"), [("pairs", IDS), ("totals", TOTAL_FEATURE_IDS)])
def test_each_network_input_has_a_unique_id(name, feature_ids):
    assert len(weights.load_network(name, feature_ids).centre) == len(set(feature_ids))


@pytest.mark.parametrize(
    ("feature_ids", "message"),
    [
        ((IDS[1], IDS[0], *IDS[2:]), f"column 0 is '{IDS[0]}' in the file and '{IDS[1]}' in the"),
        ((*IDS, "new"), f"column {len(IDS)} is None in the file and 'new' in the"),
        (IDS[:-1], f"column {len(IDS) - 1} is '{IDS[-1]}' in the file and None in the"),
    ],
)
def test_weights_for_other_features_are_rejected(feature_ids, message):
    with pytest.raises(InputError, match=f"pairs.npz does not match the feature schema: {message}"):
        weights.load_network("pairs", feature_ids)


def test_weights_without_feature_ids_are_rejected(monkeypatch, tmp_path):
    np.savez(tmp_path / "old.npz", weights=np.zeros(3))
    monkeypatch.setattr(weights, "WEIGHTS_DIRECTORY", tmp_path)
    with pytest.raises(InputError, match="column 0 is None in the file"):
        weights.load_network("old", IDS)
