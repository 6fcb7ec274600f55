"""Out-of-fold predictions for the voted rows, which EM uses as their prior."""

from functools import partial
from typing import NamedTuple

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.runtime.wide import WideGraph
from emsl_dist.solvers.distributions import log_evidence
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.shortlist.buckets import deal_buckets
from emsl_dist.solvers.stacking.features import LinearFeatures
from emsl_dist.solvers.stacking.folds import N_FOLDS, Folds, LeftOut, look_up
from emsl_dist.solvers.stacking.recipes import FindingStack
from emsl_dist.solvers.stacking.source import Source, Training, predict_all
from emsl_dist.solvers.stacking.sources.fisher import Fisher
from emsl_dist.solvers.stacking.sources.logistic import Logistic
from emsl_dist.solvers.stacking.sources.near_labels import NearLabels
from emsl_dist.solvers.stacking.sources.self_taught import SelfTaught
from emsl_dist.solvers.stacking.sources.spread import Spread

N_CANDIDATES = 10
_LOGISTIC_VALUES = 2**21


class Evidence(NamedTuple):
    """Each voted row's candidate classes: those voted for, then the likeliest others.

    With more classes than candidates, a last column, of class -1, stands for each of the rest.
    A row that is the only label of its class cannot be held out, so its `logs` are 0.
    """

    classes: np.ndarray  # (rows, candidates)
    logs: np.ndarray  # (rows, candidates, sources)


class _TeachingFolds(Folds):
    """Folds that predict all rows, but train only on those that `teaches` marks."""

    def __init__(
        self, seeds: Seeds, copies: tuple[np.ndarray, np.ndarray], teaches: np.ndarray
    ) -> None:
        super().__init__(seeds, copies)
        self.teaches = teaches
        self.folds[teaches] = Folds(seeds.subset(teaches), copies).folds

    def taught(self, left_out: LeftOut) -> np.ndarray:
        taught = super().taught(left_out) & self.teaches
        classes, first = np.unique(self.seeds.own_classes, return_index=True)
        taught[first[~np.isin(classes, self.seeds.own_classes[taught])]] = True
        return taught


def class_evidence(
    team: Team, seeds: Seeds, teaches: np.ndarray, voted: np.ndarray, in_buckets: bool
) -> Evidence:
    """Return the evidence on the rows of `seeds`, from the labels of those that `teaches` marks.

    `voted` is (rows, at most N_CANDIDATES): the classes voted for, padded with -1.
    """
    n_classes = seeds.n_classes
    seeds = seeds.in_buckets(deal_buckets(team, seeds)) if in_buckets else seeds
    labels = _TeachingFolds(seeds, team.store.read_copies(), teaches)
    sources = _sources(team, labels)
    width = min(n_classes, N_CANDIDATES + 1)
    sizes = {block: len(block.locate(labels.rows)[0]) for block in team.blocks}
    classes = team.map(lambda block: np.zeros((sizes[block], width), np.int32))
    logs = team.map(lambda block: np.zeros((sizes[block], width, len(sources)), np.float32))

    def in_fold(block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        which, nodes = block.locate(labels.rows)
        chosen = labels.folds[which] == fold
        return chosen, which[chosen], nodes[chosen]

    def take(table: BlockArray, block: Block) -> np.ndarray:
        return table[block][in_fold(block)[2]]

    def keep(block: Block) -> None:
        chosen, which, nodes = in_fold(block)
        chances = np.stack([table[block] for table in tables], axis=2)
        shortlist = training.columns.shortlist
        listed = np.arange(n_classes)[None] if shortlist is None else shortlist[block][nodes]
        classes[block][chosen], logs[block][chosen] = _candidates(
            chances, listed, voted[which], n_classes
        )

    is_seen = np.zeros(len(labels.rows), bool)
    for fold in np.unique(labels.folds).tolist():
        team.report("Weighing the votes", fold, N_FOLDS)
        training = Training(team, labels, (fold,))
        tables = [team.map(partial(take, table)) for table in predict_all(sources, training)]
        team.each(keep)
        is_seen |= training.taught & (labels.folds == fold)
    everything = np.arange(len(labels.rows))
    evidence = Evidence(*(look_up(team, labels, part, everything) for part in (classes, logs)))
    evidence.logs[is_seen] = 0
    return evidence


def finding_evidence(team: Team, seeds: Seeds) -> np.ndarray:
    """Return the (rows, findings) log-odds of the rows of `seeds`, less those of the prevalence."""
    stack = FindingStack(team, seeds)
    stacked = stack.fit(BlockArray(), 0, lambda _: None)
    odds = team.map(lambda block: (stacked.held[block] @ stacked.blend.trust).astype(np.float32))
    return look_up(team, stack.labels, odds, np.arange(len(seeds.rows)))


def _sources(team: Team, labels: Folds) -> list[Source]:
    wide, seeds = WideGraph(team), labels.seeds
    near = NearLabels(wide)
    if not team.store.has("features"):
        return [near]
    features = LinearFeatures(team)
    wide.reweigh(features.rows)
    is_large = len(seeds.rows) * seeds.n_own_classes > _LOGISTIC_VALUES
    linear = (
        Fisher(features) if is_large and seeds.buckets is not None else Logistic(labels, features)
    )
    spread = Spread(linear, wide, power=2, alpha=0.7, hops=6)
    taught = SelfTaught(features, near, spread)
    return [near, linear, spread, taught, Spread(taught, wide, power=1, alpha=0.6, hops=4)]


def _candidates(
    chances: np.ndarray, listed: np.ndarray, voted: np.ndarray, n_classes: int
) -> Evidence:
    """Return each row's candidates and their log-probabilities.

    `chances` is (rows, columns, sources), and `listed` gives the class of each column.
    """
    n_rows, n_columns, n_sources = chances.shape
    listed = np.broadcast_to(listed, (n_rows, n_columns))
    if n_classes <= N_CANDIDATES + 1:
        return Evidence(listed, log_evidence(chances))
    # A voted class that is not on the row's shortlist gets a column with no probability.
    is_vote = listed[:, :, None] == voted[:, None, :]
    listed = np.hstack([listed, np.where(is_vote.any(axis=1), -1, voted)])
    chances = np.concatenate([chances, np.zeros((*voted.shape, n_sources), np.float32)], axis=1)
    is_voted = np.hstack([is_vote.any(axis=2), voted >= 0])
    priority = np.where(listed >= 0, chances.mean(axis=2) + is_voted * np.float32(2), -1)
    best = np.argsort(-priority, axis=1, kind="stable")[:, :N_CANDIDATES]
    classes = np.take_along_axis(listed, best, axis=1)
    kept = np.take_along_axis(chances, best[:, :, None], axis=1) * (classes >= 0)[:, :, None]
    rest = np.maximum(1 - kept.sum(axis=1, keepdims=True), 0) / (n_classes - N_CANDIDATES)
    logs = np.log(np.concatenate([kept, rest], axis=1) + np.float32(0.01 / n_classes))
    return Evidence(np.column_stack([classes, np.full(n_rows, -1)]), logs)
