"""`LABELS.csv.annotate/`: a project's folder whose graph is a store that lies elsewhere."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from emsl_dist.project.folder import LOG, Folder
from emsl_dist.project.log import Log
from emsl_dist.project.manifest import FEATURES, Contents, Manifest, Part, Setup
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.location import Location


class TableFolder(Folder):
    """One process holds it, so its manifest is in memory and its turns are between threads."""

    def __init__(self, path: Path, store: GraphStore, has_locks: bool) -> None:
        super().__init__(path)
        self.log = Log(self.path / LOG, has_locks)
        self.log.create()
        part = Part(store.n_rows, origin=0, features=None, columns=None)
        contents = Contents(FEATURES, Setup(), parts=(part,), graph=store.manifest["fingerprint"])
        self._manifest, self._graph = Manifest("", contents=contents), store.root
        self._turn = threading.RLock()

    def manifest(self) -> Manifest:
        return self._manifest

    def graph_in(self, storage: Location) -> Location:
        return self._graph

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._turn:
            yield
