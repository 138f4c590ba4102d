"""What a model that a user wrote gets by default: its own ids, checkpoints and erasure."""
