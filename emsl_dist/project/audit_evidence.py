"""Moved."""

from emsl_dist.checking.audit.filled_table import certify_table  # noqa: F401
