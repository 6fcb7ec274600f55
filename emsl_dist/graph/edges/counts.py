"""What became of the edges that a graph was made from."""

from typing import Any, NamedTuple, Self

from emsl_dist.errors import counted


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
        verb = "has" if self.n_isolated == 1 else "have"
        return (
            f"{counted(self.n_edges, 'edge')} from {self.n_listed:,} listed: {self.n_one_way:,} in "
            f"one direction only, {counted(self.n_repeated, 'repeat')} added up, "
            f"{counted(self.n_self_loops, 'self-loop')} and {self.n_zero_weights:,} of weight 0 "
            f"dropped; {counted(self.n_isolated, 'node')} {verb} no edge"
        )
