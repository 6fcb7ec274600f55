"""Open features in any accepted form, for a new graph or as a stored graph's were read."""

import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import zarr
from dask.base import tokenize
from distributed import Client

from emsl_dist.errors import InputError
from emsl_dist.graph.source import Source
from emsl_dist.io.features import Features, Precedent, Request, frame_features, read_features
from emsl_dist.io.features.arrays import origin_of
from emsl_dist.io.features.frames import NAME, is_frame, to_pandas
from emsl_dist.io.features.missing import IMPUTATIONS, filled, typical_values
from emsl_dist.io.ids import TEXT, check_ids
from emsl_dist.limits import check_choice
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
    model = store.manifest["model"]
    return Precedent(reading.get("id_column"), columns, model["offset"][0] if model else None)


def _took_every_column(settings: dict[str, Any]) -> bool:
    """Graphs that note nothing of their reading took a data frame whole, ids and all."""
    return bool(settings) and "reading" not in settings and not settings["column_names"]
