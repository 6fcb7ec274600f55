"""A graph store: its blocks, and read access to one version. docs/format.md has the format."""

import os
import re
import uuid
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from emsl_dist.errors import StoreError
from emsl_dist.store.commit import Pointer
from emsl_dist.store.disk import DRAFT
from emsl_dist.store.graph_files import (
    OWN_ENTRY,
    PATCHES,
    STORE_FILES,
    folders_of,
    manifest_in,
    read_manifest,
    read_pointer,
    sweep_store,
)
from emsl_dist.store.location import Location
from emsl_dist.store.ownership import remove_own
from emsl_dist.store.parts import Receipt, read_part
from emsl_dist.store.patch import Csr, Patch
from emsl_dist.version import __version__

FORMAT_VERSION = 3
IDS_PER_PART = 2**16
_MATRIX = ("indptr", "indices", "weights")


class Adjacency(NamedTuple):
    """A block's rows of W in CSR form. Columns number its own nodes first, then its halo.

    A build puts the nodes with a cut edge first. In a patched block some lie elsewhere, and a halo
    node may have lost its last edge.
    """

    rows: np.ndarray  # each own node's row in the user's order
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
    """A block's entry in the manifest. Its counts include its patch, and its receipts do not."""

    n_rows: int
    n_entries: int
    n_halo: int
    volume: float  # the sum of its weights
    receipts: Mapping[str, Receipt]
    folder: str = ""  # of its arrays; in format 1, always the manifest's "data"
    n_copies: int = 0  # rows that are equal to an earlier row
    patch: Mapping[str, Any] | None = None  # its "folder", its "receipt" and its "n_followers"

    @property
    def n_followers(self) -> int:
        """The rows that are equal or nearly equal to an earlier row."""
        return self.receipts["copies"][0] + (self.patch["n_followers"] if self.patch else 0)


class _Remover:
    """Shared by the handles on a store that was given no path. The last one's end deletes it."""

    def __init__(self, root: Location) -> None:
        weakref.finalize(self, remove_own, root, STORE_FILES)


_removers: weakref.WeakValueDictionary[Location, _Remover] = weakref.WeakValueDictionary()


class GraphStore:
    """Read access to one version of a complete store.

    The graph's nodes are split into blocks. A *node* is a position within a block, and a *row* is
    a position in the user's data. Every read is checked, and raises `StoreError` if a file is
    damaged or if this version is no longer kept. A handle never sees later versions.

    Parameters
    ----------
    root : Location
        The store's folder. Use `GraphStore.open`, or the `store` of a `Graph`.
    manifest : dict
        The version's manifest, as docs/format.md describes it.

    Attributes
    ----------
    blocks : list of BlockSummary
        Each block's sizes, and where it lies.
    n_rows : int
        The number of samples.
    mean_degree : float
        The sum of all weights, divided by `n_rows`.
    data : Location
        The folder of the model and the solutions.

    Examples
    --------
    >>> import numpy as np
    >>> from emsl_dist import build_graph
    >>> store = build_graph(np.random.default_rng(0).random((100, 4)), n_blocks=2).store
    >>> sum(len(store.read("rows", block)) for block in range(len(store.blocks)))
    100
    """

    def __init__(self, root: Location, manifest: dict[str, Any]) -> None:
        self.root = root
        self.manifest = manifest
        self.data = root / manifest["data"]
        self.blocks = [
            BlockSummary(**{"folder": manifest["data"]} | block) for block in manifest["blocks"]
        ]
        self.id_folders = folders_of(manifest)["ids"]
        self.n_rows = sum(block.n_rows for block in self.blocks)
        self.mean_degree = sum(block.volume for block in self.blocks) / self.n_rows
        if re.fullmatch(r"memory://emsl-[0-9a-f]{32}", root.url):
            self._remover = _removers.get(root) or _removers.setdefault(root, _Remover(root))

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """Open the latest version of a store. Only its manifest is read.

        Parameters
        ----------
        path : str or path-like
            A folder or an fsspec URL.

        Returns
        -------
        GraphStore

        Raises
        ------
        StoreError
            If there is no finished store, or its format is newer than this release's.
        """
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
        """Tell whether this graph has a fingerprint, or had it before rows were added.

        Parameters
        ----------
        fingerprint : str
            The "fingerprint" of some version's manifest.

        Returns
        -------
        bool
        """
        return fingerprint in (self.manifest["fingerprint"], *self.manifest.get("grown_from", ()))

    def has(self, name: str) -> bool:
        """Tell whether the blocks hold an array. A graph from a matrix has only those of W.

        Parameters
        ----------
        name : str
            An array of docs/format.md, such as "features" or "candidate_rows".

        Returns
        -------
        bool
        """
        return name in self.blocks[0].receipts

    def read(self, name: str, block: int) -> np.ndarray:
        """Read one array of one block, with all that appends have changed in it.

        Parameters
        ----------
        name : str
            An array that the store `has`.
        block : int
            A position in `blocks`.

        Returns
        -------
        ndarray
            A new array. Most have a row for each node, in the order of the block's "rows".
        """
        patch = self.read_patch(block)
        if patch is None:
            return self.read_unpatched(name, block)
        if name in _MATRIX:
            return getattr(self.read_adjacency(block), name)
        return patch.apply(name, self.read_unpatched(name, block))

    def read_unpatched(self, name: str, block: int) -> np.ndarray:
        """Read an array as its shard holds it. Only an append needs this.

        Parameters
        ----------
        name : str
            An array that the store `has`.
        block : int
            A position in `blocks`.

        Returns
        -------
        ndarray
        """
        summary = self.blocks[block]
        return self._read(self.root / summary.folder / name, block, summary.receipts[name])

    def read_unpatched_matrix(self, block: int) -> Csr:
        """Read a block's rows of W as its shards hold them. Only an append needs this.

        Parameters
        ----------
        block : int
            A position in `blocks`.

        Returns
        -------
        indptr, indices, weights : ndarray
        """
        indptr, indices, weights = (self.read_unpatched(name, block) for name in _MATRIX)
        return indptr, indices, weights

    def read_patch(self, block: int) -> Patch | None:
        """Read what appends have changed in a block since its shards were written.

        Parameters
        ----------
        block : int
            A position in `blocks`.

        Returns
        -------
        Patch or None
            It is shared with other readers, so leave its arrays as they are.
        """
        patch = self.blocks[block].patch
        if patch is None:
            return None
        with self._noticing_changes():
            return _read_patch(self.root / patch["folder"], block, Receipt(*patch["receipt"]))

    def read_rows(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Read an array's values for some samples, in whichever blocks they lie.

        Parameters
        ----------
        name : str
            An array with a row for each node, such as "features".
        rows : ndarray of shape (n,)
            Distinct rows of the user's data.

        Returns
        -------
        ndarray of shape (n, ...)
            In the order of `rows`.
        """
        places, values = [], []
        for block in range(len(self.blocks)):
            own = self.read("rows", block)
            _, nodes, slots = np.intersect1d(own, rows, assume_unique=True, return_indices=True)
            if len(nodes) or not len(rows):
                places.append(slots)
                values.append(self.read(name, block)[nodes])
        return np.concatenate(values)[np.argsort(np.concatenate(places))]

    def read_adjacency(self, block: int) -> Adjacency:
        """Read a block's rows of the symmetric weight matrix W.

        Parameters
        ----------
        block : int
            A position in `blocks`.

        Returns
        -------
        Adjacency
            A CSR matrix of shape (n_rows, n_rows + n_halo), and the rows of its nodes and halo.
        """
        matrix, patch = self.read_unpatched_matrix(block), self.read_patch(block)
        if patch is not None:
            matrix = patch.apply_to_matrix(matrix, self.blocks[block].n_halo)
        halo = self.read("halo_rows", block), self.read("halo_blocks", block)
        return Adjacency(self.read("rows", block), *matrix, *halo)

    def read_candidates(self, block: int) -> Candidates:
        """Read the lists of neighbours that W was made from, if the store has "candidate_rows".

        Parameters
        ----------
        block : int
            A position in `blocks`.

        Returns
        -------
        Candidates
            Three arrays of shape (n_rows, n_candidates).
        """
        return Candidates(*(self.read(f"candidate_{name}", block) for name in Candidates._fields))

    def read_copies(self) -> tuple[np.ndarray, np.ndarray]:
        """Find the rows whose features equal an earlier row's, if the store has "copies".

        Returns
        -------
        rows : ndarray of shape (n_copies,)
            In ascending order.
        originals : ndarray of shape (n_copies,)
            For each, the first row with the same features.
        """
        tables = [self.read("copies", b) for b, block in enumerate(self.blocks) if block.n_copies]
        rows, originals, _ = np.concatenate([np.empty((0, 3), np.int32), *tables]).T
        exact = np.flatnonzero(rows != originals)
        exact = exact[np.argsort(rows[exact])]
        return rows[exact], originals[exact]

    def read_model(self) -> dict[str, np.ndarray]:
        """Read the small fitted arrays that place a new sample in the graph.

        Returns
        -------
        dict of str to ndarray
            The reduction's steps and the cells. It is empty for a graph from a matrix.
        """
        return {
            name: self._read(self.data / f"model_{name}", 0, receipt)
            for name, receipt in self.manifest["model"].items()
        }

    def read_ids(self, start: int, stop: int) -> np.ndarray:
        """Read the ids of a range of the user's rows.

        Parameters
        ----------
        start, stop : int
            The first row, and the one after the last.

        Returns
        -------
        ndarray of shape (stop - start,)
            Text or, if the graph has no ids, the row numbers.
        """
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
        """List all that the graph consists of, to verify it.

        Yields
        ------
        tuple of (Location, int, Receipt)
            The arguments of `read_part`.
        """
        for index, block in enumerate(self.blocks):
            for name, receipt in block.receipts.items():
                yield self.root / block.folder / name, index, receipt
            if block.patch:
                yield self.root / block.patch["folder"] / PATCHES, index, block.patch["receipt"]
        for name, receipt in self.manifest["model"].items():
            yield self.data / f"model_{name}", 0, receipt
        for part, receipt in enumerate(self.manifest["ids"]):
            yield self.root / self.id_folders[part] / "ids", part, receipt

    def tidy(self) -> None:
        """Remove what interrupted writers left, as far as the store can be written."""
        sweep_store(self.root)

    def _read(self, array: Location, part: int, receipt: Receipt) -> np.ndarray:
        with self._noticing_changes():
            return read_part(array, part, receipt, thorough=False)

    @contextmanager
    def _noticing_changes(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            now = read_manifest(self.root)
            if now and now["generation"] != self.manifest["generation"]:
                raise StoreError(
                    f"The graph in {self.root} has changed since it was opened, and that version "
                    "is no longer kept. Open it again."
                ) from error
            raise


@lru_cache(maxsize=8)
def _read_patch(folder: Location, block: int, receipt: Receipt) -> Patch:
    """Return a block's patch. It never changes, and a task needs it for several arrays."""
    return Patch.from_bytes(read_part(folder / PATCHES, block, receipt, thorough=False))


class StoredIds:
    """A graph's ids, which are read as they are asked for, by a slice or by rows."""

    def __init__(self, store: GraphStore) -> None:
        self.store = store
        self.shape = (store.n_rows,)

    @classmethod
    def of(cls, store: GraphStore) -> Self | None:
        """Return the store's ids, or None if its rows go by number."""
        return cls(store) if store.manifest["ids"] else None

    def __len__(self) -> int:
        return self.store.n_rows

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        if isinstance(rows, slice):
            return self.store.read_ids(*rows.indices(len(self))[:2])
        ids = np.empty(len(rows), np.dtypes.StringDType())
        parts, offsets = np.divmod(rows, IDS_PER_PART)
        for part in np.unique(parts).tolist():
            wanted = parts == part
            ids[wanted] = self[part * IDS_PER_PART : (part + 1) * IDS_PER_PART][offsets[wanted]]
        return ids


def remove_store(root: Location) -> None:
    """Delete a graph store, whole or unfinished. Any other file in its folder stays."""
    pointer = read_pointer(root)
    if manifest_in(pointer):
        pointer.file.remove()  # first, so that a kill leaves no store with holes
    elif pointer.seen is not None:
        return
    remove_own(root, STORE_FILES)


def memory_root() -> Location:
    """Return a new folder in memory. A store there is deleted with its last handle."""
    return Location(f"memory://emsl-{uuid.uuid4().hex}")


def _from_files(files: dict[str, bytes], manifest: dict[str, Any]) -> GraphStore:
    """Unpickle a store that was in memory. Users' pickles name this function."""
    root = memory_root()
    for name, content in files.items():
        (root / name).write(content)
    return GraphStore(root, manifest)


def check_target(path: str | os.PathLike[str], overwrite: bool) -> Pointer:
    """Refuse to build where something would be lost. Returns the pointer, as it was checked."""
    root = Location.of(path)
    pointer = read_pointer(root)
    previous = manifest_in(pointer)
    names = [name for name in root.names() if not re.fullmatch(DRAFT, name)]
    is_begun = pointer.seen is None and any(map(OWN_ENTRY.fullmatch, names))
    if previous is None and names and not is_begun:
        pointer.check()  # the files may be those of a build that has just finished
        raise StoreError(f"{root} exists and is not a graph store. Choose another path.")
    if previous is not None and not overwrite:
        raise StoreError(
            f"{root} already holds a graph. Choose another path, or replace it with "
            "--overwrite (overwrite=True in Python)."
        )
    return pointer
