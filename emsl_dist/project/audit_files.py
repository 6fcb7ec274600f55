"""Moved."""

from emsl_dist.checking.audit.blank_table import read_audit_groups, write_audit  # noqa: F401
