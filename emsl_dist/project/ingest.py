"""Read some data as a project's rows: embed it if it must be, and copy its own columns."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import dask.array as da
import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from dask.base import tokenize
from distributed import Client

from emsl_dist.embedding.embedder import Embedder
from emsl_dist.embedding.vision.images import image_table
from emsl_dist.errors import InputError
from emsl_dist.graph.reading import open_source
from emsl_dist.graph.source import Source
from emsl_dist.io.features.choice import named_columns
from emsl_dist.io.features.columns import Request
from emsl_dist.io.ids import TEXT, check_ids
from emsl_dist.io.rows import describe_table, is_table, read_rows
from emsl_dist.io.tables import Header, TableFormat
from emsl_dist.project.columns import write_columns
from emsl_dist.project.manifest import FEATURES, IMAGES, TEXTS, Contents, Setup
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.location import Location


@dataclass(frozen=True)
class Batch:
    """Rows that are ready for the graph. `columns` names their file in the storage, if any."""

    source: Source
    ids: np.ndarray | None
    columns: str | None
    embedder: Embedder | None  # with its revision settled


def new_contents(kind: str, setup: Setup, paths: list[str]) -> Contents:
    """Return a version with no rows yet, which says how to read data such as this."""
    id_column, text_columns = setup.get("id_column"), setup.get("text_columns", ())
    found = None
    if _has_columns(kind, setup, paths):
        with setup.table_format().applied():
            found = describe_table(paths[0], id_column, text_columns)
    options = setup.embedder_options() | {"id_column": id_column}
    if kind == TEXTS and found:
        options["text_columns"] = found.text_columns
    if kind != FEATURES and found:
        side_columns(setup, found.names, found.id_column, options.get("text_columns", ()), paths[0])
    embedder = None if kind == FEATURES else Embedder(kind, **options)
    return Contents(kind, setup, embedder, found.id_column if found else None)


def side_columns(
    setup: Setup,
    names: Sequence[str],
    id_column: str | None,
    text_columns: Sequence[str],
    path: str = "The project's data",
) -> list[str]:
    """Return which of the columns beside a text or an image `--feature-columns` names."""
    if not setup.get("feature_columns"):
        return []
    header = Header(0, list(names))
    taken = {header.find(name) for name in (*filter(None, [id_column]), *text_columns)}
    usable = [at for at in range(len(names)) if at not in taken]
    request = Request(columns=setup.get("feature_columns"), excluded=_no_features(setup))
    return [names[at] for at in named_columns(path, header, usable, request)]


def _no_features(setup: Setup) -> tuple[str, ...]:
    return (setup.get("label_column") or "label", *filter(None, [setup.get("group_column")]))


def read_batch(
    contents: Contents,
    paths: list[str],
    features: Location,
    columns: Location,
    client: Client | None,
    device: str = "auto",
    like: GraphStore | Source | None = None,
    earlier: Sequence[Location] = (),
    later: Sequence[list[str]] = (),
) -> Batch | None:
    """Return the rows of some data, or None if the `earlier` arrays of features have them all.

    It writes to `features` if the data must be embedded, and to `columns` if it is a table. `later`
    has the paths of the project's next origins, which will be read like this one.
    """
    setup, embedder, positions = contents.setup, contents.embedder, None
    with setup.table_format().applied():
        if embedder is None:
            source, ids = open_source(
                paths[0],
                setup.get("id_column"),
                columns=setup.get("feature_columns"),
                impute=setup.get("impute"),
                like=like,
                client=client,
                excluded=_no_features(setup),
                quiet=True,  # a project keeps the other columns, and `info` lists them
                more_rows=partial(_cells_of, contents, later),
            )
        else:
            from emsl_dist.embedding.entry import embed  # which takes a second to import

            known = [array.url for array in earlier]
            done = embed(paths, features.url, embedder, client, device, earlier=known)
            if not done.n_rows:
                return None
            embedder, positions = done.embedder, done.positions
            source, ids = open_source(features.url, like=like)
        has_columns = _has_columns(contents.kind, setup, paths) and _copy_columns(
            contents, paths[0], positions, source.n_rows, columns
        )
    return Batch(source, ids, columns.name if has_columns else None, embedder)


def merged(batches: Sequence[Batch]) -> tuple[Source, np.ndarray | None]:
    """Return the features and the ids of several batches, end to end."""
    first, sources = batches[0], [batch.source for batch in batches]
    if len(batches) == 1:
        return first.source, first.ids
    like = first.source
    for source in sources[1:]:
        if (source.n_columns, source.column_names) != (like.n_columns, like.column_names):
            raise InputError(f"{source.name} has other columns than {like.name}.")
    if any(sp.issparse(source.array) for source in sources):
        array = sp.vstack([sp.csr_array(source.array) for source in sources])
    else:
        array = da.concatenate([da.asarray(s.array).reshape(s.n_rows, -1) for s in sources])
    digest = tokenize([source.fingerprint() for source in sources])
    whole = Source(array, like.name, digest, like.column_names, like.reading)
    if all(batch.ids is None for batch in batches):
        return whole, None
    starts = itertools.accumulate((source.n_rows for source in sources), initial=0)
    ids = np.concatenate(
        [
            np.arange(start, start + b.source.n_rows).astype(TEXT) if b.ids is None else b.ids
            for b, start in zip(batches, starts, strict=False)
        ]
    )
    check_ids(ids, "The project's data")
    return whole, ids


def _cells_of(
    contents: Contents, later: Sequence[list[str]], names: list[str]
) -> Iterator[pa.Table]:
    """Yield some columns of the last origins. One that lacks any is refused when it is read."""
    id_column = contents.setup.get("id_column")
    origins = contents.origins[len(contents.origins) - len(later) :]
    for (path,), origin in zip(later, origins, strict=True):
        with TableFormat(**origin.table_format).applied(), contents.setup.table_format().applied():
            header = Header(0, describe_table(path, id_column).names if is_table(path) else [])
            found = [header.names[at] for at in map(header.find, names) if at is not None]
            if len(found) == len(names):
                yield from read_rows(path, id_column, columns=found)


def _has_columns(kind: str, setup: Setup, paths: list[str]) -> bool:
    if len(paths) > 1:
        return False
    return image_table(paths, setup.get("key")) if kind == IMAGES else is_table(paths[0])


def _copy_columns(
    contents: Contents, path: str, positions: np.ndarray | None, n_rows: int, file: Location
) -> bool:
    """Copy a table's columns to `file`. Returns False if it has only vectors or pictures."""
    id_column = contents.setup.get("id_column")
    text_columns = contents.embedder.text_columns if contents.embedder else ()
    if not describe_table(path, id_column, text_columns).names:
        return False
    tables = read_rows(path, id_column, text_columns)
    n_copied = write_columns(file, tables if positions is None else _picked(tables, positions))
    if n_copied != n_rows:
        raise InputError(f"{path} changed while it was being read. Run the same command again.")
    return True


def _picked(tables: Iterator[pa.Table], positions: np.ndarray) -> Iterator[pa.Table]:
    start = 0
    for table in tables:
        first, last = np.searchsorted(positions, [start, start + len(table)])
        yield table.take(positions[first:last] - start)
        start += len(table)
