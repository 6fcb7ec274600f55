"""A model of a job's cost, fitted to measurements, and what it projects for larger clusters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import nnls

from emsl_dist.bench.measure import Measurement
from emsl_dist.runtime.layout import assign_blocks, state_bytes
from emsl_dist.store.graph_store import GraphStore

PROJECTED_NODES = (8, 16, 32, 64)
PROJECTED_ROWS = 100_000_000
ASSUMPTIONS = (
    "A projection from the cost model, not a measurement. It takes a node to be one of the "
    "measured workers, with the measured network, enough memory for its blocks, the same cost "
    "per row and per edge at any size, and the halo share of the measured data cut as many ways."
)


@dataclass(frozen=True)
class CostModel:
    """graph     = start + row · rows / threads
    iteration = edge · edges / threads + byte · halo bytes / workers + message · (workers − 1)
    """

    start: float
    row: float
    edge: float
    byte: float
    message: float

    @classmethod
    def fit(cls, runs: Sequence[Measurement]) -> Self:
        def solve(terms: list[list[float]], seconds: list[float]) -> list[float]:
            table = np.array(terms, float)
            scale = np.maximum(table.max(axis=0), 1)
            return (nnls(table / scale, np.array(seconds))[0] / scale).tolist()

        return cls(
            *solve([[1, r.rows / r.threads] for r in runs], [r.graph_seconds for r in runs]),
            *solve([[r.edges / r.threads] for r in runs], [r.compute_seconds for r in runs]),
            *solve(
                [[r.halo_bytes / r.workers, r.workers - 1] for r in runs],
                [(r.iteration_seconds - r.compute_seconds) * (r.workers > 1) for r in runs],
            ),
        )

    def graph_seconds(self, rows: int, threads: float) -> float:
        return self.start + self.row * rows / threads

    def iteration_seconds(
        self, edges: float, halo_bytes: float, workers: int, threads: float
    ) -> float:
        messages = self.byte * halo_bytes / workers + self.message * (workers - 1)
        return self.edge * edges / threads + messages

    def check(self, run: Measurement) -> dict[str, dict[str, float]]:
        """Predictions beside the measurements of a run that the model was not fitted to."""
        iteration = self.iteration_seconds(run.edges, run.halo_bytes, run.workers, run.threads)
        return {
            "graph_seconds": {
                "predicted": self.graph_seconds(run.rows, run.threads),
                "measured": run.graph_seconds,
            },
            "iteration_seconds": {"predicted": iteration, "measured": run.iteration_seconds},
        }

    def project(
        self, store: GraphStore, n_classes: int, threads_each: float
    ) -> list[dict[str, float]]:
        """`store` is the measured data in at least 64 blocks."""
        growth = PROJECTED_ROWS / store.n_rows
        entries = growth * sum(block.n_entries for block in store.blocks)
        rows = []
        for nodes in PROJECTED_NODES:
            halo = growth * _remote_halo(store, nodes)
            threads, halo_bytes = nodes * threads_each, halo * 4 * n_classes
            state = state_bytes(PROJECTED_ROWS, int(entries), int(halo), n_classes)
            rows.append(
                {
                    "nodes": nodes,
                    "graph_seconds": self.graph_seconds(PROJECTED_ROWS, threads),
                    "iteration_seconds": self.iteration_seconds(
                        entries / 2, halo_bytes, nodes, threads
                    ),
                    "bytes_per_node": state / nodes,
                }
            )
        return rows


def _remote_halo(store: GraphStore, n_workers: int) -> int:
    """The rows that cross between workers in an iteration."""
    owners = np.array(assign_blocks(store.blocks, [1] * n_workers)[0].owners)
    wanted = [
        store.read("halo_rows", block)[owners[store.read("halo_blocks", block)] != owner]
        + owner * store.n_rows
        for block, owner in enumerate(owners.astype(np.int64))
    ]
    return len(np.unique(np.concatenate(wanted)))
