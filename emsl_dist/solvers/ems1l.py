"""Classification by the 1-Laplacian flow, under the label constraints of equation (13)."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from emsl_dist.limits import check_number
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.blend import blend, probabilities
from emsl_dist.solvers.components import mark_reached
from emsl_dist.solvers.flow import FlowSettings, centre, run_flow
from emsl_dist.solvers.outcome import Report, publish
from emsl_dist.solvers.partitions import winners
from emsl_dist.solvers.primal_dual import STATE, Bounds, PrimalDual, begin
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.start import find_start


@dataclass(frozen=True)
class EMS1LSettings(FlowSettings):
    epsilon: float = 0.3
    class_prior: tuple[float, ...] | None = None  # sums to 1
    blend: bool = True
    one_against_rest: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("epsilon", self.epsilon, 0)


def label_bounds(seeds: Seeds, epsilon: float, block: Block) -> Bounds:
    """At a labelled node its own class is at least ε, and every other at most −ε."""
    nodes, classes = seeds.within(block)
    own = classes[:, None] == np.arange(seeds.n_classes)
    return Bounds(nodes, np.where(own, epsilon, -np.inf), np.where(own, np.inf, -epsilon))


def classify(team: Team, seeds: Seeds, settings: EMS1LSettings, saver: Saver) -> Report:
    n_classes = seeds.n_classes
    mark_reached(team, seeds)

    def save() -> None:
        saver.offer("flow", (*STATE, "start"), vars(report))

    if saved := saver.restore("flow"):
        report = Report(**saved)
    else:
        given = None if settings.class_prior is None else np.array(settings.class_prior)
        shares, converged = find_start(team, seeds, given, saver)
        report = Report("ems1l", class_prior=shares.tolist())
        report.tell_stop("start", converged)
        team.each(partial(_begin_at_start, seeds))
        centre(team)
        save()

    solver = PrimalDual(team, n_classes, True, partial(label_bounds, seeds, settings.epsilon))
    run_flow(solver, _volume_shares(team, seeds), settings, report, save)
    if not settings.blend:
        # The paper's soft labels: the positive parts of u, normalised.
        publish(team, seeds, lambda block: block["u"][:, :n_classes], report)
    else:
        if report.n_iter:
            report.note = _describe(blend(team, seeds))
        publish(team, seeds, probabilities, report)
    team.each(lambda block: block.drop("start"))
    return report


def _begin_at_start(seeds: Seeds, block: Block) -> None:
    indicator = np.full((block.n_rows, seeds.n_classes), -1 / seeds.n_classes, np.float32)
    indicator[np.arange(block.n_rows), winners(block["start"], seeds, block)] += 1
    begin(block, indicator * (block.degree * block["start"].any(axis=1))[:, None])


def _volume_shares(team: Team, seeds: Seeds) -> np.ndarray:
    """The start's class sizes as H counts them: by degree, and out of the whole graph."""

    def volumes(block: Block) -> np.ndarray:
        classes = np.where(block["reached"], winners(block["start"], seeds, block), seeds.n_classes)
        return np.bincount(classes, block.degree, seeds.n_classes + 1)

    volume = team.sum(volumes)
    return np.clip(volume[:-1] / volume.sum(), 1e-9, 1 - 1e-9)


def _describe(start_part: float) -> str:
    return (
        f"Judged by the labels, the scores take {1 - start_part:.0%} from EMS-1L's cut and "
        f"{start_part:.0%} from its smooth start, which counts for more where classes overlap."
    )
