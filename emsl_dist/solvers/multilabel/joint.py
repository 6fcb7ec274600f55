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
from emsl_dist.solvers.multilabel import evidence
from emsl_dist.solvers.multilabel.blend import Blend, fit_blend
from emsl_dist.solvers.multilabel.evidence import FEATURES, GRAPH, GROUP, held_out
from emsl_dist.solvers.multilabel.labels import N_FOLDS, FoldedLabels
from emsl_dist.solvers.multilabel.scores import publish
from emsl_dist.solvers.outcome import Report
from emsl_dist.solvers.primal_dual import Bounds, PrimalDual, begin
from emsl_dist.solvers.seeds import UNLABELLED, Seeds

SMOOTHING = 0.2  # γ
_BLEND_LABELS = 500_000  # a sample of this many settles the blend's few numbers
_FEWEST_OF_EACH = 2  # positives and negatives outside a fold, for its evidence to be judged


def classify(
    team: Team, seeds: Seeds, settings: EMS1LSettings | LGCSettings, saver: Saver
) -> Report:
    if saved := saver.restore("odds"):
        report = Report(**saved)
    else:
        report = _weigh_evidence(team, seeds, settings, saver)
        saver.offer("odds", ["odds"], vars(report))
    if isinstance(settings, EMS1LSettings):
        _denoise(team, seeds, settings, report)
    return publish(team, seeds, lambda block: expit(block["odds"]), report)


def _weigh_evidence(
    team: Team, seeds: Seeds, settings: EMS1LSettings | LGCSettings, saver: Saver
) -> Report:
    """Leave f as "odds"."""
    labels = FoldedLabels(seeds)
    diffusion = settings if isinstance(settings, LGCSettings) else LGCSettings(tol=1e-4)
    n_iter, converged = evidence.from_graph(team, labels, diffusion, saver)
    prior_trust = {GRAPH: 1.0}
    if team.store.has("features"):
        evidence.from_features(team, labels)
        prior_trust[FEATURES] = 0.5
    if seeds.groups is not None:
        source = FEATURES if FEATURES in prior_trust else GRAPH
        evidence.from_groups(team, seeds.groups, source)
        prior_trust[GROUP] = 0.7 * prior_trust[source]
        prior_trust[source] *= 0.3

    trust, offset = _blend(team, labels, prior_trust)
    prevalence = labels.tally().prevalence
    if isinstance(settings, EMS1LSettings) and settings.class_prior:
        offset = offset + logit(settings.class_prior) - logit(prevalence)
        prevalence = np.array(settings.class_prior)

    def combine(block: Block) -> None:
        odds = offset + sum(t * block[name] for t, name in zip(trust, prior_trust, strict=True))
        block.drop(*prior_trust, *map(held_out, prior_trust))
        block.put("odds", odds.astype(np.float32))

    team.each(combine)
    report = Report("lgc", n_iter, converged=converged, class_prior=prevalence.tolist())
    shares = (f"{name} {t:.2f}" for name, t in zip(prior_trust, trust, strict=True))
    report.note = f"Weights of the evidence, from held-out labels: {', '.join(shares)}."
    return report


def _blend(team: Team, labels: FoldedLabels, prior_trust: dict[str, float]) -> Blend:
    n_sampled = max(_BLEND_LABELS // labels.n_findings, 1)
    sample = np.sort(np.random.default_rng(0).permutation(len(labels.rows))[:n_sampled])

    def look_up(block: Block) -> tuple[np.ndarray, np.ndarray]:
        found, nodes = block.locate(labels.rows[sample])
        return found, np.stack([block[held_out(name)][nodes] for name in prior_trust], axis=-1)

    found, held = map(np.concatenate, zip(*team.gather(look_up), strict=True))
    tallies = map(labels.tally, range(N_FOLDS))
    fewest = np.array([np.minimum(t.present, t.known - t.present) for t in tallies])
    values = labels.values[sample]
    judged = (values != UNLABELLED) & (fewest[labels.folds[sample]] >= _FEWEST_OF_EACH)
    return fit_blend(
        held[np.argsort(found)],
        values == 1,
        labels.weights[sample, None] * judged,
        np.array(list(prior_trust.values())),
        labels.tally().prevalence,
    )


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
    report.converged &= moved < settings.tol or not report.history
