"""A small model that labels raw data with no graph. Nothing here imports Dask or zarr."""
