"""The user's handle on a stored graph."""

import html
import os
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from distributed import Client

from emsl_dist.errors import InputError, StoreError
from emsl_dist.graph.append import KEPT_VERSIONS, append_rows
from emsl_dist.graph.matrices import read_matrix, store_matrix
from emsl_dist.graph.neighbour_lists import weigh_lists
from emsl_dist.graph.reading import checked_ids, open_source
from emsl_dist.runtime.cluster import resolve_client
from emsl_dist.runtime.tasks import run_tasks
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.location import Location
from emsl_dist.store.parts import Receipt, read_part
from emsl_dist.store.solution import Solution, solution_names


class Graph:
    """A symmetric weighted graph in blocks. Rows are always in the user's order.

    Get one from `build_graph`, `Graph.open`, `Graph.from_scipy` or `Graph.from_neighbors`.
    """

    def __init__(self, store: GraphStore) -> None:
        self.store = store

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """Open a store at a path or an fsspec URL. No block is read until it is needed."""
        return cls(GraphStore.open(path))

    @classmethod
    def from_scipy(
        cls,
        W: Any,
        store: str | os.PathLike[str] | None = None,
        n_blocks: int | None = None,
        *,
        overwrite: bool = False,
    ) -> Self:
        """Use your own similarities. W becomes (W + Wᵀ) / 2, and its diagonal is dropped."""
        return cls(store_matrix(W, store, n_blocks, overwrite))

    @classmethod
    def from_neighbors(
        cls,
        indices: Any,
        distances: Any = None,
        store: str | os.PathLike[str] | None = None,
        n_blocks: int | None = None,
        *,
        squared: bool = False,
        n_neighbors: int | None = None,
        overwrite: bool = False,
    ) -> Self:
        """Use neighbours that were found elsewhere, with the weights of `build_graph`.

        Parameters
        ----------
        indices, distances : (n, k) arrays, as from FAISS, UMAP or scikit-learn. A row may list
            itself, and -1 is a gap. Or one sparse matrix of distances, as scanpy keeps.
        squared : whether the distances are squared, as FAISS's L2 distances are.
        n_neighbors : how many of each row's nearest to use. By default, all.
        """
        weights = weigh_lists(indices, distances, squared, n_neighbors)
        return cls(store_matrix(weights, store, n_blocks, overwrite))

    def append(
        self, X: Any, ids: Any = None, *, client: Client | None = None, keep: int = KEPT_VERSIONS
    ) -> Self:
        """Add samples to this graph's store, after its rows, and return the grown graph.

        It happens whole or not at all, and an interrupted call resumes when it is made again.

        Parameters
        ----------
        X : features of the same kind as the graph's, in any form that `build_graph` takes.
        ids : a new name for each row. Files and data frames bring their own.
        client : by default the current Dask client, or else threads.
        keep : how many earlier versions of the graph stay readable, of which `self` is the first.
        """
        source, own_ids = open_source(X, like=self.store, client=client)
        own_ids = own_ids if ids is None else checked_ids(ids, source.n_rows)
        client = resolve_client(client)
        if self.store.root.in_memory:  # which workers cannot see
            source, client = source.computed(client) if client else source, None
        return type(self)(append_rows(self.store, source, own_ids, client, keep))

    def to_scipy(self) -> sp.csr_array:
        """The whole weight matrix, in memory."""
        return read_matrix(self.store)

    @property
    def n_samples(self) -> int:
        return self.store.n_rows

    @property
    def n_edges(self) -> int:
        return sum(block.n_entries for block in self.store.blocks) // 2

    @property
    def n_blocks(self) -> int:
        return len(self.store.blocks)

    @property
    def n_halo(self) -> int:
        """Rows that blocks need from other blocks in each iteration."""
        return sum(block.n_halo for block in self.store.blocks)

    @property
    def n_copies(self) -> int:
        """Rows whose features equal an earlier row's. A store of format 1 knows of none."""
        return sum(block.n_copies for block in self.store.blocks)

    @property
    def recall(self) -> float | None:
        """The share of a sample's true neighbours that the build found; None if it is not known."""
        return self.store.manifest["settings"].get("recall")

    @property
    def n_features(self) -> int | None:
        """Columns of the features that it was built from; None if it came from a matrix."""
        model = self.store.manifest["model"]
        return model["offset"][0] if model else None

    @property
    def ids(self) -> np.ndarray | None:
        """The samples' ids, or None if they go by row number."""
        return self.store.read_ids(0, self.n_samples) if self.store.manifest["ids"] else None

    def __len__(self) -> int:
        return self.n_samples

    def sample(self, n: int, random_state: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """About n random rows, with their coordinates in the space that was searched."""
        if self.n_features is None:
            raise InputError("This graph was made from a matrix and holds no features.")
        rng = np.random.default_rng(random_state)
        n_searched = self.store.read_model()["n_searched"].item()
        rows, features = [], []
        for index, block in enumerate(self.store.blocks):
            picks = rng.permutation(block.n_rows)[: -(-n * block.n_rows // self.n_samples)]
            rows.append(self.store.read("rows", index)[picks])
            features.append(self.store.read("features", index)[picks, :n_searched])
        return np.concatenate(rows), np.concatenate(features)

    def verify(self) -> list[str]:
        """Read all that the store holds. Returns a message for each damaged or missing shard."""
        shards = list(self.store.shards())
        for name in solution_names(self.store):
            shards += Solution.open(self.store, name).shards()
        faults = run_tasks(_fault, shards, None, "Verifying", local=self.store.root.in_memory)
        return [fault for fault in faults if fault]

    def summary(self) -> dict[str, str]:
        store, settings = self.store, self.store.manifest["settings"]
        sizes = [block.n_rows for block in store.blocks]
        lines = {
            "store": "in memory" if store.root.in_memory else str(store.root),
            "format": f"{store.manifest['format']} (emsl_dist {store.manifest['written_by']})",
            "samples": f"{self.n_samples:,}",
            "edges": f"{self.n_edges:,}",
            "blocks": f"{self.n_blocks} of {min(sizes):,} to {max(sizes):,} rows",
            "halo": f"{self.n_halo:,} rows ({self.n_halo / self.n_samples:.2f} n)",
            "ids": "text" if store.manifest["ids"] else "row numbers",
        }
        if settings:
            lines["features"] = f"{self.n_features:,}, metric {settings['metric']}"
            lines["neighbours"] = f"{settings['n_neighbors']}, search {settings['search']}"
        if self.recall is not None:
            lines["recall"] = f"{self.recall:.3f} of the true neighbours, at the build"
        if added := [addition["n_rows"] for addition in store.manifest.get("additions", ())]:
            lines["added"] = f"{sum(added):,} samples since the build"
        if store.has("copies"):
            n_followers = sum(block.receipts["copies"][0] for block in store.blocks)
            lines["copies"] = (
                f"{self.n_copies:,} rows repeat an earlier row, "
                f"and {n_followers - self.n_copies:,} more nearly do"
            )
        return lines | {"solutions": ", ".join(solution_names(store)) or "none"}

    def __repr__(self) -> str:
        return (
            f"<Graph: {self.n_samples:,} samples, {self.n_edges:,} edges, {self.n_blocks} blocks>"
        )

    def _repr_html_(self) -> str:
        cells = (
            f"<tr><th>{name}</th><td>{html.escape(value)}</td></tr>"
            for name, value in self.summary().items()
        )
        return f"<table><caption>emsl_dist.Graph</caption>{''.join(cells)}</table>"


def _fault(array: Location, part: int, receipt: Receipt) -> str | None:
    try:
        read_part(array, part, receipt)
    except StoreError as error:
        return str(error)
    return None
