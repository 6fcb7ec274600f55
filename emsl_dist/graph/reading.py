"""Open features in any accepted form, for a new graph or as a stored graph's were read."""

import os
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
from emsl_dist.io.parquet_folders import UNNAMED_INDEX
from emsl_dist.io.tables import ROW_NUMBERS
from emsl_dist.limits import check_choice
from emsl_dist.store.graph_store import GraphStore

_MOST_NOTED_COLUMNS = 1000


def open_source(
    X: Any,
    id_column: str | None = None,
    *,
    columns: str | Sequence[str] | None = None,
    impute: str | None = None,
    like: GraphStore | None = None,
    client: Client | None = None,
    likely_id: str | None = None,
) -> tuple[Source, np.ndarray | None]:
    """Features in any accepted form, and the ids that came with them.

    New samples are read `like` those of a graph: from the same columns, with the same values in
    their gaps. `likely_id` names the column of ids if the table has it, as the labels' column does.
    """
    if impute is not None:
        check_choice("impute", impute, IMPUTATIONS)
    X = to_pandas(X)
    earlier = like.manifest["settings"] or {} if like else {}
    fill = earlier.get("reading", {}).get("fill")
    wanted = [columns] if isinstance(columns, str) else () if columns is None else columns
    precedent = _precedent(like) if like else Precedent(likely_id)
    request = Request(id_column, tuple(map(str, wanted)), bool(impute or fill), precedent)
    if is_frame(X) and _took_every_column(earlier) and len(X.columns) == request.precedent.width:
        X = X.values
    features = _features(X, request, client)
    name = os.fspath(X) if isinstance(X, str | os.PathLike) else NAME
    used = features.columns
    lacks_ids = id_column not in (None, ROW_NUMBERS) and features.ids is None
    if not used.features and (request.columns or lacks_ids):
        raise InputError(
            f"{name}: an array's columns have no names. Leave out --feature-id-column and "
            "--feature-columns (in Python, id_column and feature_columns)."
        )
    _check_names(name, used.features, precedent.columns)
    notes = {
        "id_column": id_column or (used.ids if used.ids != UNNAMED_INDEX else None),
        "columns": list(used.features) if all(used.features) and not features.names else None,
        "other_columns": list(used.others[:_MOST_NOTED_COLUMNS]),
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
    return Features(X, None, None, origin=origin_of(X) if isinstance(X, zarr.Array) else {})


def _check_names(name: str, found: Sequence[str], expected: Sequence[str]) -> None:
    """Columns never go by position while their names say otherwise. A lone vector has no order."""
    names = {column.casefold() for column in found}
    missing = [column for column in expected if column.casefold() not in names]
    if missing and len(expected) > 1 and len(found) > 1 and all(found):
        raise InputError(
            f"{name} has no column {missing[0]!r}, as the graph's features had. Give its columns "
            "the same names."
        )


def _precedent(store: GraphStore) -> Precedent:
    if not (settings := store.manifest["settings"]):
        return Precedent()
    reading = settings.get("reading", {})
    columns = reading.get("columns") or settings["column_names"]
    model = store.manifest["model"]
    return Precedent(reading.get("id_column"), columns, model["offset"][0] if model else None)


def _took_every_column(settings: dict[str, Any]) -> bool:
    """Graphs that note nothing of their reading took a data frame whole, ids and all."""
    return bool(settings) and "reading" not in settings and not settings["column_names"]
