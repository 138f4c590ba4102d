"""A small neural network that predicts the distribution of a count, and its online training."""
