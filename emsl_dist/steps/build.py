"""`build_graph`, which joins the file readers to the graph builder."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from dask.base import tokenize
from distributed import Client

from emsl_dist.errors import StoreError
from emsl_dist.graph.build import GraphSettings, build_store
from emsl_dist.graph.graph import Graph
from emsl_dist.graph.reading import checked_ids, open_source
from emsl_dist.graph.source import Source
from emsl_dist.io.features.frames import NAME
from emsl_dist.runtime.claims import claim
from emsl_dist.runtime.cluster import resolve_client
from emsl_dist.runtime.tasks import run_tasks


def graph_settings(random_state: int | None, **settings: Any) -> GraphSettings:
    seed = int(np.random.default_rng().integers(2**32)) if random_state is None else random_state
    return GraphSettings(random_state=seed, **settings)


def graph_of(
    source: Source,
    ids: np.ndarray | None,
    store: str | os.PathLike[str] | None,
    settings: GraphSettings,
    client: Client | None,
    overwrite: bool = False,
) -> Graph:
    client = resolve_client(client)
    with claim(client):
        if store is None:
            if client and source.is_lazy:  # it may be made of futures, which threads cannot read
                values = source.array.compute(scheduler=client)
                source = Source(values, source.name, None, source.column_names, source.reading)
            client = None
        return Graph(build_store(source, store, settings, client, ids, overwrite))


def stored_graph_of(
    source: Source,
    ids: np.ndarray | None,
    store: str | os.PathLike[str],
    settings: GraphSettings,
    client: Client | None,
) -> Graph:
    """The graph of these features in `store`, which is built unless it is there already."""
    if source.is_lazy and source.name == NAME:  # the same recipe may by now give other values
        chunks = [(chunk,) for chunk, _ in source.chunks()]
        digest = tokenize(list(run_tasks(tokenize, chunks, resolve_client(client))))
        source = Source(source.array, NAME, digest, source.column_names, source.reading)
    try:
        graph = Graph.open(store)
    except StoreError:
        return graph_of(source, ids, store, settings, client)
    is_same = graph.store.manifest["fingerprint"] == settings.fingerprint(source)
    if not (is_same and np.array_equal(graph.ids, ids)):  # type: ignore[arg-type]
        raise StoreError(
            f"{os.fspath(store)} holds the graph of other features or settings. Choose another "
            "store, or replace that one with build_graph(X, store, overwrite=True) and fit on it."
        )
    return graph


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
    id_column: str | None = None,
    feature_columns: str | Sequence[str] | None = None,
    impute: str | None = None,
) -> Graph:
    """Build the weighted kNN graph of some features, in blocks.

    Parameters
    ----------
    X : array, data frame or path
        A NumPy, Dask, zarr or sparse array, a data frame, or a file of features. A table gives its
        numbers, categories and dates, and a data frame is read as the same table in a file is.
    store : path or fsspec URL, optional
        A place that every worker can reach. With None the graph is built by this process and kept
        in its memory. An interrupted build resumes when it is called again.
    n_neighbors : int, default 10
        The neighbours that each sample chooses.
    metric : {"auto", "cosine", "euclidean"}, default "auto"
        "auto" picks a scaling to suit the features.
    n_components : int, "auto" or None, default "auto"
        The principal components to search on. "auto" reduces data of over 50 columns, unless it is
        a table with categories. None searches all columns.
    knn : {"auto", "exact", "nndescent"}, default "auto"
        "auto" is exact up to 20,000 rows, and then searches within overlapping cells.
    n_blocks : int, optional
        By default, what suits the workers' number and memory.
    client : distributed.Client, optional
        By default the current Dask client, or else threads.
    random_state : int or None, default 0
        The seed. None draws one.
    ids : array-like of shape (n_samples,), optional
        A name for each row, to keep in the store. Files and data frames bring their own.
    overwrite : bool, default False
        Whether to replace a graph that `store` already holds.
    id_column : str, optional
        A table's column of ids. By default `id` or the like, or else its index.
    feature_columns : str or list of str, optional
        A table's columns to use, by name or by a pattern such as "pc_*". By default all are used
        but ids, labels, groups, texts and unique codes.
    impute : {"median", "mean", "zero"}, optional
        What fills empty and NaN cells. By default a table's get their column's median, and an
        array's are refused. The gaps of new samples get the same values.

    Returns
    -------
    Graph
        The graph, with its rows in the order of `X`.

    Examples
    --------
    >>> import pandas as pd
    >>> from emsl_dist import build_graph
    >>> table = pd.DataFrame({"age": [23, 61, None, 35] * 5, "plan": ["basic", "pro"] * 10})
    >>> build_graph(table).n_samples
    20
    """
    settings = graph_settings(
        random_state,
        n_neighbors=n_neighbors,
        metric=metric,
        n_components=n_components,
        knn=knn,
        n_blocks=n_blocks,
    )
    source, own_ids = open_source(
        X, id_column, columns=feature_columns, impute=impute, client=client
    )
    own_ids = own_ids if ids is None else checked_ids(ids, source.n_rows)
    return graph_of(source, own_ids, store, settings, client, overwrite)
