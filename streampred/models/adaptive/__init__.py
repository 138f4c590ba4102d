"""The default model: a small neural network over the long-term history of each pair."""
