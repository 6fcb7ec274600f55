"""A project whose graph is made of the user's own edges, with or without features."""

from dataclasses import replace
from typing import Any

import numpy as np

from emsl_dist.errors import InputError
from emsl_dist.graph.edges.build import EdgeBuild, open_given
from emsl_dist.io.cells import as_text
from emsl_dist.io.ids import check_ids, joined, to_numpy
from emsl_dist.io.rows import describe_table, is_table, read_rows
from emsl_dist.io.tables import GROUP_NAMES, TableFormat
from emsl_dist.io.tables.header import name_key
from emsl_dist.project.columns import write_columns
from emsl_dist.project.data import Checksums, as_paths, check_exists, saved
from emsl_dist.project.folder import Folder
from emsl_dist.project.manifest import NODES, Contents, Origin, Part, Setup, given_format
from emsl_dist.store.location import Location

_NO_FEATURES = ["none"]  # as --feature-columns


def check_edges(edges: Any, setup: Setup) -> None:
    """Refuse a missing file or a wrong header, before anything is written."""
    paths = as_paths(edges)
    if paths and len(paths) > 1:
        raise InputError("Give one table of edges. For Parquet parts, give their folder.")
    check_exists(paths or [])
    with setup.table_format().applied():
        open_given(paths[0] if paths else edges)


def origin_of_edges(folder: Folder, edges: Any, earlier: Origin | None = None) -> Origin | None:
    """Return the place and checksum of the `edges`. With none, look at the `earlier` ones again."""
    checksums = Checksums(folder.path, NODES, Setup())
    if edges is None:
        if earlier is None or earlier.copy:
            return earlier
        edges, state = checksums.find(earlier)
        if state == "missing":
            raise InputError(
                f"The edges are no longer at {edges[0]}. Point to them with `emsl init "
                f"{folder.name} --edges NEW_PATH`."
            )
    paths, copy = saved(edges, folder.storage(folder.manifest()))
    now = copy or checksums.origin(paths)
    return replace(now, table_format=(earlier.table_format if earlier else {}) | now.table_format)


def has_no_features(paths: list[str], setup: Setup) -> bool:
    """Return whether the data is a table with only ids, labels and groups, and no features."""
    if len(paths) > 1 or setup.embedder_options() or not is_table(paths[0]):
        return False
    if setup.get("feature_columns"):
        return bool(setup.get("feature_columns") == _NO_FEATURES)
    columns = describe_table(paths[0], setup.get("id_column"))
    chosen = (columns.id_column, setup.get("label_column"), setup.get("group_column"))
    known = {name_key(name) for name in (*chosen, "label", "annotator", *GROUP_NAMES) if name}
    return not columns.vector_columns and known.issuperset(map(name_key, columns.names))


def read_nodes(contents: Contents, path: str, file: Location) -> tuple[int, np.ndarray | None]:
    """Copy the columns of a table of nodes to `file`. Returns the number of rows, and their ids."""
    chosen = contents.setup.get("id_column")
    n_rows = write_columns(file, read_rows(path, chosen))
    if contents.id_column is None:
        return n_rows, None
    tables = read_rows(path, chosen, columns=[contents.id_column])
    ids = joined([to_numpy(as_text(table[0])) for table in tables])
    check_ids(ids, path)
    return n_rows, ids


def with_edges_read(
    build: EdgeBuild, folder: Folder, contents: Contents, ids: np.ndarray | None
) -> Contents:
    """Read the edges into `build`, and return `contents` with a part for any new nodes.

    In a project with no features, an id that only the edges name becomes a node.
    """
    origin = contents.edges
    assert origin is not None
    if origin.copy:
        path = (folder.storage(folder.manifest()) / origin.copy).url
    else:
        path = Checksums(folder.path, NODES, Setup()).find(origin)[0][0]
    table_format = vars(contents.setup.table_format()) | origin.table_format | given_format()
    with TableFormat(**table_format).applied():
        build.read(open_given(path), ids, contents.n_rows, may_add=contents.kind == NODES)
    if build.n_rows == contents.n_rows:
        return contents
    further = Part(build.n_rows - contents.n_rows, len(contents.origins), None, None)
    return replace(contents, parts=(*contents.parts, further))
