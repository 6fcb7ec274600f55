"""Columns of T = (1 − α)(I − αS)⁻¹, or of the first terms of its series. T is never formed."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.backend import Columns, ScaledColumns, neighbour_mean, push
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.lgc import LGCSettings, spread

_Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # columns, nodes or rows, values


class Impulses(NamedTuple):
    """A sparse matrix with a row for each node: labels by class, or candidates one a column."""

    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    n_columns: int

    @classmethod
    def at(cls, rows: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """Return a column for each row, or for each outside sample's list of neighbours."""
        rows = rows[:, None] if rows.ndim == 1 else rows
        columns = np.repeat(np.arange(len(rows)), rows.shape[1])
        weights = np.ones(rows.size) if weights is None else weights.ravel()
        return cls(rows.ravel(), columns, weights, len(rows))

    def take(self, columns: np.ndarray) -> Self:
        numbers = np.full(self.n_columns, -1)
        numbers[columns] = np.arange(len(columns))
        kept = numbers[self.columns] >= 0
        return type(self)(
            self.rows[kept], numbers[self.columns[kept]], self.weights[kept], len(columns)
        )

    def within(self, block: Block) -> _Entries:
        found, nodes = block.locate(self.rows)
        return self.columns[found], nodes, self.weights[found]

    def dense(self, block: Block) -> np.ndarray:
        table = np.zeros((block.n_rows, self.n_columns), np.float32)
        columns, nodes, weights = self.within(block)
        np.add.at(table, (nodes, columns), weights)
        return table


@dataclass(frozen=True)
class Propagator:
    """(1 − α) Σ (αS)^t for t up to `hops`, which is T itself if `hops` is None."""

    alpha: float
    hops: int | None = None

    def apply(self, team: Team, sources: Impulses) -> BlockArray:
        """Return T · sources as a dense table on the blocks."""
        n_columns = sources.n_columns
        if self.hops is None:
            return spread(team, sources.dense, n_columns, LGCSettings(self.alpha)).x

        # Horner's rule on x = D^-½ F:  x ← D^-½ Y + α D⁻¹ W x.
        def hop(block: Block) -> np.ndarray:
            return seed[block] + neighbour_mean(block, x, self.alpha)

        seed = team.map(lambda block: sources.dense(block) / np.sqrt(block.degree)[:, None])
        x = team.shared(n_columns, seed.__getitem__)
        for _ in range(self.hops):
            x = team.shared(n_columns, hop)
        return team.map(lambda b: np.float32(1 - self.alpha) * np.sqrt(b.degree)[:, None] * x[b])

    def columns(self, team: Team, sources: Impulses) -> dict[int, ScaledColumns]:
        """Return T · sources by block, in sparse form. A short series touches few nodes."""
        n_columns = sources.n_columns
        indices = [block.index for block in team.blocks]
        if self.hops is None:
            dense = self.apply(team, sources)

            def compress(block: Block) -> ScaledColumns:
                table = dense[block].T
                columns, nodes = np.nonzero(table)
                entries = _grouped([(columns, nodes, table[columns, nodes])], n_columns)
                return ScaledColumns(entries, _grouped([], n_columns), np.ones_like(block.degree))

            return dict(zip(indices, team.each(compress), strict=True))

        # Horner's rule on y = D^½ F:  y ← D^½ Y + α W D⁻¹ y. What lands on a halo is sent home.
        own = dict.fromkeys(indices, _grouped([], n_columns))
        inboxes: dict[int, list[_Entries]] = {index: [] for index in indices}

        def arrivals(block: Block) -> Columns:
            columns, nodes, weights = sources.within(block)
            entries = [(columns, nodes, weights * np.sqrt(block.degree[nodes]))]
            entries += [(c, block.locate(rows)[1], v) for c, rows, v in inboxes[block.index]]
            return _grouped(entries, n_columns)

        def hop(block: Block) -> dict[tuple[int, int], _Entries]:
            halo_rows, halo_blocks = block.halo_rows, block.halo_blocks
            factor = np.float32(self.alpha) / block.degree
            own[block.index], leaving = push(block, own[block.index], arrivals(block), factor)
            columns = np.repeat(np.arange(n_columns, dtype=np.int32), np.diff(leaving.indptr))
            homes = halo_blocks[leaving.nodes]
            order = np.argsort(homes, kind="stable")
            parcels = np.split(order, np.flatnonzero(np.diff(homes[order])) + 1)
            return {
                (block.index, int(homes[p[0]])): (
                    columns[p],
                    halo_rows[leaving.nodes[p]],
                    leaving.values[p],
                )
                for p in parcels
                if len(p)
            }

        def finish(block: Block) -> ScaledColumns:
            scale = np.float32(1 - self.alpha) / np.sqrt(block.degree)
            return ScaledColumns(own[block.index], arrivals(block), scale)

        for _ in range(self.hops):
            inboxes = team.deliver({k: v for sent in team.each(hop) for k, v in sent.items()})
        return dict(zip(indices, team.each(finish), strict=True))


def _grouped(entries: list[_Entries], n_columns: int) -> Columns:
    columns, nodes, values = (
        np.concatenate([np.empty(0, dtype), *(entry[part] for entry in entries)]).astype(dtype)
        for part, dtype in enumerate((np.int32, np.uint32, np.float32))
    )
    order = np.argsort(columns, kind="stable")
    indptr = np.concatenate([[0], np.cumsum(np.bincount(columns, minlength=n_columns))])
    return Columns(indptr, nodes[order], values[order])
