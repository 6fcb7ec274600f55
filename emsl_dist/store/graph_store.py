"""The layout of a graph store. docs/format.md describes it."""

import os
import re
import uuid
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from emsl_dist.errors import StoreError
from emsl_dist.store.location import Location
from emsl_dist.store.parts import Receipt, create_parts, read_part, write_part, write_whole
from emsl_dist.version import __version__

FORMAT_VERSION = 1
IDS_PER_PART = 2**16
_OWN_ENTRY = re.compile(r"zarr\.json.*|graph-[0-9a-f]{16}-\d+")
_EMPTY_GROUP = {"zarr_format": 3, "node_type": "group", "attributes": {}}


class Adjacency(NamedTuple):
    """A block's rows of W in CSR form. Columns number its own nodes first, then its halo."""

    rows: np.ndarray  # each own node's row in the user's order; nodes with a cut edge come first
    indptr: np.ndarray
    indices: np.ndarray
    weights: np.ndarray
    halo_rows: np.ndarray  # each halo node's row in the user's order
    halo_blocks: np.ndarray  # and the block that owns it


class BlockSummary(NamedTuple):
    n_rows: int
    n_entries: int
    n_halo: int
    volume: float  # the sum of its weights
    receipts: Mapping[str, Receipt]


def _read_manifest(root: Location) -> dict[str, Any] | None:
    try:
        metadata = (root / "zarr.json").read_json()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return metadata.get("attributes", {}).get("emsl_dist")


class GraphStore:
    """Read access to a complete store."""

    def __init__(self, root: Location, manifest: dict[str, Any]) -> None:
        self.root = root
        self.manifest = manifest
        self.data = root / manifest["data"]
        self.blocks = [BlockSummary(**block) for block in manifest["blocks"]]
        self.n_rows = sum(block.n_rows for block in self.blocks)
        self.mean_degree = sum(block.volume for block in self.blocks) / self.n_rows
        if root.in_memory:
            weakref.finalize(self, root.remove)

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        root = Location.of(path)
        manifest = _read_manifest(root)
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
        files = self.root.filesystem.cat(self.root.url, recursive=True, on_error="omit")
        prefix = len(self.root.url.removeprefix("memory:/")) + 1
        return _from_files, ({path[prefix:]: data for path, data in files.items()}, self.manifest)

    def has(self, name: str) -> bool:
        return name in self.blocks[0].receipts

    def read(self, name: str, block: int) -> np.ndarray:
        return read_part(self.data / name, block, self.blocks[block].receipts[name])

    def read_adjacency(self, block: int) -> Adjacency:
        return Adjacency(*(self.read(name, block) for name in Adjacency._fields))

    def read_model(self) -> dict[str, np.ndarray]:
        """The small fitted arrays that place a new sample in the graph."""
        return {
            name: read_part(self.data / f"model_{name}", 0, receipt)
            for name, receipt in self.manifest["model"].items()
        }

    def read_ids(self, start: int, stop: int) -> np.ndarray:
        """The ids of a range of the user's rows: text, or else the row numbers."""
        if not self.manifest["ids"]:
            return np.arange(start, stop)
        first, last = start // IDS_PER_PART, (stop - 1) // IDS_PER_PART
        parts = [
            read_part(self.data / "ids", part, self.manifest["ids"][part])
            for part in range(first, last + 1)
        ]
        return np.concatenate(parts)[start - first * IDS_PER_PART :][: stop - start]

    def shards(self) -> Iterator[tuple[Location, int, Receipt]]:
        """The arguments of `read_part` for all that the graph consists of."""
        for index, block in enumerate(self.blocks):
            for name, receipt in block.receipts.items():
                yield self.data / name, index, receipt
        for name, receipt in self.manifest["model"].items():
            yield self.data / f"model_{name}", 0, receipt
        for part, receipt in enumerate(self.manifest["ids"]):
            yield self.data / "ids", part, receipt


def _memory_root() -> Location:
    return Location(f"memory://emsl-{uuid.uuid4().hex}")


def _from_files(files: dict[str, bytes], manifest: dict[str, Any]) -> GraphStore:
    root = _memory_root()
    for name, content in files.items():
        (root / name).write(content)
    return GraphStore(root, manifest)


def check_target(path: str | os.PathLike[str], overwrite: bool) -> dict[str, Any] | None:
    """Refuse to build where something would be lost. Returns the manifest to be replaced."""
    root = Location.of(path)
    previous = _read_manifest(root)
    if previous is None and not all(
        _OWN_ENTRY.fullmatch(name) and name != "zarr.json" for name in root.names()
    ):
        raise StoreError(f"{root} exists and is not a graph store. Choose another path.")
    if previous is not None and not overwrite:
        raise StoreError(
            f"{root} already holds a graph. Choose another path, or replace it with "
            "--overwrite (overwrite=True in Python)."
        )
    return previous


class StoreWriter:
    """Builds a store in a folder of its own, which the root's metadata names last of all.

    So a store appears whole or not at all, and one that is being replaced stays readable until
    then, on object stores too. The same inputs get the same folder, which lets a build resume.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None, fingerprint: str, overwrite: bool
    ) -> None:
        self.root = _memory_root() if path is None else Location.of(path)
        self.fingerprint = fingerprint
        previous = check_target(self.root.url, overwrite)
        self.generation = previous.get("generation", 0) + 1 if previous else 0
        self.folder = f"graph-{fingerprint[:16]}-{self.generation}"
        self.data = self.root / self.folder
        self.scratch = self.data / "scratch"

    def begin(self) -> None:
        (self.data / "zarr.json").write_json(_EMPTY_GROUP)

    def create_blocks(
        self, n_blocks: int, most_rows: int, most_entries: int, n_components: int = 0
    ) -> None:
        """The sizes are upper bounds for any one block."""
        layout: dict[str, tuple[tuple[int, ...], Any]] = {
            "rows": ((most_rows,), np.int32),
            "indptr": ((most_rows + 1,), np.int32),
            "indices": ((most_entries,), np.int32),
            "weights": ((most_entries,), np.float32),
            "halo_rows": ((most_entries,), np.int32),
            "halo_blocks": ((most_entries,), np.int32),
        }
        if n_components:
            layout["features"] = (most_rows, n_components), np.float32
            layout["radii"] = (most_rows,), np.float32
            layout["cells"] = (most_rows,), np.int32
        for name, (shape, dtype) in layout.items():
            create_parts(self.data / name, (n_blocks, *shape), dtype)

    def write_block(self, block: int, adjacency: Adjacency, **per_row: np.ndarray) -> BlockSummary:
        arrays = adjacency._asdict() | per_row
        return BlockSummary(
            n_rows=len(adjacency.rows),
            n_entries=len(adjacency.indices),
            n_halo=len(adjacency.halo_rows),
            volume=float(adjacency.weights.sum(dtype=np.float64)),
            receipts={name: write_part(self.data / name, block, arrays[name]) for name in arrays},
        )

    def commit(
        self,
        blocks: list[BlockSummary],
        settings: dict[str, Any],
        model: Mapping[str, np.ndarray],
        ids: np.ndarray | None,
    ) -> GraphStore:
        manifest = {
            "format": FORMAT_VERSION,
            "written_by": __version__,
            "fingerprint": self.fingerprint,
            "generation": self.generation,
            "data": self.folder,
            "settings": settings,
            "model": {k: write_whole(self.data / f"model_{k}", v) for k, v in model.items()},
            "ids": [] if ids is None else self._write_ids(ids),
            "blocks": [block._asdict() for block in blocks],
        }
        (self.root / "zarr.json").write_json(_EMPTY_GROUP | {"attributes": {"emsl_dist": manifest}})
        self.scratch.remove()
        for name in self.root.names():
            if _OWN_ENTRY.fullmatch(name) and name not in ("zarr.json", self.folder):
                (self.root / name).remove()
        return GraphStore(self.root, manifest)

    def abandon(self) -> None:
        """Remove a build that cannot be resumed."""
        self.data.remove()
        if not self.root.names():
            self.root.remove()

    def _write_ids(self, ids: np.ndarray) -> list[Receipt]:
        starts = range(0, len(ids), IDS_PER_PART)
        create_parts(self.data / "ids", (len(starts), min(len(ids), IDS_PER_PART)), str)
        return [
            write_part(self.data / "ids", part, ids[start : start + IDS_PER_PART])
            for part, start in enumerate(starts)
        ]
