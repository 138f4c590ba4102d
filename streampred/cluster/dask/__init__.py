"""The worker pool on dask.distributed."""
