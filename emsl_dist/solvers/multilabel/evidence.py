"""What the graph, the features and a row's group each say about its findings, in log-odds.

Each source leaves two arrays on the blocks: its name holds the evidence from all labels, and
`held_out(name)` the evidence from the labels outside each row's own fold.
"""

import numpy as np
from scipy.special import logit

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.conjugate_gradient import LinearSystem, solve
from emsl_dist.solvers.lgc import LGCSettings
from emsl_dist.solvers.multilabel.labels import N_FOLDS, FoldedLabels
from emsl_dist.solvers.multilabel.ridge import Moments, cross_fit
from emsl_dist.solvers.seeds import UNLABELLED

GRAPH, FEATURES, GROUP = "graph", "features", "group"
_PRIOR_MASS = 0.1  # of the labelled mass that reaches an average row
_ROWS_PER_PRODUCT = 8192


def held_out(name: str) -> str:
    return f"{name}.held_out"


def from_graph(
    team: Team, labels: FoldedLabels, settings: LGCSettings, saver: Saver
) -> tuple[int, bool]:
    """The share of positives in the labels that spread to a row. Returns how the solves went."""
    team.each(lambda block: block.zeros(held_out(GRAPH), (block.n_rows, labels.n_findings)))

    def keep(block: Block) -> None:
        inside = labels.folds_in(block) == fold
        block[held_out(GRAPH)][inside] = block[GRAPH][inside]

    saved = saver.restore("folds") or {"n_done": 0}
    for fold in range(saved["n_done"], N_FOLDS):
        _spread(team, labels, settings, max(settings.tol, 1e-3), fold)
        team.each(keep)
        saver.offer("folds", [held_out(GRAPH)], {"n_done": fold + 1})
    return _spread(team, labels, settings, settings.tol, None)


def _spread(
    team: Team, labels: FoldedLabels, settings: LGCSettings, tol: float, without_fold: int | None
) -> tuple[int, bool]:
    """q = p + T(y − p) / (T m + κ), with T = (1 − α)(D − αW)⁻¹ and m marking known labels."""
    tally, columns = labels.tally(without_fold), slice(labels.n_findings)
    prevalence = tally.prevalence.astype(np.float32)
    prior_mass = (_PRIOR_MASS * np.maximum(tally.known, 1) / team.n_rows).astype(np.float32)
    weights = (1 - settings.alpha) * labels.weights * (labels.folds != without_fold)

    def sources(block: Block) -> np.ndarray:
        which, nodes = block.locate(labels.rows)
        known = labels.values[which] != UNLABELLED
        amounts = known if name == "mass" else labels.residuals(which, prevalence)
        right_side = np.zeros((block.n_rows, labels.n_findings), np.float32)
        right_side[nodes] = weights[which, None] * amounts
        return right_side

    def log_odds(block: Block) -> None:
        mass = np.maximum(block["mass"][:, columns], 0) + prior_mass
        share = np.clip(prevalence + block["excess"][:, columns] / mass, *limits)
        block.put(GRAPH, logit(share) - logit(prevalence))
        block.drop("mass", "excess")

    outcomes = []
    for name in ("mass", "excess"):
        system = LinearSystem(sources, labels.n_findings, settings.alpha)
        outcomes.append(solve(team, system, name, tol, settings.max_iter, "Spreading labels"))
    limits = 1e-3 * prevalence, 1 - 1e-3 * (1 - prevalence)
    team.each(log_odds)
    return max(n_iter for n_iter, _ in outcomes), all(converged for _, converged in outcomes)


def from_features(team: Team, labels: FoldedLabels) -> None:
    """A linear model of the stored components. Only sums leave a block."""
    tally = labels.tally()
    deviation = np.sqrt(tally.prevalence * (1 - tally.prevalence)).astype(np.float32)

    def products(block: Block) -> np.ndarray:
        features = block.features()
        which, nodes = block.locate(labels.rows)
        width = 1 + features.shape[1] + labels.n_findings
        sums = np.zeros((N_FOLDS, width, width))
        for fold in range(N_FOLDS):
            inside = np.flatnonzero(labels.folds[which] == fold)
            for some in np.array_split(inside, len(inside) // _ROWS_PER_PRODUCT + 1):
                residuals = labels.residuals(which[some], tally.prevalence) / deviation
                table = np.column_stack([np.ones(len(some)), features[nodes[some]], residuals])
                sums[fold] += (table.T * labels.weights[which[some]]) @ table
        return sums

    def predict(block: Block) -> None:
        features, folds = block.features(), labels.folds_in(block)
        # A change of s deviations is s / deviation in log-odds while it is small; asinh tames it.
        block.put(FEATURES, np.arcsinh(models[-1].predict(features) / deviation))
        held = block.zeros(held_out(FEATURES), block[FEATURES].shape)
        for fold, model in enumerate(models[:-1]):
            held[folds == fold] = np.arcsinh(model.predict(features[folds == fold]) / deviation)

    # `count` keeps one running total where `sum` would hold every block's matrices at once.
    sums = team.count(products)
    n_features = sums.shape[1] - 1 - labels.n_findings
    coverage = tally.known / labels.weights.sum()
    models = cross_fit([Moments(fold, n_features) for fold in sums], coverage)
    team.each(predict)


def from_groups(team: Team, groups: np.ndarray, source: str) -> None:
    """The mean of another source over each row's group."""
    _average(team, groups, source, GROUP)
    _average(team, groups, held_out(source), held_out(GROUP))


def _average(team: Team, groups: np.ndarray, given: str, name: str) -> None:
    sizes = np.bincount(groups)

    def partial_sums(block: Block) -> tuple[np.ndarray, np.ndarray]:
        shared = sizes[groups[block.rows]] > 1
        present, slots = np.unique(groups[block.rows[shared]], return_inverse=True)
        sums = np.zeros((len(present), block[given].shape[1]), np.float32)
        np.add.at(sums, slots, block[given][shared])
        return present, sums

    def average(block: Block) -> None:
        group = groups[block.rows]
        shared = sizes[group] > 1
        block.put(name, block[given])[shared] = totals[group[shared]] / sizes[group[shared], None]

    pieces = team.gather(partial_sums)
    totals = np.zeros((len(sizes), pieces[0][1].shape[1]), np.float32)
    for present, sums in pieces:
        totals[present] += sums
    team.each(average)
