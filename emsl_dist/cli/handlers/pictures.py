"""Find the samples' pictures by id, for a page."""

from emsl_dist.embedding.vision.pictures import image_finder

__all__ = ["image_finder"]
