"""The user's handle on a stored graph."""

import html
import os
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from distributed import Client

from emsl_dist.errors import InputError, StoreError, counted
from emsl_dist.graph.append import KEPT_VERSIONS, append_rows
from emsl_dist.graph.build import GraphSettings
from emsl_dist.graph.edges.build import open_given, store_edges
from emsl_dist.graph.edges.counts import EdgeCounts
from emsl_dist.graph.matrices import matrix_entries, read_matrix
from emsl_dist.graph.neighbour_lists import weigh_lists
from emsl_dist.graph.reading import checked_ids, open_source
from emsl_dist.graph.reduction import Reduction
from emsl_dist.graph.source import Source
from emsl_dist.runtime.cluster import resolve_client
from emsl_dist.runtime.tasks import run_tasks
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.location import Location
from emsl_dist.store.parts import Receipt, read_part
from emsl_dist.store.solution import Solution, solution_names


class Graph:
    """A symmetric weighted graph in blocks. Rows are always in the user's order.

    Get one from `build_graph`, `Graph.open`, `Graph.from_edges`, `Graph.from_scipy` or
    `Graph.from_neighbors`, and give it to an estimator's `fit` in place of features.

    Parameters
    ----------
    store : GraphStore
        One version of a stored graph. The functions above supply it.

    Examples
    --------
    >>> import pandas as pd
    >>> from emsl_dist import Graph
    >>> edges = pd.DataFrame({"source": ["a", "b", "b"], "target": ["b", "a", "c"]})
    >>> graph = Graph.from_edges(edges)
    >>> graph.ids.tolist(), graph.n_edges
    (['a', 'b', 'c'], 2)
    """

    def __init__(self, store: GraphStore) -> None:
        self.store = store

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """Open a store. No block is read until it is needed.

        Parameters
        ----------
        path : str or path-like
            A folder, or an fsspec URL.

        Returns
        -------
        Graph
            The store's latest version.
        """
        return cls(GraphStore.open(path))

    @classmethod
    def from_scipy(
        cls,
        W: Any,
        store: str | os.PathLike[str] | None = None,
        n_blocks: int | None = None,
        *,
        ids: Any = None,
        features: Any = None,
        overwrite: bool = False,
    ) -> Self:
        """Make a graph from your own matrix of similarities.

        W becomes (W + Wᵀ) / 2, and its diagonal is dropped. This process does the work.

        Parameters
        ----------
        W : sparse matrix or array of shape (n, n)
            Finite weights, 0 or more.
        store : str or path-like, optional
            A folder or an fsspec URL to keep the graph in. By default it stays in memory.
        n_blocks : int, optional
            By default, what suits the workers' number and memory.
        ids : array-like of shape (n,), optional
            The rows' names. Features in a file or a data frame bring their own.
        features : array, data frame or path, optional
            A row for each of W's, in any form that `build_graph` takes. The default method learns
            from them too, and they let it label new samples.
        overwrite : bool, default False
            Whether to replace a graph that `store` already holds.

        Returns
        -------
        Graph
            A graph of n samples.
        """
        entries, settings = matrix_entries(W), GraphSettings(n_blocks=n_blocks)
        source, names = _nodes(features, ids, entries.shape[0], None)
        return cls(store_edges(entries, source, names, store, settings, None, overwrite))

    @classmethod
    def from_edges(
        cls,
        edges: Any,
        store: str | os.PathLike[str] | None = None,
        n_blocks: int | None = None,
        *,
        ids: Any = None,
        features: Any = None,
        client: Client | None = None,
        overwrite: bool = False,
    ) -> Self:
        """Make a graph from a table of edges, which need not fit in memory.

        Repeated edges add up, W becomes (W + Wᵀ) / 2, and self-loops are dropped.

        Parameters
        ----------
        edges : str, path-like or data frame
            A table of `source,target` and perhaps `weight`.
        store : str or path-like, optional
            A folder or an fsspec URL to keep the graph in. By default it stays in memory.
        n_blocks : int, optional
            By default, what suits the workers' number and memory.
        ids : array-like of shape (n,), optional
            The names of all the nodes, in the order of the rows. By default they are those of
            `features` or else the table's, sorted. `Graph.ids` gives them.
        features : array, data frame or path, optional
            A row for each node, in any form that `build_graph` takes. If the rows have no ids,
            the edges name row numbers from 0.
        client : distributed.Client, optional
            By default the current Dask client, or else threads. Its workers must reach `store`.
            With no `store`, this process does the work.
        overwrite : bool, default False
            Whether to replace a graph that `store` already holds.

        Returns
        -------
        Graph
            A graph of n samples.
        """
        given, settings = open_given(edges), GraphSettings(n_blocks=n_blocks)
        client = None if store is None else resolve_client(client)
        source, names = _nodes(features, ids, None, client)
        return cls(store_edges(given, source, names, store, settings, client, overwrite))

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
        indices : array of shape (n, k), or sparse matrix of shape (n, n)
            Each row's neighbours, as from FAISS, UMAP or scikit-learn. A row may list itself, and
            -1 is a gap. Or a sparse matrix of distances, as scanpy keeps.
        distances : array of shape (n, k), optional
            The distances to those neighbours, unless `indices` is a sparse matrix.
        store : str or path-like, optional
            A folder or an fsspec URL to keep the graph in. By default it stays in memory.
        n_blocks : int, optional
            By default, what suits the workers' number and memory.
        squared : bool, default False
            Whether the distances are squared, as FAISS's L2 distances are.
        n_neighbors : int, optional
            How many of each row's nearest to use. By default, all.
        overwrite : bool, default False
            Whether to replace a graph that `store` already holds.

        Returns
        -------
        Graph
            A graph of n samples.
        """
        weights = weigh_lists(indices, distances, squared, n_neighbors)
        return cls.from_scipy(weights, store, n_blocks, overwrite=overwrite)

    def append(
        self, X: Any, ids: Any = None, *, client: Client | None = None, keep: int = KEPT_VERSIONS
    ) -> Self:
        """Add samples to this graph's store, after its rows, and return the grown graph.

        It happens whole or not at all, and an interrupted call resumes when it is made again.

        Parameters
        ----------
        X : array, data frame or path
            Features of the same kind as the graph's, in any form that `build_graph` takes.
        ids : array-like of shape (n_new,), optional
            A new name for each row. Files and data frames bring their own.
        client : distributed.Client, optional
            By default the current Dask client, or else threads.
        keep : int, default 2
            How many earlier versions of the graph stay readable, of which `self` is the first.

        Returns
        -------
        Graph
            The store's new version.
        """
        source, own_ids = open_source(X, like=self.store, client=client)
        own_ids = own_ids if ids is None else checked_ids(ids, source.n_rows)
        client = resolve_client(client)
        if self.store.root.in_memory:  # which workers cannot see
            source, client = source.computed(client) if client else source, None
        return type(self)(append_rows(self.store, source, own_ids, client, keep))

    def to_scipy(self) -> sp.csr_array:
        """Read the whole weight matrix into memory.

        Returns
        -------
        scipy.sparse.csr_array of shape (n_samples, n_samples)
            The symmetric weights, with an empty diagonal.
        """
        return read_matrix(self.store)

    @property
    def n_samples(self) -> int:
        """The number of rows, or nodes."""
        return self.store.n_rows

    @property
    def n_edges(self) -> int:
        """The number of pairs of nodes that are joined."""
        return sum(block.n_entries for block in self.store.blocks) // 2

    @property
    def edge_counts(self) -> EdgeCounts | None:
        """What became of the edges that were given; None if the graph was built from features.

        It has `n_listed`, `n_edges`, `n_one_way`, `n_repeated`, `n_self_loops`, `n_zero_weights`
        and `n_isolated`.
        """
        return EdgeCounts.of(self.store.manifest["settings"])

    @property
    def n_blocks(self) -> int:
        """The number of parts that workers can share among them."""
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
        """Columns of the features that it was built from; None if it has only edges."""
        model = self.store.manifest["model"]
        return model["offset"][0] if model else None

    @property
    def ids(self) -> np.ndarray | None:
        """The samples' ids, or None if they go by row number."""
        return self.store.read_ids(0, self.n_samples) if self.store.manifest["ids"] else None

    def __len__(self) -> int:
        return self.n_samples

    def sample(self, n: int, random_state: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Draw some rows, with their coordinates in the space that was searched.

        Parameters
        ----------
        n : int
            About how many rows to draw.
        random_state : int, default 0
            The seed.

        Returns
        -------
        rows : ndarray of shape (n_drawn,)
            The rows' numbers.
        features : ndarray of shape (n_drawn, n_components)
            Their reduced features.
        """
        if self.n_features is None:
            raise InputError("This graph was made from edges or a matrix and holds no features.")
        rng = np.random.default_rng(random_state)
        n_searched = self.store.read_model()["n_searched"].item()
        rows, features = [], []
        for index, block in enumerate(self.store.blocks):
            picks = rng.permutation(block.n_rows)[: -(-n * block.n_rows // self.n_samples)]
            rows.append(self.store.read("rows", index)[picks])
            features.append(self.store.read("features", index)[picks, :n_searched])
        return np.concatenate(rows), np.concatenate(features)

    def verify(self) -> list[str]:
        """Read all that the store holds, and check it against its checksums.

        Returns
        -------
        list of str
            A message for each damaged or missing shard.
        """
        shards = list(self.store.shards())
        for name in solution_names(self.store):
            shards += Solution.open(self.store, name).shards()
        faults = run_tasks(_fault, shards, None, "Verifying", local=self.store.root.in_memory)
        return [fault for fault in faults if fault]

    def summary(self) -> dict[str, str]:
        """Describe the graph, as `emsl info` does.

        Returns
        -------
        dict of str to str
            A line of text for each topic.
        """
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
        if self.n_features:
            lines["features"] = f"{self.n_features:,}, metric {settings['metric']}"
        if counts := self.edge_counts:
            lines["given"] = str(counts)
        elif settings:
            lines["neighbours"] = f"{settings['n_neighbors']}, search {settings['search']}"
        if self.recall is not None:
            space = Reduction.from_arrays(store.read_model()).searched_space
            lines["recall"] = f"{self.recall:.3f} of the true neighbours in {space}, at the build"
        if added := [addition["n_rows"] for addition in store.manifest.get("additions", ())]:
            lines["added"] = f"{counted(sum(added), 'sample')} since the build"
        if store.has("copies") and not counts:
            n_followers = sum(block.n_followers for block in store.blocks)
            lines["copies"] = (
                f"{self.n_copies:,} rows repeat an earlier row, "
                f"and {n_followers - self.n_copies:,} more nearly do"
            )
        return lines | {"solutions": ", ".join(solution_names(store)) or "none"}

    def __repr__(self) -> str:
        sizes = counted(self.n_edges, "edge"), counted(self.n_blocks, "block")
        return f"<Graph: {self.n_samples:,} samples, {', '.join(sizes)}>"

    def _repr_html_(self) -> str:
        cells = (
            f"<tr><th>{name}</th><td>{html.escape(value)}</td></tr>"
            for name, value in self.summary().items()
        )
        return f"<table><caption>emsl_dist.Graph</caption>{''.join(cells)}</table>"


def _nodes(
    features: Any, ids: Any, n_rows: int | None, client: Client | None
) -> tuple[Source | None, np.ndarray | None]:
    """Return the features and the ids of a graph of given edges, for a build on `client`."""
    source, names = (None, None) if features is None else open_source(features, client=client)
    if source and not client and (other := resolve_client(None)):
        source = source.computed(other)
    if ids is not None:
        names = checked_ids(ids, source.n_rows if source else n_rows or np.size(ids))
    return source, names


def _fault(array: Location, part: int, receipt: Receipt) -> str | None:
    try:
        read_part(array, part, receipt)
    except StoreError as error:
        return str(error)
    return None
