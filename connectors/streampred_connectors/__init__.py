"""Sources and sinks for streampred."""
