"""Tables to CSV, JSON Lines and Parquet."""
