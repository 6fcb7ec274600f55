"""A project's folder, and one consistent view of what it holds."""

import logging
import shlex
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from emsl_dist.checking.ids import ids_of
from emsl_dist.errors import InputError, StoreError
from emsl_dist.io.files import PathLike
from emsl_dist.project.answers import Answers, rows_of
from emsl_dist.project.columns import DataColumns, joined
from emsl_dist.project.data import Checksums
from emsl_dist.project.log import Log
from emsl_dist.project.manifest import NODES, Contents, Manifest, Origin
from emsl_dist.store.disk import locked
from emsl_dist.store.graph_store import GraphStore, StoredIds
from emsl_dist.store.location import Location

GRAPH, LOG, LOCK = "graph.zarr", "log.sqlite", "project.lock"
logger = logging.getLogger("emsl_dist")


class Folder:
    """The small parts of a project, which are always on a disk."""

    def __init__(self, path: PathLike) -> None:
        place = Location.of(path)
        if not place.is_local:
            raise InputError(
                f"{place}: a project's answers need a disk. Give a folder, and put its large parts "
                "at the URL with --storage."
            )
        self.path = Path(place.url).resolve()
        self.name = shlex.quote(str(path))  # for the commands that messages suggest
        self.log = Log(self.path / LOG)
        self._holder = threading.local()

    def manifest(self) -> Manifest:
        return Manifest.read(self.path)

    def storage(self, manifest: Manifest) -> Location:
        """Return where the large parts lie: features, columns, the graph and fits."""
        return Location(manifest.storage or str(self.path))

    def graph_in(self, storage: Location) -> Location:
        return storage / GRAPH

    def answers(self) -> Answers:
        with self.log.reading() as log:
            return Answers(log)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Hold the project's lock, for building, fitting or reading a fit. Answers need no lock.

        It waits for other commands, and a thread that holds it may take it again.
        """
        if getattr(self._holder, "has_turn", False):
            yield
            return
        with ExitStack() as stack:
            try:
                is_held = stack.enter_context(locked(self.path / LOCK, wait=False))
            except BlockingIOError:
                logger.info("Waiting for another command that is working on %s", self.name)
                is_held = stack.enter_context(locked(self.path / LOCK))
            if not is_held:
                raise InputError(
                    f"{self.path} is on a disk with no locks, where the log would not be safe. "
                    "Keep the project on another disk, and its large parts here with --storage."
                )
            self._holder.has_turn = True
            stack.callback(setattr, self._holder, "has_turn", False)
            yield


class Rows:
    """One version of a project's samples, with their graph and their own columns."""

    def __init__(self, folder: Folder, storage: Location, contents: Contents) -> None:
        self.folder, self.storage, self.contents = folder, storage, contents
        self.checksums = Checksums(folder.path, contents.kind, contents.setup)

    @cached_property
    def store(self) -> GraphStore:
        name, place = self.folder.name, self.folder.graph_in(self.storage)
        if not place.exists():
            raise StoreError(
                f"{place} is missing. If it has moved, run `emsl init {name} --storage NEW_PLACE`. "
                f"To build it again, run `emsl init {name} --update`."
            )
        store = GraphStore.open(place.url)
        if store.manifest["fingerprint"] != self.contents.graph:
            raise StoreError(
                f"{place} was changed from outside this project. Build it again with "
                f"`emsl init {name} --update`."
            )
        return store

    @property
    def count(self) -> int:
        return self.contents.n_rows

    @property
    def ids(self) -> StoredIds | None:
        return StoredIds.of(self.store)

    @cached_property
    def columns(self) -> DataColumns:
        parts = self.contents.parts
        files = [self.storage / part.columns if part.columns else None for part in parts]
        return DataColumns([(file, part.n_rows) for file, part in zip(files, parts, strict=True)])

    def ids_of(self, rows: Any) -> list[str]:
        """Return the ids of these rows, as the log has them."""
        return ids_of(self.store, np.asarray(rows, np.int64))

    def rows_of(self, samples: Sequence[str]) -> np.ndarray:
        """Return the row of each id, or -1 if the data does not have it."""
        return rows_of(samples, self.ids, self.count)

    def with_columns(self, ours: dict[str, Any], rows: np.ndarray) -> dict[str, Any]:
        """Return a table's columns for these rows, followed by the data's own."""
        id_column = self.contents.id_column
        names = [name for name in self.columns.schema.names if not name == id_column == "id"]
        return joined(ours, self.columns.take(rows, names), id_column)

    def locate(self, origin: Origin) -> tuple[list[str], str]:
        """Return where some data is, and whether it is "unchanged", "changed" or "missing"."""
        if origin.copy:
            return [(self.storage / origin.copy).url], "unchanged"
        return self.checksums.find(origin)

    def problem_with(self, paths: list[str], state: str) -> str:
        """Return what to tell the user of data that is changed or missing."""
        data, name = shlex.join(paths), self.folder.name
        if state == "missing":
            return f"The data is no longer at {data}. Point to it with `emsl init {name} NEW_PATH`."
        return (
            f"{data} has changed since the project read it. Run `emsl add {name} {data}` if it has "
            f"only gained rows, or `emsl init {name} --update` to read it all again. Both keep the "
            "answers."
        )

    def check_data(self) -> None:
        """Refuse data that has changed. Data that has moved is only needed for its pictures."""
        for paths, state in map(self.locate, self.contents.origins):
            if state == "changed":
                raise InputError(self.problem_with(paths, state))
            if state == "missing":
                logger.info("%s", self.problem_with(paths, state))
        if problem := self.problem_with_edges():
            raise InputError(problem)

    def problem_with_edges(self) -> str | None:
        """Return what to tell the user if the table of edges has changed."""
        edges = self.contents.edges
        if edges is None or edges.copy:
            return None
        paths, state = Checksums(self.folder.path, NODES, self.contents.setup).find(edges)
        if state != "changed":
            return None
        return (
            f"{paths[0]} has changed since the project read it. Run `emsl init {self.folder.name} "
            "--update` to read it again, which keeps the answers."
        )
