"""Read raw files for an exported model, with the readers that read its project's data."""

import itertools
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

from distributed import Client

from emsl_dist.embedding.vision.images import holds_images, image_table
from emsl_dist.errors import InputError
from emsl_dist.io.rows import Columns, describe_table, is_table
from emsl_dist.io.tables import ROW_NUMBERS, TableFormat
from emsl_dist.portable.model import Model
from emsl_dist.portable.samples import check_side_columns
from emsl_dist.portable.view import View
from emsl_dist.project.ingest import Batch, read_batch
from emsl_dist.project.manifest import FEATURES, IMAGES, Contents, Setup, given_format
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.location import Location


@dataclass(frozen=True)
class _Precedent:
    """All that the readers of features ask of a graph, to read new rows as its own were read."""

    manifest: dict[str, Any]

    @classmethod
    def of(cls, view: View) -> GraphStore:
        settings = {"reading": view.reading, "column_names": view.reading.get("columns", [])}
        manifest = {"settings": settings, "model": {"offset": [view.reduction.n_columns]}}
        return cast(GraphStore, cls(manifest))


def contents_for(model: Model, path: str) -> Contents:
    """Return how to read a file: as the model's raw data, or as features that need no embedding."""
    view = model.view
    table_format = view.reading.get("format", {}) | given_format()
    embedder, id_column, found = view.embedder, None, None
    has_images = view.kind == IMAGES and holds_images(path, embedder.key if embedder else None)
    with TableFormat(**table_format).applied():
        if image_table(path) if has_images else is_table(path):
            id_column, found = _describe(view, path)
    if embedder and not has_images:
        has_texts = found is not None and bool(found.text_columns) and view.kind != IMAGES
        if found and not found.vector_columns and not has_texts:
            if view.kind == IMAGES:
                raise InputError(f"This model takes images, and {path} holds none.")
            view.check_columns(found.names, path)
        if not has_texts and holds_images(path):
            raise InputError(f"This model takes {view.kind}, and {path} holds images.")
        embedder = embedder if has_texts else None
    elif not embedder and found and len(view.reading.get("columns", ())) > 1:
        has_header = not all(name.startswith("column ") for name in found.number_columns)
        if has_header:
            view.check_columns([*found.names, *found.vector_columns], path)
    if embedder:
        check_side_columns(model, found.names if found else [], path)
    embedder = embedder and replace(embedder, id_column=id_column)
    setup = Setup.of(table_format | {"id_column": id_column})
    kind = view.kind if embedder else FEATURES
    return Contents(kind, setup, embedder, found.id_column if found else None)


def read_for(
    view: View,
    contents: Contents,
    path: str,
    scratch: tuple[Location, Location],
    client: Client | None,
    device: str,
) -> Batch:
    """Return a file's rows, checked against the view. `scratch` takes its features and columns."""
    batch = read_batch(contents, [path], *scratch, client, device, _Precedent.of(view))
    if batch is None:
        raise InputError(f"{path} holds no sample.")
    if contents.embedder is None:
        view.check_origin(batch.source.reading.get("origin", {}), path)
    view.check_width(batch.source.n_columns, path)
    return batch


def _describe(view: View, path: str) -> tuple[str | None, Columns]:
    """Return the table's column of ids and its other columns. New data may lack the ids."""
    texts = view.embedder.text_columns if view.embedder else ()
    ways_to_ids = list(dict.fromkeys([view.reading.get("id_column"), None, ROW_NUMBERS]))
    for text_columns, id_column in itertools.product(dict.fromkeys([texts, ()]), ways_to_ids):
        with suppress(InputError):
            found = describe_table(path, id_column, text_columns)
            return id_column, found if text_columns else replace(found, text_columns=[])
    return None, describe_table(path, None, texts)  # which says what is wrong
