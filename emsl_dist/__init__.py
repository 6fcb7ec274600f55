"""Graph 1-Laplacian classification and active learning on Dask."""
