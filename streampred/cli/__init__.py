"""The commands. They import the library lazily, so that --help does not load numpy or numba."""
