"""The engines and functions that users call."""
