"""Ranking, classification and per-pair scores."""
