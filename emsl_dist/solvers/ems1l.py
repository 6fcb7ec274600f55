"""Classification by the 1-Laplacian flow, under the label constraints of equation (13)."""

from collections.abc import Callable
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
    cut = Cut(team, seeds, settings)

    def save() -> None:
        saver.offer("flow", vars(cut.report), **cut.arrays)

    if saved := saver.restore("flow", **cut.arrays):
        cut.report = Report(**saved)
    else:
        cut.find_start(saver)
        cut.begin_flow()
        save()
    cut.flow(save)
    if not settings.blend:
        # The paper's soft labels: the positive parts of u, normalised.
        return replace(publish(team, seeds, cut.u.__getitem__, cut.reached, cut.report), raw=cut.u)
    cut.blend()
    return cut.publish()


class Cut:
    """The stages of EMS-1L, for programs that decide between them whether to go on."""

    def __init__(self, team: Team, seeds: Seeds, settings: EMS1LSettings) -> None:
        self.team, self.seeds, self.settings = team, seeds, settings
        self.reached = reached_from(team, seeds.rows)
        self.start = BlockArray()
        self.u, self.dual = Field(seeds.n_classes), EdgeField(seeds.n_classes)
        self.report = Report("ems1l")

    @property
    def arrays(self) -> dict[str, BlockArray]:
        """What a checkpoint of the flow holds."""
        return {"start": self.start, "u": self.u, "dual": self.dual}

    def find_start(self, saver: Saver) -> None:
        prior = self.settings.class_prior
        given = None if prior is None else np.array(prior)
        self.start, shares, converged = find_start(
            self.team, self.seeds, self.reached, given, saver
        )
        self.report.class_prior = shares.tolist()
        self.report.tell_stop("start", converged)

    def begin_flow(self) -> None:
        """Set u to the start's classes."""
        seeds, start = self.seeds, self.start

        def begin(block: Block) -> None:
            indicator = np.full((block.n_rows, seeds.n_classes), -1 / seeds.n_classes, np.float32)
            indicator[np.arange(block.n_rows), winners(start[block], seeds, block)] += 1
            self.u[block] = indicator * (block.degree * start[block].any(axis=1))[:, None]

        self.team.each(begin)
        centre(self.team, self.u)

    def flow(self, after_step: Callable[[], None]) -> None:
        team, seeds, settings = self.team, self.seeds, self.settings
        bounds = partial(label_bounds, seeds, settings.epsilon)
        solver = PrimalDual(team, self.u, True, bounds, dual=self.dual)
        shares = _volume_shares(team, seeds, self.start, self.reached)
        run_flow(solver, shares, settings, self.report, after_step)

    def blend(self) -> None:
        """Mix the flow's classes into `start`."""
        if self.report.n_iter:
            part = blend(self.team, self.seeds, self.start, self.u, self.reached)
            self.report.note = _describe(part)

    def release(self) -> None:
        """Free the arrays."""
        del self.start, self.u, self.dual

    def publish(self) -> Outcome:
        """Return the outcome of `start` as it stands."""
        chances = partial(_probabilities, self.start)
        return publish(self.team, self.seeds, chances, self.reached, self.report)


def _probabilities(scores: BlockArray, block: Block) -> np.ndarray:
    return probabilities(scores[block])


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
