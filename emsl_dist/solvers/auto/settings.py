"""The choices of the default method, and what a refit takes over from an earlier fit."""

from dataclasses import dataclass
from typing import NamedTuple

from emsl_dist.limits import check_number
from emsl_dist.solvers.outcome import Report
from emsl_dist.solvers.stacking.trust import Blend


@dataclass(frozen=True)
class AutoSettings:
    class_prior: tuple[float, ...] | None = None
    sensitivity: float | None = None  # what each finding's threshold aims at; else the best F1
    reject_novel: bool = False
    score_novelty: bool = False

    def __post_init__(self) -> None:
        if self.sensitivity is not None:
            check_number("sensitivity", self.sensitivity, 0, 1)


class Weighing(NamedTuple):
    """What a fit learnt from its folds. It holds for any workers, and after appends."""

    blend: Blend
    start_part: float  # of the flow's scores, which came from its start; 1 if the flow did not run
    report: Report


@dataclass(frozen=True)
class RefitSettings(AutoSettings):
    """The workers keep their state for the next fit. With a `weighing`, this one runs no folds."""

    weighing: Weighing | None = None
