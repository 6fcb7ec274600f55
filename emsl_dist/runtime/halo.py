"""The way of a row from the boundary of its own block to the halos of the others."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.links import Messages

Trade = Callable[[Mapping[int, Any]], dict[int, Any]]


class Frontier:
    """One member's boundary rows, followed by those that its peers send, without their padding.

    All halos are filled from here. So a row crosses the network once, however many of the
    member's blocks need it, and no two blocks need be in memory together.
    """

    def __init__(
        self, blocks: Sequence[Block], owners: np.ndarray, peers: Sequence[int], trade: Trade
    ) -> None:
        boundary = np.concatenate([block.rows[: block.n_boundary] for block in blocks])
        starts = np.cumsum([0] + [block.n_boundary for block in blocks]).tolist()
        self._starts = {block.index: start for block, start in zip(blocks, starts, strict=False)}
        halo_rows = np.concatenate([block.adjacency.halo_rows for block in blocks])
        holders = owners[np.concatenate([block.adjacency.halo_blocks for block in blocks])]
        wanted = {peer: np.unique(halo_rows[holders == peer]) for peer in peers}
        rows = np.concatenate([boundary, *wanted.values()])
        order = np.argsort(rows)

        def slots(of: np.ndarray) -> np.ndarray:
            return order[np.searchsorted(rows, of, sorter=order)]

        # The graph is symmetric, so a peer that wants rows also has some to give.
        self._exports = {peer: slots(some) for peer, some in trade(wanted).items() if len(some)}
        stops = len(boundary) + np.cumsum([len(some) for some in wanted.values()], dtype=int)
        self._imports = {
            peer: slice(stop - len(some), stop)
            for (peer, some), stop in zip(wanted.items(), stops, strict=True)
        }
        for block in blocks:
            block.put("halo_slots", slots(block.adjacency.halo_rows))
            block.rest()
        self._rows = np.empty(len(rows), np.uint8)

    @property
    def n_bytes(self) -> int:
        return self._rows.nbytes

    def prepare(self, like: np.ndarray) -> None:
        """Make room for rows of the kind that `Block.unpadded` gave."""
        if self._rows.dtype != like.dtype:
            self._rows = np.empty(len(self._rows), like.dtype)

    def collect(self, name: str, block: Block) -> None:
        start, count = self._starts[block.index], block.n_boundary
        self._rows[start : start + count] = block.unpadded(name)[:count]

    def exports(self) -> Messages:
        return {p: self._rows.take(slots).view(np.uint8).data for p, slots in self._exports.items()}

    def accept(self, imports: Messages) -> None:
        for peer, content in imports.items():
            self._rows[self._imports[peer]] = np.frombuffer(content, self._rows.dtype)

    def fill(self, name: str, block: Block) -> None:
        block.unpadded(name)[block.n_rows :] = self._rows.take(block["halo_slots"])
