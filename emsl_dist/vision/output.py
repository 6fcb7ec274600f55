"""The output's former address, kept for programs that import it from here."""

from emsl_dist.embedding.batches import Batch
from emsl_dist.embedding.output import CHUNK_BYTES, FeaturesOutput

__all__ = ["CHUNK_BYTES", "Batch", "FeaturesOutput"]
