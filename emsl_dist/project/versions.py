"""Move a project from one version of its rows to the next, so that a kill anywhere is harmless.

The order is: the manifest notes what is pending, the graph commits, the data's own labels go into
the log, and the manifest commits. Whoever finds the graph ahead of the manifest does the rest.
"""

import logging
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from emsl_dist.embedding.output import remove_features
from emsl_dist.errors import InputError, StoreError
from emsl_dist.io.answers import read_answers
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.tables.header import name_key
from emsl_dist.project.columns import DataColumns
from emsl_dist.project.folder import GRAPH, Folder, Rows
from emsl_dist.project.importing import Said, Sheet, import_sheets, options_for_project
from emsl_dist.project.manifest import Contents, Manifest, Part
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.location import Location

_OWN_FILE = re.compile(r"columns-[0-9a-f]{16}\.parquet|data-[0-9a-f]{16}\.(parquet|npy|npz)")
_OWN_FEATURES = re.compile(r"(features-[0-9a-f]{16}\.zarr)(\.partial)?")
_SOURCE = "<data>"
logger = logging.getLogger("emsl_dist")


def current_rows(folder: Folder) -> Rows:
    """Return the project's rows, without asking whether its data has changed."""
    manifest = settled(folder)
    if manifest.contents is None:
        raise StoreError(
            f"{folder.path} is unfinished. Run the `emsl init` that began it again, to resume."
        )
    return Rows(folder, folder.storage(manifest), manifest.contents)


def settled(folder: Folder) -> Manifest:
    """Return the manifest, once any change of the graph has been carried through to it."""
    manifest = folder.manifest()
    if not _graph_of_pending(folder, manifest):
        return manifest
    with folder.turn():
        manifest = folder.manifest()
        store = _graph_of_pending(folder, manifest)
        return _finish(folder, manifest, store) if store else manifest


def advance(
    folder: Folder,
    contents: Contents,
    labels: list[Sheet],
    change_graph: Callable[[], GraphStore],
) -> None:
    """Make `contents` the project's, with the `labels` in its data. It needs `Folder.turn`."""
    manifest = replace(folder.manifest(), pending=contents)
    manifest.write(folder.path)
    try:
        store = change_graph()
    except InputError:  # the graph has refused, and is as it was
        replace(manifest, pending=None).write(folder.path)
        raise
    _finish(folder, manifest, store, labels)


def labels_in_data(
    folder: Folder, contents: Contents, parts: Iterable[tuple[Part, Callable[[Any], Any]]]
) -> list[Sheet]:
    """Return the answers in the column `label` of some parts.

    Each part comes with a function from its own rows to their ids.
    """
    storage, options = folder.storage(folder.manifest()), _label_options(folder, contents)
    sheets = []
    for part, ids_of in parts:
        if part.columns and (cells := _labelled(storage / part.columns, part, options)) is not None:
            samples = [str(name) for name in ids_of(cells.index.to_numpy()).tolist()]
            table = cells.reset_index(drop=True).assign(id=samples)
            try:
                reading = replace(options, label_column=None, group_column=None)
                answers = read_answers(table, np.array(samples), len(samples), reading)
            except InputError as error:
                raise InputError(f"In the data's column of labels: {error}") from error
            said = [Said(samples[a.row], a.annotator, a.label) for a in answers]
            sheets.append(Sheet(_SOURCE, said, {}))
    return sheets


def tidy(folder: Folder) -> None:
    """Delete the blocks, features and columns that no version names. It needs `Folder.turn`."""
    manifest = folder.manifest()
    storage, contents = folder.storage(manifest), manifest.contents
    if contents is None or manifest.pending:
        return
    named = {name for part in contents.parts for name in (part.features, part.columns)}
    named |= {origin.copy for origin in (*contents.origins, contents.edges) if origin}
    with suppress(StoreError, OSError):  # a worker that was frozen may write after the commit
        GraphStore.open((storage / GRAPH).url).tidy()
    with suppress(OSError):
        for name in sorted(set(storage.names()) - named):
            if _OWN_FILE.fullmatch(name):
                (storage / name).remove()
            elif (match := _OWN_FEATURES.fullmatch(name)) and match[1] not in named:
                remove_features(storage / match[1])


def _graph_of_pending(folder: Folder, manifest: Manifest) -> GraphStore | None:
    if manifest.pending is None:
        return None
    try:
        store = GraphStore.open((folder.storage(manifest) / GRAPH).url)
    except StoreError:
        return None
    is_new = store.manifest["fingerprint"] != (manifest.contents and manifest.contents.graph)
    return store if is_new and store.n_rows == manifest.pending.n_rows else None


def _finish(
    folder: Folder, manifest: Manifest, store: GraphStore, labels: list[Sheet] | None = None
) -> Manifest:
    assert manifest.pending is not None
    contents = replace(manifest.pending, graph=store.manifest["fingerprint"])
    if labels is None:
        store.tidy()
        rows = Rows(folder, folder.storage(manifest), contents)
        starts = np.cumsum([0, *(part.n_rows for part in contents.parts)])
        parts = [
            (part, lambda own, start=starts[at]: np.array(rows.ids_of(own + start)))
            for at, part in enumerate(contents.parts)
        ]
        labels = labels_in_data(folder, contents, parts)
    if labels:
        counts = import_sheets(folder, labels, _label_options(folder, contents))
        logger.info("The data has a column of labels. %s", counts)
    manifest = replace(manifest, contents=contents, pending=None)
    manifest.write(folder.path)
    tidy(folder)
    return manifest


def _label_options(folder: Folder, contents: Contents) -> LabelOptions:
    return options_for_project(folder.answers(), contents.setup.label_options())


def _labelled(file: Location, part: Part, options: LabelOptions) -> pd.DataFrame | None:
    """The rows that have a label, with their `label` and any `annotator`, indexed by row."""
    columns = DataColumns([(file, part.n_rows)])
    names = {name_key(name): name for name in reversed(columns.schema.names)}
    label = names.get(name_key(options.label_column or "label"))
    if label is None:
        if options.label_column and options.label_column != "none" and not part.origin:
            raise InputError(f"The data has no column {options.label_column!r} of labels.")
        return None
    wanted = {label: "label"} | {names[key]: key for key in ["annotator"] if key in names}
    frames = []
    for start, cells in columns.batches(list(wanted)):
        rows = np.flatnonzero(cells[label].is_valid())
        frame = pa.table(cells).take(rows).to_pandas(types_mapper=pd.ArrowDtype)
        frames.append(frame.rename(columns=wanted).set_axis(start + rows))
    table = pd.concat(frames)
    return table if len(table) else None
