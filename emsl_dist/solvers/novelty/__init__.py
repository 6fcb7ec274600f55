"""Rows that belong to no labelled class, and the groups that they form."""

from emsl_dist.solvers.novelty.groups import Group, find_groups
from emsl_dist.solvers.novelty.scores import Novelty, score_novelty

__all__ = ["Group", "Novelty", "find_groups", "score_novelty"]
