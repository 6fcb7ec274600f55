"""`build_graph`, which joins the file readers to the graph builder."""

import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import zarr
from dask.base import tokenize
from distributed import Client

from emsl_dist.errors import InputError, StoreError
from emsl_dist.graph.build import GraphSettings, build_store
from emsl_dist.graph.graph import Graph
from emsl_dist.graph.source import Source
from emsl_dist.io.features import Features, Precedent, Request, frame_features, read_features
from emsl_dist.io.features.arrays import origin_of
from emsl_dist.io.features.frames import NAME, is_frame, to_pandas
from emsl_dist.io.features.missing import IMPUTATIONS, filled, typical_values
from emsl_dist.io.ids import TEXT, check_ids
from emsl_dist.limits import check_choice
from emsl_dist.runtime.claims import claim
from emsl_dist.runtime.cluster import resolve_client
from emsl_dist.runtime.tasks import run_tasks
from emsl_dist.store.graph_store import GraphStore


def open_source(
    X: Any,
    id_column: str | None = None,
    *,
    columns: str | Sequence[str] | None = None,
    impute: str | None = None,
    like: GraphStore | None = None,
    client: Client | None = None,
) -> tuple[Source, np.ndarray | None]:
    """Features in any accepted form, and the ids that came with them.

    New samples are read `like` those of a graph: from the same columns, with the same values in
    their gaps.
    """
    if impute is not None:
        check_choice("impute", impute, IMPUTATIONS)
    X = to_pandas(X)
    earlier = like.manifest["settings"] or {} if like else {}
    fill = earlier.get("reading", {}).get("fill")
    wanted = [columns] if isinstance(columns, str) else () if columns is None else columns
    request = Request(id_column, tuple(map(str, wanted)), bool(impute or fill), _precedent(like))
    if is_frame(X) and _took_every_column(earlier) and len(X.columns) == request.precedent.width:
        X = X.values
    features = _features(X, request, client)
    name = os.fspath(X) if isinstance(X, str | os.PathLike) else NAME
    notes = {
        "id_column": id_column,
        "columns": features.columns if all(features.columns) and not features.names else None,
        "origin": features.origin,
    }
    reading = {key: value for key, value in notes.items() if value}
    source = Source(features.array, name, features.fingerprint, features.names, reading)
    if impute or fill:
        fill = fill or typical_values(source.array, str(impute), client)
        digest = features.fingerprint and f"{features.fingerprint}/{tokenize(fill)}"
        array = filled(source.array, fill)
        source = Source(array, name, digest, features.names, reading | {"fill": fill})
    return source, features.ids


def checked_ids(ids: Any, n_rows: int) -> np.ndarray:
    """An `ids` argument as text."""
    names = np.asarray(ids).astype(TEXT)
    if names.shape == (n_rows,):
        with suppress(InputError):
            check_ids(names, "ids")
            return names
    raise InputError(f"ids must hold a different name for each of {n_rows} rows.")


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
    X : numpy, dask, zarr or sparse array, data frame, or a path to a file of features. A data
        frame is read as the same table in a file is.
    store : path or fsspec URL that every worker can reach. With None the graph is built by this
        process and kept in its memory. An interrupted build resumes when it is called again.
    n_neighbors : neighbours that each sample chooses.
    metric : "cosine", "euclidean", or "auto", which picks a scaling to suit the features.
    n_components : principal components to search on. "auto" reduces data of over 50 columns.
    knn : "exact", "nndescent", or "auto": exact up to 20,000 rows, then within overlapping cells.
    n_blocks : by default, what suits the workers' number and memory.
    client : by default the current Dask client, or else threads.
    random_state : seed. None draws one.
    ids : a name for each row, to keep in the store. Files and data frames bring their own.
    overwrite : whether to replace a graph that `store` already holds.
    id_column : a table's column of ids. By default `id` or the like, or else its index.
    feature_columns : a table's columns to use, by name or by a pattern such as "pc_*".
    impute : fill empty and NaN cells with their column's "median" or "mean", or with "zero".
        The gaps of new samples get the same values.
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


def _features(X: Any, request: Request, client: Client | None) -> Features:
    if isinstance(X, str | os.PathLike):
        return read_features(X, request)
    if is_frame(X):
        return frame_features(X, request, client)
    if request.id_column or request.columns:
        warnings.warn(
            "An array's columns have no names, so id_column and feature_columns are ignored.",
            stacklevel=4,
        )
    return Features(X, None, None, [], origin_of(X) if isinstance(X, zarr.Array) else {})


def _precedent(store: GraphStore | None) -> Precedent:
    if store is None or not (settings := store.manifest["settings"]):
        return Precedent()
    reading = settings.get("reading", {})
    columns = reading.get("columns") or settings["column_names"]
    return Precedent(reading.get("id_column"), columns, Graph(store).n_features)


def _took_every_column(settings: dict[str, Any]) -> bool:
    """Graphs that note nothing of their reading took a data frame whole, ids and all."""
    return bool(settings) and "reading" not in settings and not settings["column_names"]
