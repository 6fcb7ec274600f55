"""What every solver returns: scores and labels on the blocks, and a report for the driver."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from emsl_dist.errors import counted
from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team, Values
from emsl_dist.solvers.copies import make_copies_agree
from emsl_dist.solvers.nearest_label import nearest_classes
from emsl_dist.solvers.seeds import UNLABELLED, Seeds
from emsl_dist.solvers.views import copies_may_differ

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
    """What a fit tells the driver. It is small, and `as_json` of it goes into the run's record."""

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
    undecided: list[int] = field(default_factory=list)  # findings that are unknown unless given
    accuracy: float | None = None  # an estimate for the unlabelled rows
    n_rejected: int = 0  # novel rows that were given no label
    shortlisted: bool = False  # whether each row has scores for only its best few classes
    hints: list[dict[str, Any]] = field(default_factory=list)  # coverage and accuracy of each
    views: list[dict[str, Any]] = field(default_factory=list)  # what each further view adds
    refitted: bool = False  # whether it went on from an earlier fit
    held_out: HeldOut | None = field(default=None, repr=False)
    model: dict[str, np.ndarray] = field(default_factory=dict, repr=False)  # for new samples

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Report(**state)))  # an older release's pickle lacks some fields

    def as_json(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("held_out", "model")}

    def for_new_samples(self) -> dict[str, np.ndarray]:
        """Return the arrays of `model`, and any "thresholds"."""
        return self.model | ({"thresholds": np.array(self.thresholds)} if self.thresholds else {})

    def tell_stop(self, solve: str, converged: bool, otherwise: str = HIT_LIMIT) -> None:
        """Record why a solve stopped."""
        self.stopped[solve] = MET_TOLERANCE if converged else otherwise
        self.converged &= bool(converged)

    def tell_trust(self, trust: dict[str, float], judged: np.ndarray) -> None:
        """Record the stacking weights, with a note for the user. `judged` is as in `HeldOut`."""
        n_judged = int(judged.reshape(len(judged), -1).any(axis=1).sum())
        basis = f"chosen by {counted(n_judged, 'held-out label')}"
        if not n_judged:
            basis = "fixed, as too few labels can be held out"
        weights = ", ".join(f"{name} {weight:.2f}" for name, weight in trust.items())
        self.trust, self.note = trust, f"How much each model counts, {basis}: {weights}."


@dataclass
class Outcome:
    """Each array has a row for each node."""

    report: Report
    label: BlockArray
    scores: BlockArray
    reached: BlockArray  # whether there is a path to a label
    raw: BlockArray | None = None  # the solver's own variable, before the labels are put in
    doubt: BlockArray | None = None  # the chance that a given label is wrong; NaN with none
    novelty: BlockArray | None = None
    classes: BlockArray | None = None  # of the scores, if the report says `shortlisted`

    def arrays(self) -> dict[str, BlockArray]:
        return {name: part for name, part in vars(self).items() if isinstance(part, BlockArray)}


def publish(
    team: Team, seeds: Seeds, evidence: Values, reached: BlockArray, report: Report
) -> Outcome:
    """Turn each row's evidence for the classes into a distribution and a label.

    Rows with no path to a label get a uniform distribution and no label.
    """

    def begin(block: Block) -> np.ndarray:
        table = np.fmax(evidence(block), 0, dtype=np.float32)
        table[~reached[block]] = 0
        nodes, classes = seeds.within(block)
        table[nodes] = 0
        table[nodes, classes] = 1
        return table

    def stalled(block: Block) -> np.ndarray:
        return np.flatnonzero(reached[block] & ~scores[block].any(axis=1))

    def fill(block: Block) -> None:
        nodes = stalled(block)
        scores[block][nodes, nearest[block][nodes]] = 1

    def finish(block: Block) -> np.ndarray:
        table, is_given = scores[block], np.zeros((block.n_rows, 1), bool)
        table[~reached[block]] = 1
        table /= table.sum(axis=1, keepdims=True)
        is_given[seeds.within(block)[0]] = True
        if not copies_may_differ(report.trust):
            make_copies_agree(block, table, is_given)
        return np.where(reached[block], table.argmax(axis=1), UNLABELLED).astype(np.int32)

    scores = team.map(begin)
    counts = team.sum(lambda block: np.array([np.sum(~reached[block]), len(stalled(block))]))
    report.n_unreached, report.n_stalled = counts.tolist()
    if report.n_stalled:
        nearest = nearest_classes(team, seeds)
        team.each(fill)
    return Outcome(report, team.map(finish), scores, reached)


def decide(
    scores: np.ndarray, multilabel: bool, thresholds: Sequence[float] | np.ndarray | None = None
) -> np.ndarray:
    """Return each row's class or findings. A row that favours no class gets none."""
    if multilabel:
        return (scores > np.asarray(0.5 if thresholds is None else thresholds)).astype(np.int8)
    return np.where(
        (np.ptp(scores, axis=1) > 0) | (scores.shape[1] == 1), scores.argmax(axis=1), UNLABELLED
    )


def confidence(
    scores: np.ndarray, multilabel: bool, labels: np.ndarray | None = None
) -> np.ndarray:
    """Return the probability of each row's label, or of its least certain finding."""
    if not multilabel:
        return scores.max(axis=1)
    is_present = scores > 0.5 if labels is None else np.where(labels < 0, scores > 0.5, labels)
    return np.where(is_present, scores, 1 - scores).min(axis=1)
