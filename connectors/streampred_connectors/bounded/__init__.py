"""Finite tables as a sorted, paced source."""
