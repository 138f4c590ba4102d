"""Rows and records to links."""
