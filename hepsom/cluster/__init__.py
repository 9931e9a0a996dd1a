"""Dask and SLURM. The only package that imports dask."""
