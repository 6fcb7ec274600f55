"""Where work runs: on threads, or on Dask workers that keep blocks and exchange halos."""
