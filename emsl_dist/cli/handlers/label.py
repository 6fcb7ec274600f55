"""The page's way to `emsl propagate`."""

from emsl_dist.cli.label import _propagate as propagate

__all__ = ["propagate"]
