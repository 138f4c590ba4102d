"""The stored format, and the directory of checkpoints and journals."""
