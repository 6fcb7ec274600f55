"""`build_graph`, which joins the file readers to the graph builder."""

import os
from typing import Any

import numpy as np
from distributed import Client

from emsl_dist.errors import InputError
from emsl_dist.graph.build import GraphSettings, build_store
from emsl_dist.graph.graph import Graph
from emsl_dist.graph.source import Source
from emsl_dist.runtime.cluster import resolve_client


def open_source(X: Any, id_column: str | None = None) -> tuple[Source, np.ndarray | None]:
    """Features in any accepted form, and the ids that came with them."""
    if not isinstance(X, str | os.PathLike):
        return Source(X), None
    from emsl_dist.io.features import read_features  # pandas and pyarrow load only for files

    features = read_features(X, id_column)
    return Source(features.array, os.fspath(X), features.fingerprint, features.names), features.ids


def build_graph(
    X: Any,
    store: str | os.PathLike[str] | None = None,
    n_neighbors: int = 10,
    metric: str = "auto",
    n_components: int | str | None = "auto",
    knn: str = "auto",
    n_blocks: int | None = None,
    client: Client | None = None,
    random_state: int | None = 0,
    *,
    ids: Any = None,
    overwrite: bool = False,
) -> Graph:
    """Build the weighted kNN graph of some features, in blocks.

    Parameters
    ----------
    X : numpy, dask, zarr or sparse array, data frame, or a path to a file of features
    store : path or fsspec URL that every worker can reach. With None the graph is built by this
        process and kept in its memory. An interrupted build resumes when it is called again.
    n_neighbors : neighbours that each sample chooses.
    metric : "cosine", "euclidean", or "auto", which picks a scaling to suit the features.
    n_components : principal components to search on. "auto" reduces data of over 50 columns.
    knn : "exact", "nndescent", or "auto": exact up to 20,000 rows, then within overlapping cells.
    n_blocks : by default, what suits the workers' number and memory.
    client : by default the current Dask client, or else threads.
    random_state : seed. None draws one.
    ids : a name for each row, to keep in the store. Files bring their own.
    overwrite : whether to replace a graph that `store` already holds.
    """
    seed = int(np.random.default_rng().integers(2**32)) if random_state is None else random_state
    settings = GraphSettings(n_neighbors, metric, n_components, knn, n_blocks, seed)
    source, own_ids = open_source(X)
    if ids is not None:
        own_ids = np.asarray(ids).astype(np.dtypes.StringDType())
        if own_ids.shape != (source.n_rows,) or len(np.unique(own_ids)) < source.n_rows:
            raise InputError(f"ids must hold a different name for each of {source.n_rows} rows.")
    client = resolve_client(client)
    if store is None:
        if client and source.is_lazy:  # it may be made of futures, which threads cannot read
            values = source.array.compute(scheduler=client)
            source = Source(values, source.name, column_names=source.column_names)
        client = None
    return Graph(build_store(source, store, settings, client, own_ids, overwrite))
