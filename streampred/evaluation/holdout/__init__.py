"""The hold-out protocol."""
