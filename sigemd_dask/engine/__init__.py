"""Dask graphs, clusters, progress and resuming. Knows no statistics."""
