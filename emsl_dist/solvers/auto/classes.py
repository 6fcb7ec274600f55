"""The default method for one label a row."""

from dataclasses import replace

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.auto.memory import Memory, carried_report, given_weighing, weighs
from emsl_dist.solvers.auto.settings import AutoSettings, Weighing
from emsl_dist.solvers.components import features_reach_all, reached_from
from emsl_dist.solvers.consensus import agreed
from emsl_dist.solvers.distributions import factors_for, softmax
from emsl_dist.solvers.ems1l import Cut, EMS1LSettings
from emsl_dist.solvers.estimate import estimate_accuracy
from emsl_dist.solvers.outcome import Outcome, Report, publish
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.stacking.classes import can_weigh
from emsl_dist.solvers.stacking.folds import N_FOLDS
from emsl_dist.solvers.stacking.recipes import ClassStack
from emsl_dist.solvers.stacking.trust import Blend
from emsl_dist.solvers.start import ROUGH_TOL, TOL, sample_reached

_LEAST_FLOW_SHARE, _PRIOR_LABELS = 0.25, 50


def classify_classes(team: Team, seeds: Seeds, settings: AutoSettings, saver: Saver) -> Outcome:
    weighing = given_weighing(settings, seeds)
    refitted = weighing and _refit(team, seeds, settings, weighing)
    return refitted or _fit(team, seeds, settings, saver)


def flow_share(blend: Blend, judged: np.ndarray) -> float:
    """Return the flow's share of the trust, drawn towards a half while labels are few."""
    share, n_judged = blend.trust[0] / max(blend.trust.sum(), 1e-12), judged.sum()
    return float((share * n_judged + 0.5 * _PRIOR_LABELS) / (n_judged + _PRIOR_LABELS))


def _fit(team: Team, seeds: Seeds, settings: AutoSettings, saver: Saver) -> Outcome:
    odds, doubt, report = _weigh(team, seeds, settings, saver)
    outcome, memory = _publish(team, seeds, settings, odds, report), Memory.of(team, settings)
    assert report.held_out
    report.accuracy = estimate_accuracy(team, seeds, report.held_out, outcome)
    if memory and memory.weighing:
        memory.weighing = memory.weighing._replace(report=replace(report, model={}))
    return replace(outcome, doubt=doubt)


def _weigh(
    team: Team, seeds: Seeds, settings: AutoSettings, saver: Saver
) -> tuple[BlockArray, BlockArray, Report]:
    """Return the classes' log-odds, the labels' doubt and the report.

    The folds go first, and tell whether an exact start and the flow are worth their cost.
    """
    # The flow balances buckets and not classes, so with buckets its start is the better source.
    may_flow = seeds.buckets is None
    memory, held, n_done = Memory.of(team, settings), BlockArray(), 0
    cut = Cut(team, seeds, EMS1LSettings(class_prior=settings.class_prior), bool(memory))
    saved = saver.restore("flow", held=held, **cut.arrays)
    is_flowing = saved is not None
    saved = saved or saver.restore("folds", start=cut.start, potentials=cut.potentials, held=held)
    if saved:
        n_done, cut.report = saved["n_done"], Report(**saved["report"])
    else:
        cut.find_start(saver, ROUGH_TOL if may_flow else TOL)

    def save_folds(n_done: int) -> None:
        state = {"n_done": n_done, "report": vars(cut.report)}
        saver.offer("folds", state, start=cut.start, potentials=cut.potentials, held=held)

    def save_flow() -> None:
        state = {"n_done": N_FOLDS, "report": vars(cut.report)}
        saver.offer("flow", state, held=held, **cut.arrays)

    def run_flow_if_trusted(blend: Blend, judged: np.ndarray) -> None:
        if may_flow and flow_share(blend, judged) >= _LEAST_FLOW_SHARE:
            if not is_flowing:
                cut.find_start(None, TOL, cut.potentials)
                cut.begin_flow()
            cut.flow(save_flow)
            cut.blend()
            scores = cut.publish().scores
            team.each(lambda block: np.copyto(flow[block], scores[block]))
        cut.release()

    flow = cut.publish().scores
    stack = ClassStack(team, seeds, flow)
    stacked = stack.fit(held, n_done, save_folds, run_flow_if_trusted)
    odds, _, blend, judged = stacked
    held_out, doubt = stack.out_of_fold(held, blend, judged)
    report = replace(cut.report, method="auto", held_out=held_out)
    report.model, report.views = stack.model_for_new_samples(blend), stack.view_gains(stacked)
    report.tell_trust(stack.trust_by_name(blend), judged & can_weigh(seeds.values, judged))
    if memory:
        memory.stack, memory.trace = stack, cut.trace
        memory.weighing = Weighing(blend, cut.start_part, report)
    return odds, doubt, report


def _refit(team: Team, seeds: Seeds, settings: AutoSettings, weighing: Weighing) -> Outcome | None:
    """Fit the sources once, under an earlier trust. Returns None if that is for other sources."""
    memory, blend = team.kept(Memory), weighing.blend
    if seeds.buckets is not None:  # which are dealt anew for each fit
        memory.trace, blend = None, blend._replace(offset=np.zeros_like(blend.offset))
    cut = Cut(team, seeds, EMS1LSettings(class_prior=settings.class_prior), keeps_trace=True)
    cut.follow(memory.trace, weighing.start_part)
    memory.trace, flow = cut.trace, cut.publish().scores
    cut.release()
    memory.stack = stack = ClassStack(team, seeds, flow)
    if not weighs(weighing, stack):
        return None
    odds, report = stack.combine(blend), carried_report(weighing, seeds)
    report.model = stack.model_for_new_samples(blend)
    return _publish(team, seeds, settings, odds, report)


def _publish(
    team: Team, seeds: Seeds, settings: AutoSettings, odds: BlockArray, report: Report
) -> Outcome:
    reached, shift = reached_from(team, seeds.rows), np.zeros(seeds.n_classes, np.float32)
    if features_reach_all(team):
        team.each(lambda block: reached[block].fill(True))
    if settings.class_prior:
        sample, prior = sample_reached(team, odds, reached), np.array(settings.class_prior)
        prior = prior if seeds.buckets is None else np.bincount(seeds.buckets, prior)
        shift = agreed(team, lambda: np.log(factors_for(softmax(sample), prior)))
    return publish(team, seeds, lambda block: softmax(odds[block] + shift), reached, report)
