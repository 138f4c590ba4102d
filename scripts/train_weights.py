"""Trains the initial weights of the `adaptive` model's pair network, or of the ranker.

The only training data are simulated streams and public ones licensed under CC0. Every random
draw is seeded.
"""

import argparse
import math
import multiprocessing
import os
from collections.abc import Collection
from pathlib import Path
from unittest import mock

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # worker processes use the cores instead

import numpy as np
from river import optim

import shared_data
from pair_examples import record_examples
from streampred.data import Links
from streampred.features.schema import PAIR_SCHEMA
from streampred.features.total import TOTAL_FEATURE_IDS
from streampred.models.neural import contrast, counts
from streampred.models.neural.learner import Learner
from streampred.models.neural.network import Network
from streampred.models.neural.passes import EMBEDDING_SIZE
from streampred.models.neural.trainer import Examples, Trainer
from streampred.models.weights import WEIGHTS_DIRECTORY
from streampred.ranking import features as ranking
from streampred.ranking.model import RankingModel
from streampred.times import SECOND_US
from training_streams import generate_ranking_stream

HIDDEN_SIZES = {"totals": (96, 48), "pairs": (64, 32), "ranking": (64, 32)}
FEATURE_IDS = {
    "totals": TOTAL_FEATURE_IDS,
    "pairs": PAIR_SCHEMA.ids,
    "ranking": ranking.FEATURE_IDS,
}
INPUT_SIZES = {name: len(feature_ids) for name, feature_ids in FEATURE_IDS.items()}
BATCH_SIZE = 512
PAIR_STREAM_COUNT, PAIR_STEP_COUNT = 800, 40_000
RANKING_STREAM_COUNT, RANKING_EXAMPLES_PER_STREAM, RANKING_STEP_COUNT = 160, 40_000, 50_000


def collect_examples() -> list[Examples]:
    with multiprocessing.get_context("spawn").Pool() as pool:
        return [part for part in pool.map(record_examples, range(PAIR_STREAM_COUNT), 2) if part]


def record_ranking_examples(stream_index: int) -> Examples:
    """Return a sample of the ranker's examples on one stream. They do not depend on its weights."""
    t, u, v, settings = generate_ranking_stream(stream_index)
    model, batches = RankingModel(network=create_untrained_network("ranking"), **settings), []
    with mock.patch.object(Learner, "learn", lambda _, examples, _keys: batches.append(examples)):
        model.add_links(Links(t * SECOND_US, u.copy(), v.copy()))
    examples = Examples.concatenate_rows(batches)
    rows = np.random.default_rng([3, stream_index]).permutation(len(examples.counts))
    return examples.select_rows(rows[:RANKING_EXAMPLES_PER_STREAM])


def train_ranking_network() -> Network:
    with multiprocessing.get_context("spawn").Pool() as pool:
        parts = pool.map(record_ranking_examples, range(RANKING_STREAM_COUNT), 4)
    # The baseline cancels the sampling probability, so it must not be an input too.
    return train_network("ranking", parts, RANKING_STEP_COUNT, 0.05, ignored_columns=[0])


class CosineSchedule(optim.base.Scheduler):
    """A learning rate with a linear warm-up of 200 steps, then cosine decay."""

    def __init__(self, peak_rate: float, step_count: int) -> None:
        self.peak_rate, self.step_count = peak_rate, step_count

    def get(self, t: int) -> float:
        return self.peak_rate * min(t / 200, 0.5 + 0.5 * math.cos(math.pi * t / self.step_count))


def train_network(
    name: str,
    parts: list[Examples],
    step_count: int,
    weight_decay: float = 0.1,
    ignored_columns: Collection[int] = (),
    hidden_sizes: tuple[int, int] | None = None,
) -> Network:
    """Return a network trained on `parts`, ignoring the feature columns in `ignored_columns`.

    Each part comes from one stream, and is trained with its own stream embedding.
    """
    rng, examples = np.random.default_rng(0), Examples.concatenate_rows(parts)
    stream_indices = np.repeat(np.arange(len(parts)), [len(part.counts) for part in parts])
    output_count = (contrast if name == "ranking" else counts).OUTPUT_COUNT
    hidden_sizes = hidden_sizes or HIDDEN_SIZES[name]
    network = Network.create_random(examples.features[::7], hidden_sizes, rng, output_count)
    network.scale[list(ignored_columns)] = 0
    trainer, rates = Trainer(network), CosineSchedule(3e-3, step_count)
    embeddings = np.zeros((len(parts), EMBEDDING_SIZE), np.float32)
    embedding_optimizer = optim.Adam(CosineSchedule(0.02, step_count))
    no_averaging = np.empty(0, np.float32), np.zeros(1)
    for step in range(step_count):
        rows = rng.integers(len(stream_indices), size=BATCH_SIZE)
        # The embeddings get dropout and noise, because a new stream starts with an embedding of 0.
        mask = rng.random((BATCH_SIZE, 1)) > 0.15
        noise = 0.3 * rng.standard_normal((BATCH_SIZE, EMBEDDING_SIZE), np.float32)
        inputs = (mask * (embeddings[stream_indices[rows]] + noise)).astype(np.float32)
        layer_gradients = trainer.run_steps(
            examples, rows[None], rates.get(step), *no_averaging, inputs
        )
        gradient = embeddings * np.float32(3 / len(stream_indices))
        np.add.at(
            gradient,
            stream_indices[rows],
            trainer.network.compute_embedding_gradients(layer_gradients) * mask,
        )
        embedding_optimizer.step(embeddings, gradient)
        trainer.network.weights[:] *= 1 - weight_decay * rates.get(step + 1)
        trainer.network.layers.stream_embedding[:] = 0
    return trainer.network


def create_untrained_network(name: str) -> Network:
    rng = np.random.default_rng(0)
    network = Network.create_random(
        rng.normal(0, 3000, (100, INPUT_SIZES[name])), HIDDEN_SIZES[name], rng
    )
    network.layers.shortcut[-1, 0] = -3  # the bias of the log odds: most pairs do not link
    return network


def save_network(name: str, network: Network) -> None:
    """Write the packaged weight file `name`, with the feature ids that `load_network` checks."""
    np.savez(
        WEIGHTS_DIRECTORY / f"{name}.npz",
        hidden=network.hidden_sizes,
        centre=network.centre,
        scale=network.scale,
        weights=network.weights,
        feature_ids=FEATURE_IDS[name],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--examples", type=Path, help="write the pair examples to this file, for ablation.py"
    )
    parser.add_argument("--ranking", action="store_true", help="train only the ranker's network")
    arguments = parser.parse_args()
    examples_path = arguments.examples
    if not shared_data.is_available():
        raise SystemExit(shared_data.MISSING_MESSAGE)
    if arguments.ranking:
        save_network("ranking", train_ranking_network())
        return
    parts = collect_examples()
    save_network("pairs", train_network("pairs", parts, PAIR_STEP_COUNT))
    if examples_path:
        with examples_path.open("wb") as file:
            np.savez(file, *[*part for part in parts])


if __name__ == "__main__":
    main()
