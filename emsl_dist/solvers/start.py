"""Where the flow starts: Poisson learning (Calder et al. 2020), shifted to meet the priors."""

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.conjugate_gradient import LinearSystem, solve
from emsl_dist.solvers.lgc import one_hot
from emsl_dist.solvers.seeds import Seeds


def poisson_start(team: Team, seeds: Seeds, priors: np.ndarray) -> None:
    """Leave "start" on each block: a class for every node."""
    n_classes = seeds.n_classes

    def sources(block: Block) -> np.ndarray:
        y = one_hot(block, seeds) / np.maximum(seeds.counts, 1)
        return y - y.mean(axis=1, keepdims=True)

    # α just under 1 keeps the system regular on a graph with several components.
    solve(team, LinearSystem(sources, n_classes, 0.9999), "start", 1e-3, 300, "Poisson start")
    spread = np.sqrt(team.sum(lambda b: np.square(b["start"]).sum(dtype=float)) / team.n_rows)
    shift = np.zeros(n_classes, np.float32)

    def classes(block: Block) -> np.ndarray:
        return (block["start"][:, :n_classes] + shift).argmax(axis=1)

    def sizes(block: Block) -> np.ndarray:
        return np.bincount(classes(block)[block["reached"]], minlength=n_classes)

    steps, previous = np.full(n_classes, 1e-3 * spread), np.zeros(n_classes)
    for _ in range(40):
        counts = team.count(sizes)
        direction = np.sign(priors - counts / counts.sum())
        steps *= np.where(direction * previous < 0, 0.4, 1.3)
        shift += steps * direction
        previous = direction
    team.each(lambda block: block.put("start", classes(block)))
