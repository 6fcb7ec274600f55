"""What became of the edges that a graph was made from."""

from typing import Any, NamedTuple, Self


class EdgeCounts(NamedTuple):
    """Each listed edge is a self-loop, has weight 0, repeats an earlier one, or is new."""

    n_listed: int
    n_edges: int  # pairs of nodes that are joined
    n_one_way: int  # those that were listed in one direction only
    n_repeated: int
    n_self_loops: int
    n_zero_weights: int
    n_isolated: int  # nodes with no edge

    @classmethod
    def of(cls, settings: dict[str, Any]) -> Self | None:
        """Return the counts in a store's settings, or None if its edges were not given."""
        return cls(**settings["edges"]) if "edges" in settings else None

    def __str__(self) -> str:
        return (
            f"{self.n_edges:,} edges from {self.n_listed:,} listed: {self.n_one_way:,} in one "
            f"direction only, {self.n_repeated:,} repeats added up, {self.n_self_loops:,} "
            f"self-loops and {self.n_zero_weights:,} of weight 0 dropped; {self.n_isolated:,} "
            "nodes have no edge"
        )
