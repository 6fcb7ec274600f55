"""Classification by the 1-Laplacian flow, under the label constraints of equation (13)."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from emsl_dist.limits import check_number
from emsl_dist.runtime.arrays import BlockArray, EdgeField, Field
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.blend import blend, probabilities
from emsl_dist.solvers.components import reached_from
from emsl_dist.solvers.flow import FlowSettings, centre, run_flow
from emsl_dist.solvers.outcome import Outcome, Report, publish
from emsl_dist.solvers.partitions import winners
from emsl_dist.solvers.primal_dual import Bounds, PrimalDual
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


def classify(team: Team, seeds: Seeds, settings: EMS1LSettings, saver: Saver) -> Outcome:
    reached = reached_from(team, seeds.rows)
    start, u, report = _flow_from_start(team, seeds, reached, settings, saver)
    if not settings.blend:
        # The paper's soft labels: the positive parts of u, normalised.
        return replace(publish(team, seeds, u.__getitem__, reached, report), raw=u)
    if report.n_iter:
        report.note = _describe(blend(team, seeds, start, u, reached))
    return publish(team, seeds, lambda block: probabilities(start[block]), reached, report)


def _flow_from_start(
    team: Team, seeds: Seeds, reached: BlockArray, settings: EMS1LSettings, saver: Saver
) -> tuple[BlockArray, Field, Report]:
    """The start's scores, and where the flow ends."""
    n_classes = seeds.n_classes
    start, u, dual = BlockArray(), Field(n_classes), EdgeField(n_classes)

    def begin(block: Block) -> None:
        indicator = np.full((block.n_rows, n_classes), -1 / n_classes, np.float32)
        indicator[np.arange(block.n_rows), winners(start[block], seeds, block)] += 1
        u[block] = indicator * (block.degree * start[block].any(axis=1))[:, None]

    def save() -> None:
        saver.offer("flow", vars(report), start=start, u=u, dual=dual)

    if saved := saver.restore("flow", start=start, u=u, dual=dual):
        report = Report(**saved)
    else:
        given = None if settings.class_prior is None else np.array(settings.class_prior)
        start, shares, converged = find_start(team, seeds, reached, given, saver)
        report = Report("ems1l", class_prior=shares.tolist())
        report.tell_stop("start", converged)
        team.each(begin)
        centre(team, u)
        save()

    solver = PrimalDual(team, u, True, partial(label_bounds, seeds, settings.epsilon), dual=dual)
    run_flow(solver, _volume_shares(team, seeds, start, reached), settings, report, save)
    return start, u, report


def _volume_shares(team: Team, seeds: Seeds, start: BlockArray, reached: BlockArray) -> np.ndarray:
    """The start's class sizes as H counts them: by degree, and out of the whole graph."""

    def volumes(block: Block) -> np.ndarray:
        classes = np.where(reached[block], winners(start[block], seeds, block), seeds.n_classes)
        return np.bincount(classes, block.degree, seeds.n_classes + 1)

    volume = team.sum(volumes)
    return np.clip(volume[:-1] / volume.sum(), 1e-9, 1 - 1e-9)


def _describe(start_part: float) -> str:
    return (
        f"Judged by the labels, the scores take {1 - start_part:.0%} from EMS-1L's cut and "
        f"{start_part:.0%} from its smooth start, which counts for more where classes overlap."
    )
