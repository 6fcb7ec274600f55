"""Write a version of a graph store, and commit it."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from emsl_dist.errors import InputError, StoreError
from emsl_dist.store.commit import ConflictError, commits_after
from emsl_dist.store.graph_files import (
    PATCHES,
    VERSION_FILES,
    folders_of,
    manifest_in,
    read_manifest,
    sweep_store,
)
from emsl_dist.store.graph_store import (
    FORMAT_VERSION,
    IDS_PER_PART,
    Adjacency,
    BlockSummary,
    GraphStore,
    check_target,
    memory_root,
)
from emsl_dist.store.location import Location, Scratch
from emsl_dist.store.ownership import remove_drafts, remove_own
from emsl_dist.store.parts import Receipt, create_parts, write_part, write_whole
from emsl_dist.version import __version__

_EMPTY_GROUP = {"zarr_format": 3, "node_type": "group", "attributes": {}}


class StoreWriter:
    """Writes one version of a store into a folder of its own.

    The manifest names that folder last of all. So the version appears whole or not at all, and the
    one before it stays readable until then. Within `attempt`, the driver creates the arrays, tasks
    write the blocks, and the driver calls `commit` or `extend`.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None, fingerprint: str, overwrite: bool
    ) -> None:
        self.root = memory_root() if path is None else Location.of(path)
        self.fingerprint = fingerprint
        self.pointer = check_target(self.root.url, overwrite)
        self.previous = manifest_in(self.pointer)
        self.generation = self.previous.get("generation", 0) + 1 if self.previous else 0
        self.folder = f"graph-{uuid.uuid4().hex[:16]}-{self.generation}"
        self.data = self.root / self.folder
        self.use_scratch(fingerprint)
        self._can_resume = path is not None
        self._may_be_committed = False

    def __getstate__(self) -> dict[str, Any]:
        """Tasks only write blocks, and need not carry a manifest each."""
        return {"folder": self.folder, "data": self.data}

    def use_scratch(self, key: str) -> Location:
        """Return the scratch folder. Attempts with one key share it, so a later one can resume."""
        self.scratch = Scratch(self.root.url) / f"graph-{key[:16]}-{self.generation}" / "scratch"
        return self.scratch

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Begin, and clear up after a failure. Scratch files stay if a rerun can use them."""
        try:
            self.begin()
            yield
        except BaseException as error:
            hopeless = isinstance(error, InputError) or not self._can_resume
            self.abandon(keep_scratch=not hopeless)
            # A winner deletes the loser's files, which shows as any kind of error.
            if isinstance(error, Exception) and not self._may_be_committed:
                with suppress(OSError):
                    self.pointer.check()
            raise

    def begin(self) -> None:
        (self.data / "zarr.json").write_json(_EMPTY_GROUP)

    def create_blocks(
        self, n_blocks: int, most_rows: int, most_entries: int, per_row: np.dtype | None = None
    ) -> None:
        """Create the arrays of the blocks, given upper bounds for any one block's size.

        `per_row` has a field for each further array, such as the features.
        """
        layout: dict[str, tuple[tuple[int, ...], Any]] = {
            "rows": ((most_rows,), np.int32),
            "indptr": ((most_rows + 1,), np.int32),
            "indices": ((most_entries,), np.int32),
            "weights": ((most_entries,), np.float32),
            "halo_rows": ((most_entries,), np.int32),
            "halo_blocks": ((most_entries,), np.int32),
        }
        if per_row is not None:
            layout["copies"] = (most_rows, 3), np.int32
            for name in per_row.names or ():
                layout[name] = (most_rows, *per_row[name].shape), per_row[name].base
        for name, (shape, dtype) in layout.items():
            create_parts(self.data / name, (n_blocks, *shape), dtype)

    def write_block(self, block: int, adjacency: Adjacency, **per_row: np.ndarray) -> BlockSummary:
        """Write one block's arrays, and return its entry for the manifest."""
        arrays = adjacency._asdict() | per_row
        copies = per_row.get("copies", np.empty((0, 3)))
        return BlockSummary(
            n_rows=len(adjacency.rows),
            n_entries=len(adjacency.indices),
            n_halo=len(adjacency.halo_rows),
            volume=float(adjacency.weights.sum(dtype=np.float64)),
            receipts={name: write_part(self.data / name, block, arrays[name]) for name in arrays},
            folder=self.folder,
            n_copies=int(np.count_nonzero(copies[:, 0] != copies[:, 1])),
        )

    def create_patches(self, n_blocks: int, most_bytes: int) -> None:
        create_parts(self.data / PATCHES, (n_blocks, most_bytes), np.uint8)

    def write_patch(self, block: int, content: np.ndarray) -> dict[str, Any]:
        """Store the bytes of a `Patch`, and return its folder and receipt."""
        receipt = write_part(self.data / PATCHES, block, content)
        return {"folder": self.folder, "receipt": receipt}

    def commit(
        self,
        blocks: list[BlockSummary],
        settings: dict[str, Any],
        model: Mapping[str, np.ndarray],
        ids: np.ndarray | None,
    ) -> GraphStore:
        """Write the model and the ids, make this version the store's, and return it."""
        id_receipts = [] if ids is None else self._write_ids(ids)
        return self._switch(
            {
                "data": self.folder,
                "settings": settings,
                "model": {k: write_whole(self.data / f"model_{k}", v) for k, v in model.items()},
                "ids": id_receipts,
                "id_folders": [self.folder] * len(id_receipts),
                "blocks": [block._asdict() for block in blocks],
            }
        )

    def extend(
        self, store: GraphStore, changes: dict[str, Any], ids: np.ndarray | None, keep: int
    ) -> GraphStore:
        """Commit `store` with `changes` to its manifest and more `ids`, and return the new version.

        The `keep` versions before it stay readable.
        """
        earlier = [folders_of(store.manifest), *store.manifest.get("earlier", ())][:keep]
        grown_from = [*store.manifest.get("grown_from", ()), store.manifest["fingerprint"]]
        contents = store.manifest | changes | {"earlier": earlier, "grown_from": grown_from}
        if ids is not None:
            first = min(len(store.id_folders), store.n_rows // IDS_PER_PART)
            rest = store.read_ids(first * IDS_PER_PART, store.n_rows).astype(ids.dtype)
            receipts = self._write_ids(np.concatenate([rest, ids]), first)
            contents["ids"] = store.manifest["ids"][:first] + receipts
            contents["id_folders"] = store.id_folders[:first] + [self.folder] * len(receipts)
        return self._switch(contents)

    def _switch(self, contents: dict[str, Any]) -> GraphStore:
        """Make this version the store's. Raises ConflictError if another writer came first."""
        manifest = contents | {
            "format": FORMAT_VERSION,
            "written_by": __version__,
            "fingerprint": self.fingerprint,
            "generation": self.generation,
            "commits": commits_after(self.previous, self.folder),
        }
        metadata = json.dumps(_EMPTY_GROUP | {"attributes": {"emsl_dist": manifest}})
        remove_drafts(self.data)
        # The tasks have synced their shards, which would take the driver long one by one.
        self.data.sync(done=[f"{name}/c" for name in (*contents["blocks"][0]["receipts"], PATCHES)])
        self._may_be_committed = True
        try:
            self.pointer.advance(metadata.encode(), self.generation)
        except ConflictError:
            if self.folder not in (read_manifest(self.root) or {}).get("commits", ()):
                raise
        store = GraphStore(self.root, manifest)
        with suppress(OSError):
            store.tidy()
        return store

    def abandon(self, keep_scratch: bool = False) -> None:
        """Remove what this attempt wrote, unless the manifest names it or may come to."""
        with suppress(OSError, StoreError):
            if not self._may_be_committed:
                remove_own(self.data, VERSION_FILES)
            if not keep_scratch:
                remove_own(self.scratch.parent, VERSION_FILES)
            sweep_store(self.root)
            self.root.remove_if_empty()

    def _write_ids(self, ids: np.ndarray, first: int = 0) -> list[Receipt]:
        starts = range(0, len(ids), IDS_PER_PART)
        create_parts(self.data / "ids", (first + len(starts), min(len(ids), IDS_PER_PART)), str)
        return [
            write_part(self.data / "ids", part, ids[start : start + IDS_PER_PART])
            for part, start in enumerate(starts, first)
        ]
