"""The summary of a trace."""
