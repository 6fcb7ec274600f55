"""Classification by the 1-Laplacian flow, under the label constraints of equation (13)."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from emsl_dist.limits import check_number
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.components import mark_reached
from emsl_dist.solvers.flow import FlowSettings, centre, run_flow
from emsl_dist.solvers.outcome import Report, publish
from emsl_dist.solvers.primal_dual import STATE, Bounds, PrimalDual, begin
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.start import poisson_start
from emsl_dist.store.checkpoint import Checkpoint


@dataclass(frozen=True)
class EMS1LSettings(FlowSettings):
    epsilon: float = 0.3
    class_prior: tuple[float, ...] | None = None  # sums to 1
    one_against_rest: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("epsilon", self.epsilon, 0)


def label_bounds(seeds: Seeds, epsilon: float, block: Block) -> Bounds:
    """At a labelled node its own class is at least ε, and every other at most −ε."""
    nodes, classes = seeds.within(block)
    own = classes[:, None] == np.arange(seeds.n_classes)
    return Bounds(nodes, np.where(own, epsilon, -np.inf), np.where(own, np.inf, -epsilon))


def classify(
    team: Team, seeds: Seeds, settings: EMS1LSettings, checkpoint: Checkpoint | None = None
) -> Report:
    n_classes = seeds.n_classes
    mark_reached(team, seeds)
    saver = Saver(team, checkpoint, STATE)
    if saved := saver.restore():
        report = Report(**saved)
    else:
        priors = np.array(settings.class_prior or seeds.counts / seeds.counts.sum())
        report = Report("ems1l", class_prior=priors.tolist())
        poisson_start(team, seeds, priors)

        def start(block: Block) -> None:
            indicator = np.eye(n_classes, dtype=np.float32)[block["start"]] - 1 / n_classes
            begin(block, indicator * (block.degree * block["reached"])[:, None])

        team.each(start)
        centre(team)

    solver = PrimalDual(team, n_classes, True, partial(label_bounds, seeds, settings.epsilon))
    run_flow(solver, np.array(report.class_prior), settings, saver, report)
    # The paper's soft labels: the positive parts of u, normalised.
    return publish(team, seeds, lambda block: block["u"][:, :n_classes], report)
