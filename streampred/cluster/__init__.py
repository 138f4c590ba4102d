"""Keyed runs, divided into shards that run in this process or on workers."""
