"""The default method with names or hints, as a program."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.auto.program import AutoSettings, add_novelty
from emsl_dist.solvers.auto.settings import RefitSettings
from emsl_dist.solvers.hinted.classes import HintedClasses
from emsl_dist.solvers.hinted.findings import classify_findings
from emsl_dist.solvers.hinted.opinions import Advisers, typical_rows
from emsl_dist.solvers.multilabel.support import undecided_findings
from emsl_dist.solvers.outcome import Outcome
from emsl_dist.solvers.seeds import N_BUCKETS, UNLABELLED, Seeds

_STAND_INS = 20  # rows of each class with no label, by which novelty is judged

# The default method on labels alone: from seeds, settings and whether to keep shortlists.
Solve = Callable[[Seeds, AutoSettings, bool], Outcome]


def classify(
    team: Team, seeds: Seeds, settings: AutoSettings, solve: Solve, in_buckets: bool
) -> Outcome:
    """Fit the labels alone, blend in the names and hints, and return the outcome.

    There may be no labels at all, or classes that have none.
    """
    labels = replace(seeds, hints=None)
    plain = replace(settings, score_novelty=False, reject_novel=False)
    advisers = Advisers(team, seeds.n_classes, in_buckets, isinstance(settings, RefitSettings))
    if seeds.multilabel:
        base = None if undecided_findings(labels).all() else solve(labels, plain, False)
        outcome = classify_findings(advisers, seeds, base, settings.sensitivity)
    else:
        known, values = np.unique(seeds.values, return_inverse=True)
        base, prior = None, settings.class_prior
        if len(known) > 1:
            shares = prior and tuple(np.take(prior, known) / np.take(prior, known).sum())
            given = replace(labels, values=values.astype(np.int32), n_classes=len(known))
            plain = replace(plain, class_prior=prior if len(known) == seeds.n_classes else shares)
            base = solve(given, plain, in_buckets and len(known) > 2 * N_BUCKETS)
        outcome = HintedClasses(advisers, seeds, known, base).classify(prior)
    if settings.score_novelty or settings.reject_novel:
        add_novelty(team, _with_stand_ins(team, labels, outcome), settings, outcome)
    return outcome


def _with_stand_ins(team: Team, seeds: Seeds, outcome: Outcome) -> Seeds:
    """Return the labels, and some rows of each class that is predicted without one."""
    is_lacking = seeds.counts == 0
    if not is_lacking.any():
        return seeds

    def guesses(block: Block) -> np.ndarray:
        label = outcome.label[block]
        if seeds.multilabel:
            is_found = (label == 1) & is_lacking
            label = np.where(is_found.any(axis=1), is_found.argmax(axis=1), UNLABELLED)
        label = np.where(is_lacking[label], label, UNLABELLED)
        label[block.locate(seeds.rows)[1]] = UNLABELLED
        return label

    added = typical_rows(team, team.map(guesses), seeds.n_classes, _STAND_INS, at_random=True)
    values = added.values
    if seeds.multilabel:
        values = (values[:, None] == np.arange(seeds.n_classes)).astype(np.int8)
    rows, values = np.append(seeds.rows, added.rows), np.concatenate([seeds.values, values])
    order = np.argsort(rows)
    return replace(seeds, rows=rows[order], values=values[order])
