"""Column roles, inferred from headers and values."""
