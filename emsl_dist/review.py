"""How good a result is, from the graph and the labels alone. See docs/checking.md."""

from emsl_dist.checking.review import Review, review

__all__ = ["Review", "review"]
