"""The default method as a program: consult the sources, weigh them, and publish the result."""

import numpy as np

from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.auto.classes import classify_classes
from emsl_dist.solvers.auto.findings import classify_findings
from emsl_dist.solvers.auto.settings import AutoSettings
from emsl_dist.solvers.novelty import score_novelty
from emsl_dist.solvers.outcome import HeldOut, Outcome
from emsl_dist.solvers.seeds import UNLABELLED, Seeds
from emsl_dist.solvers.shortlist.buckets import deal_buckets
from emsl_dist.solvers.shortlist.resolve import by_bucket
from emsl_dist.solvers.stacking.recipes import ClassStack, FindingStack


def classify(team: Team, seeds: Seeds, settings: AutoSettings, saver: Saver) -> Outcome:
    program = classify_findings if seeds.multilabel else classify_classes
    outcome = program(team, seeds, settings, saver)
    if settings.score_novelty or settings.reject_novel:
        add_novelty(team, seeds.unfolded(), settings, outcome)
    return outcome


def add_novelty(team: Team, seeds: Seeds, settings: AutoSettings, outcome: Outcome) -> None:
    novelty = score_novelty(team, seeds)
    outcome.novelty = novelty.scores
    outcome.report.model |= novelty.model
    outcome.report.model["rejects_novel"] = np.array([settings.reject_novel], np.int8)
    if settings.reject_novel:
        team.each(lambda b: outcome.label[b].__setitem__(novelty.is_novel[b], UNLABELLED))
        outcome.report.n_rejected = novelty.n_novel


def learning_curve(team: Team, seeds: Seeds) -> list[tuple[int, HeldOut]]:
    """A program to run after a fit: how fits on fewer labels see the others."""
    if seeds.hints:
        return []  # fits without the hints could not be compared with this one
    if seeds.multilabel:
        return FindingStack(team, seeds).learning_curve()
    scores = team.results["scores"]
    if classes := team.results.get("classes"):
        buckets = deal_buckets(team, seeds)
        seeds, scores = seeds.in_buckets(buckets), by_bucket(team, scores, classes, buckets)
    return ClassStack(team, seeds, scores).learning_curve()
