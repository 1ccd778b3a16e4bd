"""Dask clusters: on this machine, on a batch system, or behind a running scheduler."""
