"""The default method, which weighs several others by held-out labels. See docs/method.md."""

from emsl_dist.solvers.auto.program import AutoSettings, classify, learning_curve

__all__ = ["AutoSettings", "classify", "learning_curve"]
