"""The `linear` and `classes` models."""
