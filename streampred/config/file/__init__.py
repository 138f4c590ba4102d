"""The TOML config file, whose keys and types come from the schema of the options."""
