"""How good a result is, from the graph and the labels alone. See docs/checking.md."""

from emsl_dist.checking.review.assembly import review_fit
from emsl_dist.checking.review.entry import review, review_labels
from emsl_dist.checking.review.figures import Review
from emsl_dist.checking.review.provenance import Provenance

__all__ = ["Provenance", "Review", "review", "review_fit", "review_labels"]
