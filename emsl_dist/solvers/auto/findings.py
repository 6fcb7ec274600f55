"""The default method for several labels a row."""

from dataclasses import replace

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.auto.memory import Memory, carried_report, given_weighing, weighs
from emsl_dist.solvers.auto.settings import AutoSettings, Weighing
from emsl_dist.solvers.components import features_reach_all
from emsl_dist.solvers.consensus import agreed
from emsl_dist.solvers.multilabel import joint
from emsl_dist.solvers.multilabel.scores import publish_findings
from emsl_dist.solvers.multilabel.support import undecided_findings
from emsl_dist.solvers.multilabel.thresholds import choose_thresholds, thresholds_at_prevalence
from emsl_dist.solvers.outcome import Outcome, Report
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.stacking.recipes import FindingStack
from emsl_dist.solvers.start import sample_reached


def classify_findings(team: Team, seeds: Seeds, settings: AutoSettings, saver: Saver) -> Outcome:
    stack, weighing = FindingStack(team, seeds), given_weighing(settings, seeds)
    if weighing and weighs(weighing, stack):
        odds, report = stack.combine(weighing.blend), carried_report(weighing, seeds)
        report.model = stack.model_for_new_samples(weighing.blend)
        return _publish(stack, settings, odds, report)
    stacked, report = joint.weigh_evidence(team, stack, settings.class_prior, saver)
    held, doubt = stack.out_of_fold(stacked.held, stacked.blend, stacked.judged)
    weights = held.weights[:, None] * held.judged
    thresholds = agreed(
        team,
        lambda: choose_thresholds(held.probabilities, held.values, weights, settings.sensitivity),
    )
    report.method, report.thresholds = "auto", thresholds.tolist()
    report.held_out, report.model = held, stack.model_for_new_samples(stacked.blend)
    report.views = stack.view_gains(stacked)
    memory = Memory.of(team, settings)
    if memory:
        memory.weighing = Weighing(stacked.blend, 1.0, replace(report, model={}))
    return replace(_publish(stack, settings, stacked.odds, report), doubt=doubt)


def _publish(
    stack: FindingStack, settings: AutoSettings, odds: BlockArray, report: Report
) -> Outcome:
    team, seeds = stack.team, stack.labels.seeds

    def chances(block: Block) -> np.ndarray:
        return stack.likelihood.probabilities(odds[block])

    by_features = ~undecided_findings(seeds) & features_reach_all(team)
    outcome = publish_findings(team, seeds, chances, report, by_features)
    # The thresholds may find almost nothing, as when no positive could be held out.
    if report.caution and settings.sensitivity is None:
        assert outcome.raw
        guessed = team.map(lambda block: ~np.isin(block.rows, seeds.rows) & outcome.reached[block])
        if team.sum(lambda block: np.count_nonzero(guessed[block])):
            sample = sample_reached(team, outcome.raw, guessed)
            report.thresholds = thresholds_at_prevalence(sample, seeds.prevalence).tolist()
            outcome = publish_findings(team, seeds, chances, report, by_features)
    return outcome
