"""The paper's flows without labels: two-way, equation (5), and multi-class, equation (11)."""

import numpy as np
import scipy.linalg

from emsl_dist.runtime.arrays import BlockArray, Field
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.conjugate_gradient import LinearSystem, solve
from emsl_dist.solvers.flow import FlowSettings, centre, hard_labels, run_flow
from emsl_dist.solvers.outcome import Report
from emsl_dist.solvers.primal_dual import PrimalDual

_INVERSE_ITERATIONS = 5
_SPARE_VECTORS = 6


def columns_needed(n_clusters: int) -> int:
    return n_clusters + _SPARE_VECTORS


def cluster(team: Team, n_clusters: int, settings: FlowSettings, seed: int) -> Report:
    """Run the flow from a spectral cut to a local minimum, and return its report.

    It leaves "label" and "u" in the team's results.
    """
    u = _spectral_start(team, n_clusters, seed)
    centre(team, u)
    report = Report("ems1l")
    solver = PrimalDual(team, u, coupled=u.n_columns > 1)
    run_flow(solver, np.full(u.n_columns, 1 / max(n_clusters, 2)), settings, report)
    team.results = {"label": hard_labels(team, u), "u": u}
    return report


def _spectral_start(team: Team, n_clusters: int, seed: int) -> Field:
    basis = _spectral_embedding(team, n_clusters, seed)
    rotation = _cluster_axes(team, basis, n_clusters)
    u = Field(1 if n_clusters == 2 else n_clusters)

    def start(block: Block) -> None:
        indicator = np.eye(n_clusters)[np.abs(basis[block] @ rotation).argmax(axis=1)]
        u[block] = block.degree[:, None] * (indicator - 1 / n_clusters)[:, : u.n_columns]

    team.each(start)
    return u


def _spectral_embedding(team: Team, n_vectors: int, seed: int) -> BlockArray:
    """Return the smoothest eigenvectors of (D − W) x = λ D x, found by inverse iteration."""
    width = min(columns_needed(n_vectors), team.n_rows)
    frequencies, phases = np.random.default_rng(seed).uniform(1, 1000, (2, width))
    # The noise depends only on the row number, so it is the same however the rows are split.
    basis = team.map(lambda block: np.sin((block.rows[:, None] * frequencies) ** 1.1 + phases))
    system = LinearSystem(lambda block: block.degree[:, None] * basis[block], width, 0.999)
    for _ in range(_INVERSE_ITERATIONS):
        basis = _orthonormal(team, solve(team, system, 1e-3, 200, "Spectral start").x)
    return team.map(lambda block: basis[block][:, :n_vectors])


def _orthonormal(team: Team, vectors: Field) -> BlockArray:
    """Return a D-orthonormal basis of the vectors' span, strongest direction first."""

    def gram(block: Block) -> np.ndarray:
        x = vectors[block].astype(np.float64)
        return x.T @ (block.degree[:, None] * x)

    gains, axes = np.linalg.eigh(team.sum(gram))
    whitening = (axes / np.sqrt(np.maximum(gains, 1e-12 * gains[-1])))[:, ::-1]
    return team.map(lambda block: vectors[block] @ whitening)


def _cluster_axes(team: Team, basis: BlockArray, n_clusters: int) -> np.ndarray:
    """Return the rotation nearest to one typical row of each cluster, found by pivoted QR.

    After Damle, Minden and Ying, "Simple, direct and efficient multi-way spectral clustering".
    """
    pivots = np.empty((0, n_clusters))

    def farthest(block: Block) -> tuple[float, np.ndarray]:
        distances = np.square(basis[block] @ remaining).sum(axis=1)
        return distances.max(), basis[block][distances.argmax()].copy()

    for _ in range(n_clusters):
        remaining = scipy.linalg.null_space(pivots) if len(pivots) else np.eye(n_clusters)
        pivots = np.vstack([pivots, max(team.gather(farthest), key=lambda pair: pair[0])[1]])
    return scipy.linalg.polar(pivots.T)[0]
