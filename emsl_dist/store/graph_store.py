"""The layout of a graph store. docs/format.md describes it."""

import json
import os
import re
import uuid
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self

import numpy as np

from emsl_dist.errors import InputError, StoreError
from emsl_dist.store.commit import BESIDE_POINTER, ConflictError, Pointer, commits_after, sweep
from emsl_dist.store.disk import DRAFT
from emsl_dist.store.location import Location, Scratch
from emsl_dist.store.ownership import ZARR_ARRAY, inside, remove_drafts, remove_own
from emsl_dist.store.parts import Receipt, create_parts, read_part, write_part, write_whole
from emsl_dist.version import __version__

FORMAT_VERSION = 2
IDS_PER_PART = 2**16
_VERSION, _LOCK = r"graph-[0-9a-f]{16}-\d+", rf"zarr\.json{BESIDE_POINTER}"
_OWN_ENTRY = re.compile(f"{_VERSION}|{_LOCK}")
# What is written into a solution's folder, a build's scratch folder, and a version's folder.
SOLUTION_FILES = (*ZARR_ARRAY, *inside(r"classes|(model|row)_.+", ZARR_ARRAY))
_SCRATCH_FILES = (rf".+\.npz({BESIDE_POINTER})?", r"[\w-]+/\d+", r"[\w-]+/\w+/\d+")
_VERSION_FILES = (
    r"zarr\.json",
    rf"solution-.+\.json({BESIDE_POINTER})?",
    *inside(r"\w+", ZARR_ARRAY),
    *inside(r"scores-(.+-[0-9a-f]{16}-\d+|[0-9a-f]{32})", SOLUTION_FILES),
    *inside("scratch", _SCRATCH_FILES),
)
_STORE_FILES = (r"zarr\.json", _LOCK, *inside(_VERSION, _VERSION_FILES))
_EMPTY_GROUP = {"zarr_format": 3, "node_type": "group", "attributes": {}}


class Adjacency(NamedTuple):
    """A block's rows of W in CSR form. Columns number its own nodes first, then its halo."""

    rows: np.ndarray  # each own node's row in the user's order; nodes with a cut edge come first
    indptr: np.ndarray
    indices: np.ndarray
    weights: np.ndarray
    halo_rows: np.ndarray  # each halo node's row in the user's order
    halo_blocks: np.ndarray  # and the block that owns it


class Candidates(NamedTuple):
    """For each of a block's nodes, its nearest rows, nearest first. A gap is -1, ∞ and -1."""

    rows: np.ndarray  # in the user's order
    distances: np.ndarray  # squared, between the searched features
    blocks: np.ndarray


class BlockSummary(NamedTuple):
    n_rows: int
    n_entries: int
    n_halo: int
    volume: float  # the sum of its weights
    receipts: Mapping[str, Receipt]
    folder: str = ""  # of its arrays; in format 1, always the manifest's "data"
    n_copies: int = 0  # rows that are equal to an earlier row


def read_manifest(root: Location) -> dict[str, Any] | None:
    return _manifest_in(Pointer.read(root / "zarr.json"))


def _manifest_in(pointer: Pointer) -> dict[str, Any] | None:
    try:
        return json.loads(pointer.seen or "{}").get("attributes", {}).get("emsl_dist")
    except (ValueError, AttributeError) as error:
        raise StoreError(f"{pointer.file} is damaged: {error}") from error


class _Tenancy:
    """Shared by the handles on a store that was given no path, which goes with the last one."""

    def __init__(self, root: Location) -> None:
        weakref.finalize(self, remove_own, root, _STORE_FILES)


_tenancies: weakref.WeakValueDictionary[Location, _Tenancy] = weakref.WeakValueDictionary()


class GraphStore:
    """Read access to one version of a complete store."""

    def __init__(self, root: Location, manifest: dict[str, Any]) -> None:
        self.root = root
        self.manifest = manifest
        self.data = root / manifest["data"]
        self.blocks = [
            BlockSummary(**{"folder": manifest["data"]} | block) for block in manifest["blocks"]
        ]
        self.id_folders = manifest.get("id_folders") or [manifest["data"]] * len(manifest["ids"])
        self.n_rows = sum(block.n_rows for block in self.blocks)
        self.mean_degree = sum(block.volume for block in self.blocks) / self.n_rows
        if re.fullmatch(r"memory://emsl-[0-9a-f]{32}", root.url):
            self._tenancy = _tenancies.get(root) or _tenancies.setdefault(root, _Tenancy(root))

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        root = Location.of(path)
        manifest = read_manifest(root)
        if manifest is None:
            if any(name.startswith("graph-") for name in root.names()):
                raise StoreError(f"{root} is unfinished. Run the command that began it again.")
            cause = "is not a graph store" if root.exists() else "does not exist"
            raise StoreError(f"{root} {cause}. Make one with `emsl graph FEATURES STORE`.")
        if manifest["format"] > FORMAT_VERSION:
            raise StoreError(
                f"{root} has format {manifest['format']}, and emsl_dist {__version__} reads "
                f"formats up to {FORMAT_VERSION}. Upgrade emsl_dist."
            )
        return cls(root, manifest)

    def __reduce__(self) -> tuple[Any, ...]:
        """A store in memory travels with its files; any other, as its address."""
        if not self.root.in_memory:
            return GraphStore, (self.root, self.manifest)
        memory, root = self.root.filesystem, self.root.path
        files = {path[len(root) + 1 :]: memory.cat_file(path) for path in memory.find(root)}
        return _from_files, (files, self.manifest)

    def grew_from(self, fingerprint: str) -> bool:
        """Return whether this graph has that fingerprint, or had it before rows were added."""
        return fingerprint in (self.manifest["fingerprint"], *self.manifest.get("grown_from", ()))

    def has(self, name: str) -> bool:
        return name in self.blocks[0].receipts

    def read(self, name: str, block: int) -> np.ndarray:
        summary = self.blocks[block]
        return self._read(self.root / summary.folder / name, block, summary.receipts[name])

    def read_rows(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Return what an array with a row for each node holds for some distinct rows."""
        places, values = [], []
        for block in range(len(self.blocks)):
            _, nodes, slots = np.intersect1d(self.read("rows", block), rows, True, True)
            if len(nodes):
                places.append(slots)
                values.append(self.read(name, block)[nodes])
        return np.concatenate(values)[np.argsort(np.concatenate(places))]

    def read_adjacency(self, block: int) -> Adjacency:
        return Adjacency(*(self.read(name, block) for name in Adjacency._fields))

    def read_candidates(self, block: int) -> Candidates:
        """The lists that W was made from. A store that lacks `candidate_rows` has none."""
        return Candidates(*(self.read(f"candidate_{name}", block) for name in Candidates._fields))

    def read_copies(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose features equal an earlier row's, in order, and the first such row of each.

        Only a store that has `copies` knows of any.
        """
        tables = [self.read("copies", b) for b, block in enumerate(self.blocks) if block.n_copies]
        rows, originals, _ = np.concatenate([np.empty((0, 3), np.int32), *tables]).T
        exact = np.flatnonzero(rows != originals)
        exact = exact[np.argsort(rows[exact])]
        return rows[exact], originals[exact]

    def read_model(self) -> dict[str, np.ndarray]:
        """The small fitted arrays that place a new sample in the graph."""
        return {
            name: self._read(self.data / f"model_{name}", 0, receipt)
            for name, receipt in self.manifest["model"].items()
        }

    def read_ids(self, start: int, stop: int) -> np.ndarray:
        """The ids of a range of the user's rows: text, or else the row numbers."""
        if not self.manifest["ids"]:
            return np.arange(start, stop)
        if start >= stop:
            return np.empty(0, np.dtypes.StringDType())
        first, last = start // IDS_PER_PART, (stop - 1) // IDS_PER_PART
        parts = [
            self._read(self.root / self.id_folders[part] / "ids", part, self.manifest["ids"][part])
            for part in range(first, last + 1)
        ]
        return np.concatenate(parts)[start - first * IDS_PER_PART :][: stop - start]

    def shards(self) -> Iterator[tuple[Location, int, Receipt]]:
        """The arguments of `read_part` for all that the graph consists of."""
        for index, block in enumerate(self.blocks):
            for name, receipt in block.receipts.items():
                yield self.root / block.folder / name, index, receipt
        for name, receipt in self.manifest["model"].items():
            yield self.data / f"model_{name}", 0, receipt
        for part, receipt in enumerate(self.manifest["ids"]):
            yield self.root / self.id_folders[part] / "ids", part, receipt

    def folders(self) -> dict[str, list[str]]:
        """Where each block and each part of the ids lies."""
        return {"blocks": [block.folder for block in self.blocks], "ids": self.id_folders}

    def tidy(self) -> None:
        """Remove what interrupted writers left, as far as the store can be written."""
        _sweep(self.root)

    def _read(self, array: Location, part: int, receipt: Receipt) -> np.ndarray:
        try:
            return read_part(array, part, receipt)
        except StoreError as error:
            now = read_manifest(self.root)
            if now and now["generation"] != self.manifest["generation"]:
                raise StoreError(
                    f"The graph in {self.root} has changed since it was opened, and that version "
                    "is no longer kept. Open it again."
                ) from error
            raise


class StoredIds:
    """A graph's ids, which are read as they are asked for, by a slice or by rows."""

    def __init__(self, store: GraphStore) -> None:
        self.store = store
        self.shape = (store.n_rows,)

    @classmethod
    def of(cls, store: GraphStore) -> Self | None:
        """None if the rows go by number."""
        return cls(store) if store.manifest["ids"] else None

    def __len__(self) -> int:
        return self.store.n_rows

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        if isinstance(rows, slice):
            return self.store.read_ids(*rows.indices(len(self))[:2])
        ids, firsts = np.empty(len(rows), np.dtypes.StringDType()), rows - rows % IDS_PER_PART
        for first in np.unique(firsts).tolist():
            ids[firsts == first] = self[first : first + IDS_PER_PART][rows[firsts == first] - first]
        return ids


def _sweep(root: Location) -> None:
    entries = [name for name in root.names() if _OWN_ENTRY.fullmatch(name)]
    if manifest := read_manifest(root):
        store = GraphStore(root, manifest)
        versions = [store.folders(), *manifest.get("earlier", ())]
        named = {manifest["data"]}.union(*(v["blocks"] + v["ids"] for v in versions))
        sweep(root, entries, named, manifest["generation"], _VERSION_FILES)
        # A folder that is named for some blocks may hold others that have been written anew.
        for folder in named if "earlier" in manifest else ():
            live = {
                str(b) for v in versions for b, name in enumerate(v["blocks"]) if name == folder
            }
            for array in store.blocks[0].receipts if len(live) < len(store.blocks) else ():
                shards = root / folder / array / "c"
                sweep(shards, filter(str.isdecimal, shards.names()), live, 0, [r"\d+", r"\d+/\d+"])
        sweep(store.data, ["scratch"], (), 0, _SCRATCH_FILES)  # where format 1 kept it


def remove_store(root: Location) -> None:
    """Delete a graph store, whole or unfinished. Any other file in its folder stays."""
    pointer = Pointer.read(root / "zarr.json")
    if _manifest_in(pointer):
        pointer.file.remove()  # first, so that a kill leaves no store with holes
    elif pointer.seen is not None:
        return
    remove_own(root, _STORE_FILES)


def _memory_root() -> Location:
    return Location(f"memory://emsl-{uuid.uuid4().hex}")


def _from_files(files: dict[str, bytes], manifest: dict[str, Any]) -> GraphStore:
    root = _memory_root()
    for name, content in files.items():
        (root / name).write(content)
    return GraphStore(root, manifest)


def check_target(path: str | os.PathLike[str], overwrite: bool) -> dict[str, Any] | None:
    """Refuse to build where something would be lost. Returns the manifest to be replaced."""
    return _check_target(Pointer.read(Location.of(path) / "zarr.json"), overwrite)


def _check_target(pointer: Pointer, overwrite: bool) -> dict[str, Any] | None:
    root, previous = pointer.file.parent, _manifest_in(pointer)
    names = [name for name in root.names() if not re.fullmatch(DRAFT, name)]
    is_begun = pointer.seen is None and any(map(_OWN_ENTRY.fullmatch, names))
    if previous is None and names and not is_begun:
        pointer.check()
        raise StoreError(f"{root} exists and is not a graph store. Choose another path.")
    if previous is not None and not overwrite:
        raise StoreError(
            f"{root} already holds a graph. Choose another path, or replace it with "
            "--overwrite (overwrite=True in Python)."
        )
    return previous


class StoreWriter:
    """Writes a version into a folder of its own, which the root's metadata names last of all.

    So it appears whole or not at all, and the version before it stays readable until then.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None, fingerprint: str, overwrite: bool
    ) -> None:
        self.root = _memory_root() if path is None else Location.of(path)
        self.fingerprint = fingerprint
        self.pointer = Pointer.read(self.root / "zarr.json")
        self.previous = _check_target(self.pointer, overwrite)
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
        """Attempts with the same key share their scratch files, which lets a later one resume."""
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
        """The sizes are upper bounds for any one block. `per_row` has a field for each array."""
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

    def commit(
        self,
        blocks: list[BlockSummary],
        settings: dict[str, Any],
        model: Mapping[str, np.ndarray],
        ids: np.ndarray | None,
    ) -> GraphStore:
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
        """Commit `store` with `changes` to its manifest and more `ids`, and keep older versions."""
        earlier = [store.folders(), *store.manifest.get("earlier", ())][:keep]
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
        metadata = json.dumps(_EMPTY_GROUP | {"attributes": {"emsl_dist": manifest}}, indent=1)
        remove_drafts(self.data)
        self.data.sync()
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
                remove_own(self.data, _VERSION_FILES)
            if not keep_scratch:
                remove_own(self.scratch.parent, _VERSION_FILES)
            _sweep(self.root)
            self.root.remove_if_empty()

    def _write_ids(self, ids: np.ndarray, first: int = 0) -> list[Receipt]:
        starts = range(0, len(ids), IDS_PER_PART)
        create_parts(self.data / "ids", (first + len(starts), min(len(ids), IDS_PER_PART)), str)
        return [
            write_part(self.data / "ids", part, ids[start : start + IDS_PER_PART])
            for part, start in enumerate(starts, first)
        ]
