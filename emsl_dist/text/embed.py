"""Turn a table's texts into features."""

from emsl_dist.embedding.text.job import TextEmbedJob

__all__ = ["TextEmbedJob"]
