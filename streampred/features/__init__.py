"""Long-term history of pairs, nodes and the stream, and the features computed from it."""
