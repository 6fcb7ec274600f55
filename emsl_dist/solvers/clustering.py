"""The paper's flows without labels: two-way, equation (5), and multi-class, equation (11)."""

import numpy as np
import scipy.linalg

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.conjugate_gradient import LinearSystem, solve
from emsl_dist.solvers.flow import FlowSettings, centre, hard_labels, run_flow
from emsl_dist.solvers.outcome import Report
from emsl_dist.solvers.primal_dual import PrimalDual, begin

_INVERSE_ITERATIONS = 5
_SPARE_VECTORS = 6


def columns_needed(n_clusters: int) -> int:
    return n_clusters + _SPARE_VECTORS


def cluster(team: Team, n_clusters: int, settings: FlowSettings, seed: int) -> Report:
    """Leave "label" and "u" on each block. The flow finds a local minimum near a spectral cut."""
    _spectral_embedding(team, n_clusters, seed)
    rotation = _cluster_axes(team, n_clusters)
    n_columns = 1 if n_clusters == 2 else n_clusters

    def start(block: Block) -> None:
        indicator = np.eye(n_clusters)[np.abs(block["basis"] @ rotation).argmax(axis=1)]
        begin(block, block.degree[:, None] * (indicator - 1 / n_clusters)[:, :n_columns])
        block.drop("basis")

    team.each(start)
    centre(team)
    report = Report("ems1l")
    solver = PrimalDual(team, n_columns, coupled=n_columns > 1)
    run_flow(solver, np.full(n_columns, 1 / max(n_clusters, 2)), settings, report)
    team.each(lambda block: block.put("label", hard_labels(block["u"][:, :n_columns])))
    return report


def _spectral_embedding(team: Team, n_vectors: int, seed: int) -> None:
    """Leave "basis": the smoothest eigenvectors of (D − W) x = λ D x, by inverse iteration."""
    width = min(columns_needed(n_vectors), team.n_rows)
    frequencies, phases = np.random.default_rng(seed).uniform(1, 1000, (2, width))
    # Noise that follows from the row alone is the same in any blocks.
    team.each(lambda b: b.put("basis", np.sin((b.rows[:, None] * frequencies) ** 1.1 + phases)))
    system = LinearSystem(lambda block: block.degree[:, None] * block["basis"], width, 0.999)

    def gram(block: Block) -> np.ndarray:
        x = block["smoothed"][:, :width].astype(np.float64)
        return x.T @ (block.degree[:, None] * x)

    def orthonormalise(block: Block) -> None:
        block.put("basis", block["smoothed"][:, :width] @ whitening)
        block.drop("smoothed")

    for _ in range(_INVERSE_ITERATIONS):
        solve(team, system, "smoothed", 1e-3, 200, "Spectral start")
        gains, axes = np.linalg.eigh(team.sum(gram))
        whitening = (axes / np.sqrt(np.maximum(gains, 1e-12 * gains[-1])))[:, ::-1]
        team.each(orthonormalise)
    team.each(lambda block: block.put("basis", block["basis"][:, :n_vectors]))


def _cluster_axes(team: Team, n_clusters: int) -> np.ndarray:
    """The rotation nearest to one typical row of each cluster, found by pivoted QR.

    After Damle, Minden and Ying, "Simple, direct and efficient multi-way spectral clustering".
    """
    pivots = np.empty((0, n_clusters))

    def farthest(block: Block) -> tuple[float, np.ndarray]:
        distances = np.square(block["basis"] @ remaining).sum(axis=1)
        return distances.max(), block["basis"][distances.argmax()].copy()

    for _ in range(n_clusters):
        remaining = scipy.linalg.null_space(pivots) if len(pivots) else np.eye(n_clusters)
        pivots = np.vstack([pivots, max(team.gather(farthest), key=lambda pair: pair[0])[1]])
    return scipy.linalg.polar(pivots.T)[0]
