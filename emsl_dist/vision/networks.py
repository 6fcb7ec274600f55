"""Load a network that `emsl deep` saved. Stored pickles name its class by this module."""

from emsl_dist.embedding.vision.networks import ImageClassifier, load_classifier

__all__ = ["ImageClassifier", "load_classifier"]
