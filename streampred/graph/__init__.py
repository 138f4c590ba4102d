"""The graph of the links in the observation period."""
