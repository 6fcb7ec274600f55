"""What the workers keep from one fit for the next."""

from dataclasses import replace

import numpy as np

from emsl_dist.runtime.team import Team
from emsl_dist.solvers.auto.settings import AutoSettings, RefitSettings, Weighing
from emsl_dist.solvers.ems1l import Trace
from emsl_dist.solvers.outcome import HeldOut, Report
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.stacking.stack import Stack


class Memory:
    """Its arrays only save time. Without them, as after a lost worker, a refit makes them anew."""

    def __init__(self, team: Team) -> None:
        self.weighing: Weighing | None = None  # of the latest fit that ran its folds
        self.stack: Stack | None = None  # which holds the features and the wide graph in place
        self.trace: Trace | None = None

    @classmethod
    def of(cls, team: Team, settings: AutoSettings) -> "Memory | None":
        """Return the team's memory, if this fit is one of a series."""
        return team.kept(cls) if isinstance(settings, RefitSettings) else None


def take_weighing(team: Team) -> Weighing | None:
    """A program that returns, on the first member, what the latest fit learnt from its folds."""
    memory = team.kept(Memory)
    weighing, memory.weighing = memory.weighing, None
    return None if team.rank else weighing


def given_weighing(settings: AutoSettings, seeds: Seeds) -> Weighing | None:
    """Return the weighing that the settings bring, if it is for as many columns."""
    weighing = settings.weighing if isinstance(settings, RefitSettings) else None
    return weighing if weighing and len(weighing.blend.offset) == seeds.n_classes else None


def weighs(weighing: Weighing, stack: Stack) -> bool:
    """Whether it has a trust for just these sources."""
    return list(weighing.report.trust) == [source.name for source in stack.sources]


def carried_report(weighing: Weighing, seeds: Seeds) -> Report:
    """Return the earlier fit's report, with those of its held-out labels that still stand."""
    held, values = weighing.report.held_out, seeds.own_classes
    assert held
    _, then, now = np.intersect1d(held.rows, seeds.rows, assume_unique=True, return_indices=True)
    is_same = held.values[then] == values[now]
    is_same = is_same.all(axis=1) if seeds.multilabel else is_same
    standing = HeldOut(*(part[then[is_same]] for part in held))
    return replace(weighing.report, held_out=standing, refitted=True, seconds={}, caution="")
