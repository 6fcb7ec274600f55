"""The default method, which weighs several others by held-out labels. See docs/method.md."""

from emsl_dist.solvers.auto.program import classify, learning_curve
from emsl_dist.solvers.auto.settings import AutoSettings

__all__ = ["AutoSettings", "classify", "learning_curve"]
