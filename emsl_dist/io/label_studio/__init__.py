"""Label Studio: write tasks for it, and read its exports as tables of labels."""

from emsl_dist.io.label_studio.exports import Export, as_labels, with_own_ids
from emsl_dist.io.label_studio.tasks import setup_path, write_tasks

__all__ = ["Export", "as_labels", "setup_path", "with_own_ids", "write_tasks"]
