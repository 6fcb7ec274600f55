"""The default method as a program: consult the sources, weigh them, and publish the result."""

from dataclasses import dataclass, replace

import numpy as np

from emsl_dist.limits import check_number
from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team
from emsl_dist.solvers import ems1l
from emsl_dist.solvers.components import reached_from
from emsl_dist.solvers.consensus import agreed
from emsl_dist.solvers.distributions import factors_for, softmax
from emsl_dist.solvers.estimate import estimate_accuracy
from emsl_dist.solvers.multilabel import joint
from emsl_dist.solvers.multilabel.scores import publish_findings
from emsl_dist.solvers.multilabel.thresholds import choose_thresholds, thresholds_at_prevalence
from emsl_dist.solvers.novelty import score_novelty
from emsl_dist.solvers.outcome import HeldOut, Outcome, Report, publish
from emsl_dist.solvers.seeds import UNLABELLED, Seeds
from emsl_dist.solvers.shortlist.buckets import deal_buckets
from emsl_dist.solvers.shortlist.resolve import by_bucket
from emsl_dist.solvers.stacking.classes import can_weigh
from emsl_dist.solvers.stacking.folds import N_FOLDS
from emsl_dist.solvers.stacking.recipes import ClassStack, FindingStack
from emsl_dist.solvers.stacking.trust import Blend
from emsl_dist.solvers.start import sample_reached

_LEAST_FLOW_SHARE, _PRIOR_LABELS = 0.25, 20


@dataclass(frozen=True)
class AutoSettings:
    class_prior: tuple[float, ...] | None = None
    sensitivity: float | None = None  # what each finding's threshold aims at; else the best F1
    reject_novel: bool = False
    score_novelty: bool = False

    def __post_init__(self) -> None:
        if self.sensitivity is not None:
            check_number("sensitivity", self.sensitivity, 0, 1)


def classify(team: Team, seeds: Seeds, settings: AutoSettings, saver: Saver) -> Outcome:
    outcome = (_findings if seeds.multilabel else _classes)(team, seeds, settings, saver)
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


def _classes(team: Team, seeds: Seeds, settings: AutoSettings, saver: Saver) -> Outcome:
    odds, doubt, report = _weigh_classes(team, seeds, settings, saver)
    reached, shift = reached_from(team, seeds.rows), np.zeros(seeds.n_classes, np.float32)
    if settings.class_prior:
        sample, prior = sample_reached(team, odds, reached), np.array(settings.class_prior)
        prior = prior if seeds.buckets is None else np.bincount(seeds.buckets, prior)
        shift = agreed(team, lambda: np.log(factors_for(softmax(sample), prior)))
    outcome = publish(team, seeds, lambda block: softmax(odds[block] + shift), reached, report)
    assert report.held_out
    report.accuracy = estimate_accuracy(team, seeds, report.held_out, outcome)
    return replace(outcome, doubt=doubt)


def _weigh_classes(
    team: Team, seeds: Seeds, settings: AutoSettings, saver: Saver
) -> tuple[BlockArray, BlockArray, Report]:
    """The log-odds of the classes, and the doubt of the labels."""
    flow_settings = ems1l.EMS1LSettings(class_prior=settings.class_prior)
    cut, held, n_done = ems1l.Cut(team, seeds, flow_settings), BlockArray(), 0
    saved = saver.restore("flow", held=held, **cut.arrays)
    is_flowing = saved is not None
    if saved := saved or saver.restore("folds", start=cut.start, held=held):
        n_done, cut.report = saved["n_done"], Report(**saved["report"])
    else:
        cut.find_start(saver)

    def save_folds(n_done: int) -> None:
        state = {"n_done": n_done, "report": vars(cut.report)}
        saver.offer("folds", state, start=cut.start, held=held)

    def save_flow() -> None:
        state = {"n_done": N_FOLDS, "report": vars(cut.report)}
        saver.offer("flow", state, held=held, **cut.arrays)

    def run_flow_if_trusted(blend: Blend, judged: np.ndarray) -> None:
        # The flow balances buckets and not classes, so with buckets its start is the better source.
        if seeds.buckets is None and flow_share(blend, judged) >= _LEAST_FLOW_SHARE:
            if not is_flowing:
                cut.begin_flow()
            cut.flow(save_flow)
            cut.blend()
            scores = cut.publish().scores
            team.each(lambda block: np.copyto(flow[block], scores[block]))
        cut.release()

    flow = cut.publish().scores
    stack = ClassStack(team, seeds, flow)
    odds, _, blend, judged = stack.fit(held, n_done, save_folds, run_flow_if_trusted)
    report = cut.report
    held_out, doubt = stack.out_of_fold(held, blend, judged)
    report = replace(
        report, method="auto", held_out=held_out, model=stack.model_for_new_samples(blend)
    )
    weighed = judged & can_weigh(seeds.values, judged)
    report.tell_trust(stack.trust_by_name(blend), weighed)
    return odds, doubt, report


def flow_share(blend: Blend, judged: np.ndarray) -> float:
    """Return the flow's share of the trust, drawn towards a half while labels are few."""
    share, n_judged = blend.trust[0] / max(blend.trust.sum(), 1e-12), judged.sum()
    return float((share * n_judged + 0.5 * _PRIOR_LABELS) / (n_judged + _PRIOR_LABELS))


def _findings(team: Team, seeds: Seeds, settings: AutoSettings, saver: Saver) -> Outcome:
    stack = FindingStack(team, seeds)
    stacked, report = joint.weigh_evidence(team, stack, settings.class_prior, saver)
    held, doubt = stack.out_of_fold(stacked.held, stacked.blend, stacked.judged)
    weights = held.weights[:, None] * held.judged
    thresholds = agreed(
        team,
        lambda: choose_thresholds(held.probabilities, held.values, weights, settings.sensitivity),
    )
    report.method, report.thresholds = "auto", thresholds.tolist()
    report.held_out, report.model = held, stack.model_for_new_samples(stacked.blend)

    def chances(block: Block) -> np.ndarray:
        return stack.likelihood.probabilities(stacked.odds[block])

    outcome = publish_findings(team, seeds, chances, report)
    # The thresholds may find almost nothing, as when no positive could be held out.
    if report.caution and settings.sensitivity is None:
        assert outcome.raw
        guessed = team.map(lambda block: ~np.isin(block.rows, seeds.rows) & outcome.reached[block])
        if team.sum(lambda block: np.count_nonzero(guessed[block])):
            sample = sample_reached(team, outcome.raw, guessed)
            report.thresholds = thresholds_at_prevalence(sample, seeds.prevalence).tolist()
            outcome = publish_findings(team, seeds, chances, report)
    return replace(outcome, doubt=doubt)
