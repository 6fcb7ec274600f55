"""Load a network that `emsl deep` saved."""

from emsl_dist.embedding.vision.networks import load_classifier

__all__ = ["load_classifier"]
