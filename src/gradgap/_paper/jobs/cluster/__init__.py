"""Runs tasks on a Dask cluster whose workers see none of this machine's files."""
