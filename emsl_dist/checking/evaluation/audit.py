"""Moved."""

from emsl_dist.checking.audit.sample import AuditRecord  # noqa: F401
