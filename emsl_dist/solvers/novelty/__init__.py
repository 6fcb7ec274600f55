"""Rows that belong to no labelled class, and the groups that they form."""

from emsl_dist.solvers.novelty.groups import Group, survey_novelty
from emsl_dist.solvers.novelty.scores import Novelty, score_novelty

__all__ = ["Group", "Novelty", "score_novelty", "survey_novelty"]
