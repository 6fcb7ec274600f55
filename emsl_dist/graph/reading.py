"""Open features in any accepted form, for a new graph or as a stored graph's were read."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import zarr
from dask.base import tokenize
from distributed import Client

from emsl_dist.errors import InputError
from emsl_dist.graph.source import Source
from emsl_dist.io.features import Features, Precedent, Request, frame_features, read_features
from emsl_dist.io.features.arrays import origin_of
from emsl_dist.io.features.frames import NAME
from emsl_dist.io.features.judging import may_be_labels
from emsl_dist.io.features.missing import (
    IMPUTATIONS,
    filled,
    spread_sample,
    typical_values,
    usual_values,
)
from emsl_dist.io.ids import TEXT, check_ids
from emsl_dist.io.parquet_folders import UNNAMED_INDEX
from emsl_dist.io.tables import LABEL_NAMES, ROW_NUMBERS, Header, some
from emsl_dist.io.tables.arrow import is_frame, to_pandas
from emsl_dist.limits import check_choice
from emsl_dist.store.graph_store import GraphStore

_MOST_NOTED_COLUMNS = 1000


def open_source(
    X: Any,
    id_column: str | None = None,
    *,
    columns: str | Sequence[str] | None = None,
    impute: str | None = None,
    like: GraphStore | Source | None = None,
    client: Client | None = None,
    likely_id: str | None = None,
    excluded: Sequence[str | None] = (),
    quiet: bool = False,
    more_rows: Callable[[list[str]], Iterable[pa.Table]] | None = None,
) -> tuple[Source, np.ndarray | None]:
    """Return features in any accepted form as a source, and the ids that came with them.

    New samples are read `like` those of a graph or of an earlier source: from the same columns,
    with the same categories, and with the same values in their gaps. `likely_id` names the column
    of ids if the table has it, as the labels' column does. `excluded` names the job's columns of
    labels and groups. If it is `quiet`, columns are left out with no warning. `more_rows` gives
    the named columns of tables that will be read like this one.
    """
    if impute is not None:
        check_choice("impute", impute, IMPUTATIONS)
    X = to_pandas(X)
    earlier, width = _notes_of(like)
    fill = earlier.get("reading", {}).get("fill")
    wanted = [columns] if isinstance(columns, str) else () if columns is None else columns
    precedent = Precedent(None if like else likely_id)
    if earlier:
        precedent = Precedent.of(earlier.get("reading", {}), earlier["column_names"], width)
    no_features = tuple(filter(None, excluded))
    request = Request(
        id_column,
        tuple(map(str, wanted)),
        bool(impute or fill),
        precedent,
        no_features,
        quiet,
        more_rows,
    )
    if is_frame(X) and _took_every_column(earlier) and len(X.columns) == request.precedent.width:
        X = X.values
    features = _features(X, request, client)
    name = os.fspath(X) if isinstance(X, str | os.PathLike) else NAME
    default_fill = None
    if features.columns.fills_gaps:
        features, default_fill = _with_usual_values(features, request, name, client)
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
        "encoder": used.encoder.to_json(),
    }
    reading = {key: value for key, value in notes.items() if value}
    digest, others = features.fingerprint, Header(0, list(used.others))
    found = [n for n in no_features if others.find(n) not in (None, others.find(*LABEL_NAMES))]
    digest = digest and "/".join([digest, *found])
    source = Source(features.array, name, digest, features.names, reading)
    if impute or fill:
        fill = fill or typical_values(source.array, str(impute), client)
        digest = digest and f"{digest}/{tokenize(fill)}"
    if fill := fill or default_fill:
        array = filled(source.array, fill)
        source = Source(array, name, digest, features.names, reading | {"fill": fill})
    return source, features.ids


def _with_usual_values(
    features: Features, request: Request, name: str, client: Client | None
) -> tuple[Features, list[float]]:
    """A table's features without the numbers that may be labels, and a value for their gaps."""
    if sp.issparse(features.array):
        return features, [0.0]
    sample, used = spread_sample(features.array, client), features.columns
    has_gaps = np.flatnonzero(np.isnan(sample).any(axis=0)).tolist()
    suspects = [at for at in has_gaps if may_be_labels(pa.array(sample[:, at]))]
    if request.columns or request.allow_missing or len(suspects) in (0, sample.shape[1]):
        return features, usual_values(sample)
    dropped = [used.features[at] for at in suspects]
    if not request.quiet:
        warnings.warn(
            f"{name}: columns that are mostly empty may be labels: left out {some(dropped)}. To "
            "use them, pass --impute or --feature-columns.",
            stacklevel=4,
        )
    names = [column for at, column in enumerate(used.features) if at not in suspects]
    used = replace(used, features=names, others=[*used.others, *dropped])
    kept = np.delete(np.arange(sample.shape[1]), suspects)
    features = replace(features, array=features.array[:, kept], columns=used)
    return features, usual_values(sample[:, kept])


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


def _notes_of(like: GraphStore | Source | None) -> tuple[dict[str, Any], int | None]:
    """What a graph or a source says of how its features were read, and their number."""
    if isinstance(like, Source):
        return {"reading": like.reading, "column_names": like.column_names}, like.n_columns
    if not like or not like.manifest["settings"]:
        return {}, None
    model = like.manifest["model"]
    return like.manifest["settings"], model["offset"][0] if model else None


def _took_every_column(settings: dict[str, Any]) -> bool:
    """Graphs that note nothing of their reading took a data frame whole, ids and all."""
    return bool(settings) and "reading" not in settings and not settings["column_names"]
