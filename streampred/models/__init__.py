"""Models, which compute a prediction from an observation and learn from the outcome."""
