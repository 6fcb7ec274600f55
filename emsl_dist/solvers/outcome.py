"""What every solver leaves: "scores" and "label" on each block, and a report for the driver."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.copies import make_copies_agree
from emsl_dist.solvers.nearest_label import indicate_nearest
from emsl_dist.solvers.seeds import UNLABELLED, Seeds

# Why a solve stopped.
MET_TOLERANCE, HIT_LIMIT, DRIFTED = "met its tolerance", "hit its limit", "met a raised tolerance"


class HeldOut(NamedTuple):
    """Labelled rows, all or a large sample, as seen by fits that were not given their labels."""

    rows: np.ndarray
    values: np.ndarray  # as in Seeds
    probabilities: np.ndarray  # (rows, classes)
    judged: np.ndarray  # like `values`; False where a label could not be spared, and was seen
    weights: np.ndarray  # less for each of a group's many labels


@dataclass
class Report:
    method: str
    n_iter: int = 0
    n_inner_iter: int = 0
    converged: bool = True  # whether every solve met its tolerance
    history: list[dict[str, float]] = field(default_factory=list)
    n_unreached: int = 0  # rows with no path to a label
    n_stalled: int = 0  # rows that the solver did not get to, which took their nearest label
    class_prior: list[float] | None = None
    note: str = ""  # a choice that the solver made and the user should hear of
    seconds: dict[str, float] = field(default_factory=dict)
    stopped: dict[str, str] = field(default_factory=dict)  # why, for each solve
    caution: str = ""  # a reason not to rely on the result
    trust: dict[str, float] = field(default_factory=dict)  # the weight of each source of evidence
    thresholds: list[float] | None = None  # for each finding, if not 0.5
    accuracy: float | None = None  # an estimate for the unlabelled rows
    n_rejected: int = 0  # novel rows that were given no label
    held_out: HeldOut | None = field(default=None, repr=False)
    model: dict[str, np.ndarray] = field(default_factory=dict, repr=False)  # for new samples

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Report(**state)))  # an older release's pickle lacks some fields

    def as_json(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("held_out", "model")}

    def tell_stop(self, solve: str, converged: bool, otherwise: str = HIT_LIMIT) -> None:
        self.stopped[solve] = MET_TOLERANCE if converged else otherwise
        self.converged &= bool(converged)

    def tell_trust(self, trust: dict[str, float], judged: np.ndarray) -> None:
        n_judged = int(judged.reshape(len(judged), -1).any(axis=1).sum())
        basis = f"from {n_judged:,} held-out labels" if n_judged else "fixed, as labels are too few"
        weights = ", ".join(f"{name} {weight:.2f}" for name, weight in trust.items())
        self.trust, self.note = trust, f"Weights of the evidence, {basis}: {weights}."


def publish(
    team: Team, seeds: Seeds, evidence: Callable[[Block], np.ndarray], report: Report
) -> Report:
    """Turn each row's evidence for the classes into a distribution and a label.

    Needs "reached". Rows with no path to a label get a uniform distribution and no label.
    """

    def stalled(block: Block) -> np.ndarray:
        return block["reached"] & ~block["scores"].any(axis=1)

    def begin(block: Block) -> np.ndarray:
        scores = block.put("scores", np.fmax(evidence(block), 0, dtype=np.float32))
        scores[~block["reached"]] = 0
        nodes, classes = seeds.within(block)
        scores[nodes] = 0
        scores[nodes, classes] = 1
        return np.array([np.sum(~block["reached"]), np.sum(stalled(block))])

    def fill(block: Block) -> None:
        nodes = np.flatnonzero(stalled(block))
        block["scores"][nodes] = block["nearest.class"][nodes, : seeds.n_classes]
        block.drop("nearest.class")

    def finish(block: Block) -> None:
        scores, is_given = block["scores"], np.zeros((block.n_rows, 1), bool)
        scores[~block["reached"]] = 1
        scores /= scores.sum(axis=1, keepdims=True)
        is_given[seeds.within(block)[0]] = True
        make_copies_agree(block, scores, is_given)
        labels = np.where(block["reached"], scores.argmax(axis=1), UNLABELLED)
        block.put("label", labels.astype(np.int32))

    report.n_unreached, report.n_stalled = team.count(begin).tolist()
    if report.n_stalled:
        indicate_nearest(team, seeds, "nearest.class")
        team.each(fill)
    team.each(finish)
    return report


def decide(
    scores: np.ndarray, multilabel: bool, thresholds: Sequence[float] | np.ndarray | None = None
) -> np.ndarray:
    """Labels from scores. A row that favours no class gets none."""
    if multilabel:
        return (scores > np.asarray(0.5 if thresholds is None else thresholds)).astype(np.int8)
    return np.where(
        (np.ptp(scores, axis=1) > 0) | (scores.shape[1] == 1), scores.argmax(axis=1), UNLABELLED
    )


def confidence(
    scores: np.ndarray, multilabel: bool, labels: np.ndarray | None = None
) -> np.ndarray:
    """The probability of a row's label or, among several, that of its least certain answer."""
    if not multilabel:
        return scores.max(axis=1)
    is_present = scores > 0.5 if labels is None else np.where(labels < 0, scores > 0.5, labels)
    return np.where(is_present, scores, 1 - scores).min(axis=1)
