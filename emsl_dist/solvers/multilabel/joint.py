"""Score all findings in one pass, with scores that rank the rows well.

The 1-Laplacian flow ends in plateaus, which decide well and rank badly. So here the log-odds f
are first blended from the graph, the features and the groups. EMS-1L then keeps its total
variation and label constraints, with f as a data term:

    minimise  Σ_edges w_ij |v_i − v_j| + Σ_i d_i (v_i − f_i)² / (2 γ s)

over v ≥ ε where a finding is known present and v ≤ −ε where known absent. s is the deviation of
a finding's f, and no unlabelled row moves further than γ s. LGC stops at f.
"""

import numpy as np
from scipy.special import expit, logit

from emsl_dist.runtime.arrays import BlockArray, Field
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.ems1l import EMS1LSettings
from emsl_dist.solvers.lgc import LGCSettings
from emsl_dist.solvers.multilabel.scores import publish_findings
from emsl_dist.solvers.outcome import Outcome, Report
from emsl_dist.solvers.primal_dual import Bounds, PrimalDual
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.stacking.recipes import FindingStack
from emsl_dist.solvers.stacking.stack import Stacked
from emsl_dist.solvers.stacking.tally import tally

SMOOTHING = 0.2  # γ


def classify(
    team: Team, seeds: Seeds, settings: EMS1LSettings | LGCSettings, saver: Saver
) -> Outcome:
    """Return the outcome of EMS-1L or LGC on all the findings together."""
    odds = BlockArray()
    if saved := saver.restore("odds", odds=odds):
        report = Report(**saved)
    else:
        diffusion = settings if isinstance(settings, LGCSettings) else None
        class_prior = getattr(settings, "class_prior", None)
        stacked, report = weigh_evidence(
            team, FindingStack(team, seeds, diffusion), class_prior, saver
        )
        odds = stacked.odds
        saver.offer("odds", vars(report), odds=odds)
    if isinstance(settings, EMS1LSettings):
        _denoise(team, seeds, odds, settings, report)
    return publish_findings(team, seeds, lambda block: expit(odds[block]), report)


def weigh_evidence(
    team: Team, stack: FindingStack, class_prior: tuple[float, ...] | None, saver: Saver
) -> tuple[Stacked, Report]:
    """Return the fitted stack, whose log-odds are the f above, and its report."""
    held = BlockArray()
    n_done = (saver.restore("folds", held=held) or {"n_done": 0})["n_done"]
    odds, _, blend, judged = stack.fit(
        held, n_done, lambda n: saver.offer("folds", {"n_done": n}, held=held)
    )
    observed = tally(stack.labels).prevalence
    prevalence = np.array(class_prior or observed)
    shift = (logit(prevalence) - logit(observed)).astype(np.float32)
    team.each(lambda block: np.add(odds[block], shift, out=odds[block]))
    report = Report("lgc", stack.diffusion.n_iter, class_prior=prevalence.tolist())
    report.tell_stop("spreading", stack.diffusion.converged)
    report.tell_trust(stack.trust_by_name(blend), judged)
    return Stacked(odds, held, blend._replace(offset=blend.offset + shift), judged), report


def _denoise(
    team: Team, seeds: Seeds, odds: BlockArray, settings: EMS1LSettings, report: Report
) -> None:
    """Replace the odds by the minimiser. The solver's variable is u = d v / s."""
    mean = team.sum(lambda block: odds[block].sum(axis=0, dtype=np.float64)) / team.n_rows
    squares = team.sum(lambda block: np.square(odds[block] - mean).sum(axis=0))
    deviation = np.maximum(np.sqrt(squares / team.n_rows), 1e-3).astype(np.float32)

    def unit(block: Block) -> np.ndarray:
        return block.degree[:, None] / deviation

    def bounds(block: Block) -> Bounds:
        nodes, values = seeds.within(block)
        margin = settings.epsilon * unit(block)[nodes]
        lower, upper = np.where(values == 1, margin, -np.inf), np.where(values, np.inf, -margin)
        return Bounds(nodes, lower, upper)

    def take_step(block: Block) -> np.ndarray:
        new = u[block] / unit(block)
        moved = np.abs(new - odds[block]) / deviation
        flipped = (new > 0) != (odds[block] > 0)
        odds[block][:] = new
        return np.array([moved.sum(dtype=np.float64), flipped.sum()])

    def begin(block: Block) -> None:
        u[block] = odds[block] * unit(block)
        solver.aim(block, u, SMOOTHING * block.degree)

    u = Field(seeds.n_classes)
    solver = PrimalDual(team, u, False, bounds, step=SMOOTHING)
    team.each(begin)
    solver.restart()
    moved = np.inf
    while len(report.history) < settings.max_iter and moved >= settings.tol:
        team.report("EMS-1L", len(report.history), settings.max_iter)
        solver.iterate(settings.inner_iter)
        moved, changed = (team.sum(take_step) / (team.n_rows * seeds.n_classes)).tolist()
        report.history.append({"step": len(report.history) + 1, "moved": moved, "changed": changed})
    report.method, report.n_iter = "ems1l", len(report.history)
    report.n_inner_iter = report.n_iter * settings.inner_iter
    report.tell_stop("flow", moved < settings.tol or not report.history)
