"""Classification by the 1-Laplacian flow, under the label constraints of equation (13)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from emsl_dist.limits import check_number
from emsl_dist.runtime.arrays import BlockArray, EdgeField, Field
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team, Values
from emsl_dist.solvers.blend import blend, probabilities
from emsl_dist.solvers.components import reached_from
from emsl_dist.solvers.flow import FlowSettings, centre, run_flow
from emsl_dist.solvers.outcome import Outcome, Report, publish
from emsl_dist.solvers.partitions import winners
from emsl_dist.solvers.primal_dual import Bounds, PrimalDual
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.start import ROUGH_TOL, TOL, find_start

_REFIT_TOL, _REFIT_INNER_ITER = 2e-2, 10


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


class Trace(NamedTuple):
    """Where a fit's stages ended, for the next fit to start from."""

    potentials: BlockArray
    at_start: BlockArray | None = None  # each node's class; this and the rest only if the flow ran
    at_end: BlockArray | None = None
    dual: EdgeField | None = None


class Cut:
    """The stages of EMS-1L, for programs that decide between them whether to go on."""

    def __init__(
        self, team: Team, seeds: Seeds, settings: EMS1LSettings, keeps_trace: bool = False
    ) -> None:
        self.team, self.seeds, self.settings = team, seeds, settings
        self.reached = reached_from(team, seeds.rows)
        self.start, self.potentials = BlockArray(), BlockArray()
        self.u, self.dual = Field(seeds.n_classes), EdgeField(seeds.n_classes)
        self.report = Report("ems1l")
        self.start_part = 1.0  # of the scores
        self.trace: Trace | None = None
        self._keeps_trace = keeps_trace

    @property
    def arrays(self) -> dict[str, BlockArray]:
        """What a checkpoint of the flow holds."""
        return {"start": self.start, "u": self.u, "dual": self.dual}

    def find_start(
        self, saver: Saver | None, tol: float = TOL, guess: BlockArray | None = None
    ) -> None:
        prior = self.settings.class_prior
        given = None if prior is None else np.array(prior)
        start = find_start(self.team, self.seeds, self.reached, given, saver, tol, guess)
        self.potentials = start.potentials
        self.start, self.report.class_prior = start.scores, start.shares.tolist()
        self.report.tell_stop("start", start.converged)
        self.trace = Trace(start.potentials) if self._keeps_trace else None

    def begin_flow(self, classes: Values | None = None) -> None:
        """Set u to the nodes' classes, which by default are those of the start."""
        n_classes, classes = self.seeds.n_classes, classes or self._classes_at_start

        def begin(block: Block) -> None:
            indicator = np.full((block.n_rows, n_classes), -1 / n_classes, np.float32)
            indicator[np.arange(block.n_rows), classes(block)] += 1
            self.u[block] = indicator * (block.degree * self.start[block].any(axis=1))[:, None]

        self.potentials = BlockArray()  # which makes room for the flow
        self.team.each(begin)
        centre(self.team, self.u)

    def flow(self, after_step: Callable[[], None] = lambda: None) -> None:
        team, seeds, settings = self.team, self.seeds, self.settings
        bounds = partial(label_bounds, seeds, settings.epsilon)
        solver = PrimalDual(team, self.u, True, bounds, dual=self.dual)
        shares = _volume_shares(team, seeds, self.start, self.reached)
        run_flow(solver, shares, settings, self.report, after_step)
        if self.trace:
            at_end = team.map(lambda block: winners(self.u[block], seeds, block))
            at_start = team.map(self._classes_at_start)
            self.trace = Trace(self.trace.potentials, at_start, at_end, self.dual)

    def blend(self, start_part: float | None = None) -> None:
        """Mix the flow's classes into `start`."""
        if self.report.n_iter:
            arrays = self.start, self.u, self.reached
            self.start_part = blend(self.team, self.seeds, *arrays, start_part)
            self.report.note = _describe(self.start_part)

    def follow(self, trace: Trace | None, start_part: float) -> None:
        """Run all stages from where an earlier fit's ended. With a part of 1, skip the flow.

        Nodes whose start is as before keep the class that the flow gave them, so only the borders
        that have moved are left to settle, in one short step.
        """
        if trace:
            self.find_start(None, _REFIT_TOL, trace.potentials)
        else:
            self.find_start(None, ROUGH_TOL if start_part == 1 else TOL)
        if start_part == 1:
            return
        if trace and trace.at_start and trace.at_end and trace.dual:
            before, after, self.dual = trace.at_start, trace.at_end, trace.dual

            def classes(block: Block) -> np.ndarray:
                now = self._classes_at_start(block)
                return np.where(now == before[block], after[block], now)

            self.settings = replace(self.settings, max_iter=1, inner_iter=_REFIT_INNER_ITER)
            self.begin_flow(classes)
        else:
            self.begin_flow()
        self.flow()
        self.blend(start_part)

    def release(self) -> None:
        """Free the arrays."""
        del self.potentials, self.start, self.u, self.dual

    def publish(self) -> Outcome:
        """Return the outcome of `start` as it stands."""
        chances = partial(_probabilities, self.start)
        return publish(self.team, self.seeds, chances, self.reached, self.report)

    def _classes_at_start(self, block: Block) -> np.ndarray:
        return winners(self.start[block], self.seeds, block)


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
