"""Synthetic links."""
