"""Graphs from and to SciPy matrices, which fit in memory by nature."""

import hashlib
import os
from typing import Any

import numpy as np
import scipy.sparse as sp

from emsl_dist.errors import InputError
from emsl_dist.graph.assembly import ENTRY, assemble
from emsl_dist.graph.partition import Capacity, choose_n_blocks, cut
from emsl_dist.limits import check_blocks
from emsl_dist.runtime.cluster import resolve_client
from emsl_dist.store.graph_store import GraphStore, StoreWriter


def store_matrix(
    matrix: Any, path: str | os.PathLike[str] | None, n_blocks: int | None, overwrite: bool
) -> GraphStore:
    weights = _clean(matrix)
    n_rows = weights.shape[0]
    if n_blocks is None:
        capacity = Capacity.of(resolve_client(None))
        n_blocks = choose_n_blocks(n_rows, weights.nnz // n_rows // 2 + 1, 0, capacity)
    else:
        check_blocks(n_blocks, n_rows)
    digest = hashlib.sha256(str(n_blocks).encode())
    for part in (weights.indptr, weights.indices, weights.data):
        digest.update(part.tobytes())
    writer = StoreWriter(path, digest.hexdigest(), overwrite)

    lengths = np.diff(weights.indptr)
    blocks = cut((weights > 0).astype(np.int64), lengths + 8, n_blocks, seed=0)
    sizes = np.bincount(blocks)
    with writer.attempt():
        writer.create_blocks(len(sizes), int(sizes.max()), int(np.bincount(blocks, lengths).max()))
        summaries = []
        for block, rows in enumerate(
            np.split(np.argsort(blocks, kind="stable"), sizes.cumsum()[:-1])
        ):
            own = weights[rows].tocoo()
            columns = [rows[own.row], own.col, blocks[own.col], own.data]
            entries = np.rec.fromarrays(columns, ENTRY)
            summaries.append(writer.write_block(block, assemble(rows, entries, block)[0]))
        return writer.commit(summaries, {}, {}, None)


def _clean(matrix: Any) -> sp.csr_array:
    """(W + Wᵀ) / 2 without its diagonal, in float32."""
    matrix = matrix if sp.issparse(matrix) else np.asarray(matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.shape[0] < 2:
        raise InputError(f"W must be square, with at least 2 rows; got shape {matrix.shape}.")
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"W must hold real numbers; got {matrix.dtype}.")
    entries = sp.csr_array(matrix.astype(np.float64)).tocoo()
    for fault, bad in {
        "is not finite in float32": ~(np.abs(entries.data) <= np.finfo(np.float32).max),
        "is negative": entries.data < 0,
    }.items():
        if bad.any():
            at = bad.argmax()
            raise InputError(
                f"W[{entries.row[at]}, {entries.col[at]}] = {entries.data[at]} {fault}. "
                "Weights are similarities: finite, and 0 or more."
            )
    entries.data[entries.row == entries.col] = 0
    weights = sp.csr_array((entries + entries.T) / 2, dtype=np.float32)
    weights.eliminate_zeros()
    weights.sort_indices()
    return weights


def read_matrix(store: GraphStore) -> sp.csr_array:
    rows, columns, weights = [], [], []
    for index in range(len(store.blocks)):
        block = store.read_adjacency(index)
        rows.append(np.repeat(block.rows, np.diff(block.indptr)))
        columns.append(np.concatenate([block.rows, block.halo_rows])[block.indices])
        weights.append(block.weights)
    return sp.csr_array(
        (
            np.concatenate(weights, dtype=np.float64),
            (np.concatenate(rows), np.concatenate(columns)),
        ),
        shape=(store.n_rows, store.n_rows),
    )
