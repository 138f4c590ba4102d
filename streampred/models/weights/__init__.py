"""The initial network weights. Each file also stores the ids of the features it was trained on."""

from functools import cache
from itertools import zip_longest
from pathlib import Path

import numpy as np

from streampred.errors import InputError
from streampred.models.neural.counts import OUTPUT_COUNT
from streampred.models.neural.network import Network

WEIGHTS_DIRECTORY = Path(__file__).parent


@cache
def load_network(
    name: str, feature_ids: tuple[str, ...], output_count: int = OUTPUT_COUNT
) -> Network:
    """Return the network `name`, a shared instance that must not be modified.

    Raises `InputError` unless its inputs are `feature_ids`.
    """
    with np.load(path := WEIGHTS_DIRECTORY / f"{name}.npz") as archive:
        arrays = dict(archive)
    stored_ids = arrays["feature_ids"].tolist() if "feature_ids" in arrays else []
    for column, (stored_id, feature_id) in enumerate(zip_longest(stored_ids, feature_ids)):
        if stored_id != feature_id:
            raise InputError(
                f"{path} does not match the feature schema: column {column} is {stored_id!r} in the"
                f" file and {feature_id!r} in the schema; reinstall streampred, or run"
                " scripts/train_weights.py after changing a feature"
            )
    hidden_sizes = tuple(arrays["hidden"].tolist())
    return Network(arrays["centre"], arrays["scale"], hidden_sizes, arrays["weights"], output_count)
