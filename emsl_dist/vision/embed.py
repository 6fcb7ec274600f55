"""Turn images into features."""

from emsl_dist.embedding.vision.job import EmbedJob

__all__ = ["EmbedJob"]
