"""Findings by the graph: the share of positives among the labels that diffuse to a row."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.special import logit

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.solvers.conjugate_gradient import LinearSystem, Solved, solve
from emsl_dist.solvers.lgc import LGCSettings
from emsl_dist.solvers.seeds import UNLABELLED
from emsl_dist.solvers.stacking.source import Source, Training
from emsl_dist.solvers.stacking.tally import residuals, tally

_PRIOR_MASS = 0.1  # of the labelled mass that reaches an average row
_FOLD_TOL = 1e-3


class Diffusion(Source):
    """q = p + T(y − p) / (T m + κ), with T = (1 − α)(D − αW)⁻¹ and m marking known labels."""

    name = "graph"
    prior_trust = 1.0

    def __init__(self, settings: LGCSettings | None = None) -> None:
        self.settings = settings or LGCSettings(tol=1e-4)
        self.n_iter, self.converged = 0, True  # of the latest solves

    def predict(self, training: Training, inputs: Sequence[BlockArray]) -> BlockArray:
        team, labels, left_out = training.team, training.labels, training.left_out
        settings, n_findings = self.settings, labels.seeds.n_classes
        counts = tally(labels, left_out)
        prevalence = counts.prevalence.astype(np.float32)
        prior_mass = (_PRIOR_MASS * np.maximum(counts.known, 1) / team.n_rows).astype(np.float32)
        weights = (1 - settings.alpha) * labels.weights * training.taught

        def sources(amounts: np.ndarray, block: Block) -> np.ndarray:
            which, nodes = block.locate(labels.rows)
            right_side = np.zeros((block.n_rows, n_findings), np.float32)
            right_side[nodes] = weights[which, None] * amounts[which]
            return right_side

        def diffuse(amounts: np.ndarray) -> Solved:
            system = LinearSystem(partial(sources, amounts), n_findings, settings.alpha)
            tol = max(settings.tol, _FOLD_TOL) if left_out else settings.tol
            return solve(team, system, tol, settings.max_iter)

        def log_odds(block: Block) -> np.ndarray:
            share = prevalence + excess.x[block] / (np.maximum(mass.x[block], 0) + prior_mass)
            limits = 1e-3 * prevalence, 1 - 1e-3 * (1 - prevalence)
            return logit(np.clip(share, *limits)) - logit(prevalence)

        mass = diffuse(labels.values != UNLABELLED)
        excess = diffuse(residuals(labels.values, prevalence))
        self.n_iter = max(mass.n_iter, excess.n_iter)
        self.converged = mass.converged and excess.converged
        return team.map(log_odds)
