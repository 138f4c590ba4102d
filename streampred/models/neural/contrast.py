"""The loss of a network whose two outputs tell observed links from sampled ones."""

import math

from streampred.native import Float32s, compile_kernel

# The baseline, feature 0, is added to `TARGET_LOGIT` only.
PAIR_LOGIT, TARGET_LOGIT, OUTPUT_COUNT = range(3)
# The label of an observed link is 0. That of a sampled one has a bit for each output it trains.
OBSERVED, PAIR_NOISE, TARGET_NOISE = 0, 1 << PAIR_LOGIT, 1 << TARGET_LOGIT

_MAX_LOGIT = 30.0


@compile_kernel
def compute_loss_gradients(
    outputs: Float32s, labels: Float32s, sample_weights: Float32s, gradients: Float32s
) -> None:
    """Write the gradients of the logistic losses. `gradients` must be zero on entry."""
    for i in range(len(outputs)):
        label = int(labels[i])
        for column in range(OUTPUT_COUNT):
            if label == OBSERVED or label >> column & 1:
                probability = 1 / (1 + math.exp(min(-outputs[i, column], _MAX_LOGIT)))
                gradients[i, column] = sample_weights[i] * (probability - (label == OBSERVED))
