"""Scores for all findings in one pass, made to rank.

The 1-Laplacian flow ends in plateaus, which decide well and rank badly. So here the log-odds f
are first blended from the graph, the features and the groups. EMS-1L then keeps its total
variation and label constraints, with f as a data term:

    minimise  Σ_edges w_ij |v_i − v_j| + Σ_i d_i (v_i − f_i)² / (2 γ s)

over v ≥ ε where a finding is known present and v ≤ −ε where known absent. s is the deviation of
a finding's f, and no unlabelled row moves further than γ s. LGC stops at f.
"""

import numpy as np
from scipy.special import expit, logit

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.ems1l import EMS1LSettings
from emsl_dist.solvers.lgc import LGCSettings
from emsl_dist.solvers.multilabel.evidence import FindingPanel
from emsl_dist.solvers.multilabel.scores import publish_findings
from emsl_dist.solvers.outcome import Report
from emsl_dist.solvers.primal_dual import Bounds, PrimalDual, begin
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.stacking.stack import HELD, stack
from emsl_dist.solvers.stacking.trust import Blend

SMOOTHING = 0.2  # γ


def classify(
    team: Team, seeds: Seeds, settings: EMS1LSettings | LGCSettings, saver: Saver
) -> Report:
    if saved := saver.restore("odds"):
        report = Report(**saved)
    else:
        panel = FindingPanel(team, seeds, settings if isinstance(settings, LGCSettings) else None)
        report = weigh_evidence(team, panel, getattr(settings, "class_prior", None), saver)[0]
        team.each(lambda block: block.drop(HELD))
        saver.offer("odds", ["odds"], vars(report))
    if isinstance(settings, EMS1LSettings):
        _denoise(team, seeds, settings, report)
    return publish_findings(team, seeds, lambda block: expit(block["odds"]), report)


def weigh_evidence(
    team: Team, panel: FindingPanel, class_prior: tuple[float, ...] | None, saver: Saver
) -> tuple[Report, Blend, np.ndarray]:
    """Leave f as "odds". Also returns what `stack` does."""
    n_done = (saver.restore("folds") or {"n_done": 0})["n_done"]
    blend, judged = stack(
        team, panel, n_done, lambda n: saver.offer("folds", [HELD], {"n_done": n})
    )
    panel.release()
    prevalence = np.array(class_prior or panel.prevalence)
    shift = (logit(prevalence) - logit(panel.prevalence)).astype(np.float32)
    team.each(lambda block: np.add(block["odds"], shift, out=block["odds"]))
    report = Report("lgc", panel.n_iter, class_prior=prevalence.tolist())
    report.tell_stop("spreading", panel.converged)
    report.tell_trust(dict(zip(panel.names, blend.trust.tolist(), strict=True)), judged)
    return report, blend._replace(offset=blend.offset + shift), judged


def _denoise(team: Team, seeds: Seeds, settings: EMS1LSettings, report: Report) -> None:
    """Replace "odds" by the minimiser. The solver's variable is u = d v / s."""
    columns = slice(seeds.n_classes)
    mean = team.sum(lambda block: block["odds"].sum(axis=0, dtype=np.float64)) / team.n_rows
    squares = team.sum(lambda block: np.square(block["odds"] - mean).sum(axis=0))
    deviation = np.maximum(np.sqrt(squares / team.n_rows), 1e-3).astype(np.float32)

    def unit(block: Block) -> np.ndarray:
        return block.degree[:, None] / deviation

    def bounds(block: Block) -> Bounds:
        nodes, values = seeds.within(block)
        margin = settings.epsilon * unit(block)[nodes]
        lower, upper = np.where(values == 1, margin, -np.inf), np.where(values, np.inf, -margin)
        return Bounds(nodes, lower, upper)

    def take_step(block: Block) -> np.ndarray:
        odds = block["u"][:, columns] / unit(block)
        moved = np.abs(odds - block["odds"]) / deviation
        flipped = (odds > 0) != (block["odds"] > 0)
        block["odds"][:] = odds
        return np.array([moved.sum(dtype=np.float64), flipped.sum()])

    team.each(lambda block: begin(block, block["odds"] * unit(block)))
    solver = PrimalDual(team, seeds.n_classes, False, bounds, step=SMOOTHING)
    team.each(lambda b: solver.aim(b, b["u"][:, columns], SMOOTHING * b.degree))
    solver.restart()
    moved = np.inf
    while len(report.history) < settings.max_iter and moved >= settings.tol:
        team.report("EMS-1L", len(report.history), settings.max_iter)
        solver.iterate(settings.inner_iter)
        moved, changed = (team.sum(take_step) / (team.n_rows * seeds.n_classes)).tolist()
        report.history.append({"step": len(report.history) + 1, "moved": moved, "changed": changed})
    solver.release()
    report.method, report.n_iter = "ems1l", len(report.history)
    report.n_inner_iter = report.n_iter * settings.inner_iter
    report.tell_stop("flow", moved < settings.tol or not report.history)
