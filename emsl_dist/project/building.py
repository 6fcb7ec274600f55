"""Make a project, add rows to it, and read its data again."""

import hashlib
import logging
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from distributed import Client

from emsl_dist.errors import InputError, StoreError
from emsl_dist.graph.append import append_rows
from emsl_dist.graph.build import build_store
from emsl_dist.graph.compatibility import RebuildNeeded
from emsl_dist.graph.edges.build import EdgeBuild, edge_build
from emsl_dist.graph.source import Source
from emsl_dist.io.tables import TableFormat
from emsl_dist.project.connection import Connect, connect_to
from emsl_dist.project.data import (
    Checksums,
    as_paths,
    check_exists,
    kind_of,
    saved,
    with_texts_as_table,
)
from emsl_dist.project.edges import (
    check_edges,
    has_no_features,
    origin_of_edges,
    read_nodes,
    with_edges_read,
)
from emsl_dist.project.folder import GRAPH, LOCK, LOG, Folder, Rows
from emsl_dist.project.identity import check_answered_rows
from emsl_dist.project.ingest import Batch, merged, new_contents, read_batch
from emsl_dist.project.manifest import (
    FEATURES,
    NODES,
    Contents,
    Manifest,
    Origin,
    Part,
    Setup,
    given_format,
    is_project,
    short_digest,
)
from emsl_dist.project.versions import advance, current_rows, labels_in_data, settled, tidy
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.location import Location
from emsl_dist.store.ownership import foreign_files

_MARKER = "storage.json"
logger = logging.getLogger("emsl_dist")


def begin(folder: Folder, data: Any, setup: Setup, storage: str | None, edges: Any = None) -> None:
    """Make the folder a project with no rows, unless it is one. Point it to `storage`, if given."""
    # These raise for bad options, before anything is written.
    setup.graph_settings()
    setup.table_format()
    paths = as_paths(data)
    check_exists(paths or [])
    if edges is not None:
        check_edges(edges, setup)
    if not is_project(folder.path):
        if data is None and edges is None:
            raise InputError(f"{folder.path} is not a project yet. Give the data to make it from.")
        if paths:
            _new_contents(paths, setup, edges is not None)
        others = foreign_files(Location(str(folder.path)), [LOCK, f"{LOG}.*"])
        # Another `init` may have begun in the meantime.
        if folder.path.is_file() or (others and not is_project(folder.path)):
            raise InputError(f"{folder.path} exists and is not a project. Choose another path.")
    with folder.turn():
        if not is_project(folder.path):
            folder.log.create()
            Manifest(uuid.uuid4().hex).write(folder.path)
        if storage is not None:
            _point_to_storage(folder, Location.of(storage))


def initialise(
    folder: Folder,
    data: Any,
    setup: Setup,
    update: bool,
    connect: Connect,
    device: str,
    edges: Any = None,
) -> None:
    """Give a project its rows or, if it has them, see whether this is the same data again."""
    with folder.turn():
        manifest = settled(folder)
        if manifest.contents is None:
            if data is None and edges is None:
                raise InputError(f"{folder.path} is unfinished. Give its data again, to resume.")
            first = _first_version(folder, data, setup, origin_of_edges(folder, edges))
            _rebuild(folder, *first, None, connect, device)
            return
        old = Rows(folder, folder.storage(manifest), manifest.contents)
        changed = [
            name for name, value in setup.given.items() if old.contents.setup.get(name) != value
        ]
        if update:
            setup = Setup(old.contents.setup.given | setup.given)
            _update(old, data, edges, setup, connect, device)
        elif changed:
            raise InputError(
                f"{folder.path} was made with another {changed[0]}. Pass --update to build it "
                "again with this one, which keeps the answers, or choose another path."
            )
        elif data is not None or edges is not None:
            _point_to(old, data, edges)
        else:
            old.check_data()
        tidy(folder)


def append(folder: Folder, data: Any, connect: Connect, device: str) -> int:
    """Add the samples of `data` that the project lacks, and return their number."""
    with folder.turn():
        old = current_rows(folder)
        contents = old.contents
        if contents.kind == NODES:
            raise InputError(
                f"{folder.path} has edges and no features. To add nodes, put their edges into the "
                f"table, and run `emsl init {folder.name} --edges TABLE --update`."
            )
        data = with_texts_as_table(data, contents.embedder)
        origin, paths = _origin_of(data, old.storage, old.checksums)
        if any(origin.checksum == known.checksum for known in contents.origins):
            tidy(folder)
            return 0
        places = [old.locate(known) for known in contents.origins]
        urls = [Location.of(path).url for path in paths]
        at = next((at for at, (own, _) in enumerate(places) if own == urls), len(places))
        for place in places[:at] + places[at + 1 :]:
            if place[1] == "changed":
                raise InputError(old.problem_with(*place))
        if at < len(places):
            origin = _with_format_of(contents.origins[at], origin)
        origins = (*contents.origins[:at], origin, *contents.origins[at + 1 :])
        grown = replace(
            contents, origins=origins, edges=origin_of_edges(folder, None, contents.edges)
        )
        with connect() as client:
            # A file that was read before may also have lost rows, or have other cells.
            # Given edges are read again, as they may name the new rows.
            if (
                at < len(places)
                or grown.edges
                or not _try_to_append(old, grown, paths, client, device)
            ):
                logger.info("Building the graph again from all the rows.")
                _rebuild(folder, grown, _paths_of(old, origins), old, connect_to(client), device)
        return current_rows(folder).count - old.count


def _new_contents(paths: list[str], setup: Setup, has_edges: bool) -> Contents:
    """Return a version with no rows yet, which says how to read such data."""
    with setup.table_format().applied():
        if has_edges and has_no_features(paths, setup):
            return replace(new_contents(FEATURES, setup, paths), kind=NODES)
        return new_contents(kind_of(paths, setup), setup, paths)


def _first_version(
    folder: Folder, data: Any, setup: Setup, edges: Origin | None
) -> tuple[Contents, list[list[str]]]:
    """Return a version with no rows yet, whose only origin is `data`, and that origin's paths."""
    if data is None:
        if options := [*setup.embedder_options(), *setup.feature_options()]:
            raise InputError(f"The option {options[0]} needs DATA beside the edges.")
        return Contents(NODES, setup, edges=edges), []
    paths, copy = saved(data, folder.storage(folder.manifest()))
    contents = _new_contents(paths, setup, edges is not None)
    origin = copy or Checksums(folder.path, contents.kind, setup).origin(paths)
    return replace(contents, origins=(origin,), edges=edges), [paths]


def _update(old: Rows, data: Any, edges: Any, setup: Setup, connect: Connect, device: str) -> None:
    """Build the project again with this setup, from `data` and `edges` or else from its own."""
    linked = origin_of_edges(old.folder, edges, old.contents.edges)
    if data is None and old.contents.origins:
        places = _paths_of(old, old.contents.origins)
        origins = tuple(
            origin if origin.copy else _with_format_of(origin, old.checksums.origin(paths))
            for origin, paths in zip(old.contents.origins, places, strict=True)
        )
        contents = _new_contents(places[0], setup, linked is not None)
        contents = replace(contents, origins=origins, edges=linked)
    else:
        contents, places = _first_version(old.folder, data, setup, linked)
    before, after = old.contents.embedder, contents.embedder
    if before and after and before.kind == after.kind:
        chosen = [(s.get("model"), s.get("size")) for s in (setup, old.contents.setup)]
        if chosen[0] == chosen[1]:  # the hub's model may have moved on since
            pinned = {name: getattr(before, name) for name in ("model", "revision", "image_shape")}
            contents = replace(contents, embedder=replace(after, **pinned))
    _rebuild(old.folder, contents, places, old, connect, device)


def _rebuild(
    folder: Folder,
    contents: Contents,
    places: list[list[str]],
    old: Rows | None,
    connect: Connect,
    device: str,
) -> None:
    """Read every origin, and build the graph of all their rows. Unchanged ones stay embedded."""
    storage, settings = folder.storage(folder.manifest()), contents.setup.graph_settings()
    path = (storage / GRAPH).url
    given: EdgeBuild | None = None
    with connect() as client, ExitStack() as stack:
        contents, source, ids = _read_all(contents, places, storage, client, device)
        if contents.edges:
            given = stack.enter_context(edge_build(path, client, overwrite=True))
            contents, ids = with_edges_read(given, folder, contents, ids), given.ids
        if old:
            check_answered_rows(old, contents, source, ids)
        starts = np.cumsum([0, *(part.n_rows for part in contents.parts)]).tolist()
        parts = [(part, _ids_from(ids, starts[at])) for at, part in enumerate(contents.parts)]
        labels = labels_in_data(folder, contents, parts)

        def build() -> GraphStore:
            if given:
                return given.reuse(source, settings) or given.finish(source, settings)
            assert source is not None
            with suppress(StoreError):
                store = GraphStore.open(path)
                if store.manifest["fingerprint"] == settings.fingerprint(source):
                    return store
            return build_store(source, path, settings, client, ids, overwrite=True)

        advance(folder, contents, labels, build)


def _read_all(
    contents: Contents,
    places: list[list[str]],
    storage: Location,
    client: Client | None,
    device: str,
) -> tuple[Contents, Source | None, np.ndarray | None]:
    """Return `contents` with a part for each origin, and the features and ids of all their rows."""
    contents, batches = replace(contents, parts=()), list[Batch]()
    if contents.kind == NODES:
        if not places:
            return contents, None, None
        if len(places) > 1:
            raise InputError("Without features, a project takes one table of nodes. Join them.")
        columns = _columns_name(contents, 0)
        with _format_of(contents, 0).applied():
            n_rows, ids = read_nodes(contents, places[0][0], storage / columns)
        return replace(contents, parts=(Part(n_rows, 0, None, columns),)), None, ids
    for at, paths in enumerate(places):
        # Every table is read with the first one's categories.
        like = batches[0].source if batches and not contents.embedder else None
        later = places[at + 1 :]
        contents, batch = _with_part(contents, at, paths, storage, like, client, device, later)
        batches += [batch] if batch else []
    return contents, *merged(batches)


def _try_to_append(
    old: Rows, contents: Contents, paths: list[str], client: Client | None, device: str
) -> bool:
    """Add the rows of the last origin to the graph. Returns False if it must be built again."""
    at = len(contents.origins) - 1
    contents, batch = _with_part(contents, at, paths, old.storage, old.store, client, device)
    if batch is None:
        return True
    source, ids = batch.source, batch.ids
    own_ids = _ids_from(ids, old.count if ids is None else 0)
    labels = labels_in_data(old.folder, contents, [(contents.parts[-1], own_ids)])
    try:
        advance(old.folder, contents, labels, lambda: append_rows(old.store, source, ids, client))
    except RebuildNeeded:
        return False
    return True


def _with_part(
    contents: Contents,
    origin: int,
    paths: list[str],
    storage: Location,
    like: GraphStore | Source | None,
    client: Client | None,
    device: str,
    later: Sequence[list[str]] = (),
) -> tuple[Contents, Batch | None]:
    """Return `contents` with the rows of one origin that its parts lack, and those rows."""
    number = len(contents.parts)
    # The name follows from the part's place, so that reading it again finds what is embedded.
    mark = hashlib.sha256(f"part {number}".encode()).hexdigest()[:16]
    features = f"features-{mark}.zarr" if number else "features.zarr"
    columns = _columns_name(contents, origin)
    earlier = [storage / part.features for part in contents.parts if part.features]
    with _format_of(contents, origin).applied():
        batch = read_batch(
            contents,
            paths,
            storage / features,
            storage / columns,
            client,
            device,
            like,
            earlier,
            later,
        )
    if batch is None:
        return contents, None
    part = Part(batch.source.n_rows, origin, features if batch.embedder else None, batch.columns)
    return replace(contents, embedder=batch.embedder, parts=(*contents.parts, part)), batch


def _columns_name(contents: Contents, origin: int) -> str:
    made_from = (
        [o.checksum for o in contents.origins[: origin + 1]],
        sorted(contents.setup.given.items()),
    )
    return f"columns-{short_digest(made_from)}.parquet"


def _format_of(contents: Contents, origin: int) -> TableFormat:
    return TableFormat(**contents.origins[origin].table_format | given_format())


def _ids_from(ids: np.ndarray | None, start: int) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from the rows of a part that begins at `start` to their ids."""
    return lambda rows: rows + start if ids is None else ids[rows + start]


def _origin_of(data: Any, storage: Location, checksums: Checksums) -> tuple[Origin, list[str]]:
    paths, copy = saved(data, storage)
    return copy or checksums.origin(paths), paths


def _with_format_of(earlier: Origin, now: Origin) -> Origin:
    """Return the origin `now`, with the delimiter, encoding and quoting given for `earlier`."""
    return replace(now, table_format=earlier.table_format | now.table_format)


def _paths_of(rows: Rows, origins: tuple[Origin, ...]) -> list[list[str]]:
    places = list(map(rows.locate, origins))
    for paths, state in places:
        if state == "missing":
            raise InputError(rows.problem_with(paths, state))
    return [paths for paths, _ in places]


def _point_to(rows: Rows, data: Any, edges: Any) -> None:
    """Note where the project's own data or edges are now. Any others are refused."""
    contents = rows.contents
    if data is not None:
        contents = replace(contents, origins=_moved_origins(rows, data))
    if edges is not None:
        now = origin_of_edges(rows.folder, edges, contents.edges)
        if not (now and contents.edges and now.checksum == contents.edges.checksum):
            raise InputError(
                f"{rows.folder.path} was not made from these edges. Pass --update to build its "
                "graph from them, which keeps the answers."
            )
        contents = replace(contents, edges=now)
    if contents != rows.contents:
        replace(rows.folder.manifest(), contents=contents).write(rows.folder.path)


def _moved_origins(rows: Rows, data: Any) -> tuple[Origin, ...]:
    origin, paths = _origin_of(data, rows.storage, rows.checksums)
    known, name = rows.contents.origins, rows.folder.name
    if all(origin.checksum != other.checksum for other in known):
        raise InputError(
            f"{rows.folder.path} was made from other data than {paths[0]} now holds. Add its rows "
            f"with `emsl add {name} DATA`, or pass --update to make it the project's whole data. "
            "Both keep the answers."
        )
    return tuple(_with_format_of(o, origin) if o.checksum == origin.checksum else o for o in known)


def _point_to_storage(folder: Folder, storage: Location) -> None:
    """Note where the large parts lie: in an empty folder or, once built, where they were moved."""
    manifest = folder.manifest()
    if str(storage) != storage.url:
        raise InputError("The project would keep that password. Give the login in the environment.")
    if storage.url == folder.storage(manifest).url:
        return
    marker, mark = storage / _MARKER, {"project": manifest.token}
    if not (marker.exists() and marker.read_json() == mark):
        if manifest.contents is not None:
            raise InputError(
                f"{storage} does not hold the large parts of {folder.path}. Move them all there "
                "first, or leave --storage out."
            )
        if foreign_files(storage, []):
            raise InputError(f"{storage} is not empty. Choose a new place for the storage.")
        marker.write_json(mark)
    replace(manifest, storage=storage.url).write(folder.path)
