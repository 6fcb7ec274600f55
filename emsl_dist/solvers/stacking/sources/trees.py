"""A random forest on a table's own columns, from scikit-learn's trees.

Each fold has a small forest that did not see it, and those five together are the forest of all the
labels. So no tree is grown twice, and only the last forest has to predict the rows with no label.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logit

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import agreed, agreed_each
from emsl_dist.solvers.linear import MOST_FEATURES
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.stacking.folds import N_FOLDS, Folds, LeftOut, look_up
from emsl_dist.solvers.stacking.source import BatchSource, Training
from emsl_dist.solvers.stacking.sources.logistic import capped_by_class

Rows = Callable[[Block], np.ndarray]
Screen = Callable[[np.ndarray, np.ndarray], np.ndarray]

# The trees of a fold. With few labels they count for little, and with many rows they cost most.
_FEWEST_TREES, _MOST_TREES, _LABELS_PER_TREE, _MANY_ROWS = 5, 20, 6, 2**17
_FITTED_LABELS, _MOST_CLASSES = 30_000, 128
_MOST_DRAWS, _DRAWN_VALUES = 5000, 2**17  # of one tree: its rows, and its rows × classes
_LEAST_LEAF_OF_FINDINGS, _TRUST_OF_FINDINGS = 3, 0.3
_SMOOTHING = 0.1  # so few trees cannot rule a class out
_ROWS_AT_ONCE = 4096


class Trees(BatchSource):
    """A random forest as a source. No other source can build on it.

    `rows` gives a block's (nodes, columns) features. `screen` takes a fold's features and labels,
    and returns a mask of the features to split on.
    """

    is_stateless = True

    def __init__(
        self,
        team: Team,
        labels: Folds,
        rows: Rows,
        name: str = "trees",
        prior_trust: float = 0.0,
        screen: Screen | None = None,
    ) -> None:
        self.screen = screen
        self.name, self.prior_trust, self.labels, self.rows = name, prior_trust, labels, rows
        self._labelled = team.map(lambda block: rows(block)[block.locate(labels.rows)[1]])
        if labels.seeds.multilabel:
            self._positions = labels.sample(_FITTED_LABELS)
            self._weights = labels.weights[self._positions]
        else:
            self._positions, self._weights = capped_by_class(labels, _FITTED_LABELS)
        self._features = look_up(team, labels, self._labelled, self._positions)
        most = _MOST_TREES // 2 if team.n_rows > _MANY_ROWS else _MOST_TREES
        self._n_trees = int(np.clip(len(labels.rows) // _LABELS_PER_TREE, _FEWEST_TREES, most))
        self._forests: dict[LeftOut, _Forest] = {}

    @staticmethod
    def suit(seeds: Seeds) -> bool:
        """Return whether a forest of these labels is of bounded size, and can be judged at all."""
        is_judged = seeds.multilabel or seeds.counts.max() > 1
        return bool(is_judged and seeds.buckets is None and seeds.n_classes <= _MOST_CLASSES)

    def predict_together(
        self, trainings: Sequence[Training], inputs: Sequence[Sequence[BlockArray]]
    ) -> list[BlockArray]:
        team, each_fold = trainings[0].team, [(fold,) for fold in range(N_FOLDS)]
        needed = [[t.left_out] if t.left_out else each_fold for t in trainings]
        lacking = sorted({left_out for some in needed for left_out in some} - set(self._forests))
        grown = agreed_each(team, [partial(self._grow, left_out) for left_out in lacking])
        self._forests |= dict(zip(lacking, grown, strict=True))
        return [
            team.map(partial(self._table, training, [self._forests[key] for key in some]))
            for training, some in zip(trainings, needed, strict=True)
        ]

    def _grow(self, left_out: LeftOut) -> "_Forest":
        kept = self.labels.taught(left_out)[self._positions]
        seeds = self.labels.seeds.subset(self._positions[kept])
        features = self._features[kept]
        if self.screen:  # a constant feature is never split on
            features = features * self.screen(features, seeds.values)
        return _Forest(features, seeds, self._weights[kept], self._n_trees, left_out)

    def _table(self, training: Training, forests: list["_Forest"], block: Block) -> np.ndarray:
        """Within a fold, only the labels that were left out are predicted."""
        seeds, nodes = self.labels.seeds, np.arange(block.n_rows)
        if training.left_out:
            which, nodes = block.locate(self.labels.rows)
            is_left_out = ~training.taught[which]
            nodes, rows = nodes[is_left_out], self._labelled[block][is_left_out]
        else:
            rows = self.rows(block)
        table = np.zeros((block.n_rows, seeds.n_classes), np.float32)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            table[nodes[some]] = np.mean([forest.predict(rows[some]) for forest in forests], axis=0)
        if not seeds.multilabel:
            return (1 - _SMOOTHING) * table + np.float32(_SMOOTHING / seeds.n_classes)
        usual = _prevalence(training.seeds)
        chances = np.clip(usual + (1 - _SMOOTHING) * table, usual / 20, 1 - (1 - usual) / 20)
        return (logit(chances) - logit(usual)).astype(np.float32)


class _Forest:
    """Predicts the classes' probabilities, or each finding's departure from its prevalence."""

    def __init__(
        self,
        features: np.ndarray,
        seeds: Seeds,
        weights: np.ndarray,
        n_trees: int,
        left_out: LeftOut,
    ) -> None:
        import sklearn  # a second to import
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        self.trees: list[Any] = []
        self.columns: slice | np.ndarray  # those that the trees predict
        self.scale = np.ones(seeds.n_classes, np.float32)
        if seeds.multilabel:
            usual, is_known = _prevalence(seeds), seeds.values >= 0
            deviation = np.sqrt(usual * (1 - usual))
            targets, self.columns = is_known * (seeds.values - usual) / deviation, slice(None)
            self.scale = deviation * len(targets) / np.maximum(is_known.sum(axis=0), 1)
            new_tree = partial(DecisionTreeRegressor, min_samples_leaf=_LEAST_LEAF_OF_FINDINGS)
        else:
            self.columns, targets = np.unique(seeds.values, return_inverse=True)
            new_tree = partial(DecisionTreeClassifier)
        n_draws = min(len(targets), _MOST_DRAWS, _DRAWN_VALUES // seeds.n_classes)
        rng = np.random.RandomState([0, *left_out])
        # scikit-learn warns if there are under two rows a class. Rows of weight 0 change no tree.
        n_rows = len(targets)
        if not seeds.multilabel and 2 * len(np.unique(targets)) > n_rows:
            features, targets = np.tile(features, (2, 1)), np.tile(targets, 2)
            weights = np.pad(weights, (0, n_rows))
        features = np.ascontiguousarray(features, np.float32)
        # On few labels, scikit-learn's checks take longer than the trees.
        with sklearn.config_context(skip_parameter_validation=True):
            for _ in range(n_trees if n_draws else 0):
                uses = np.bincount(rng.randint(n_rows, size=n_draws), minlength=len(targets))
                tree = new_tree(max_features="sqrt", random_state=rng.randint(2**31 - 1))
                tree.fit(features, targets, uses * weights.astype(float), check_input=False)
                self.trees.append(tree.tree_)

    def predict(self, rows: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(rows, np.float32)
        means = np.zeros((len(rows), len(self.scale)))
        if self.trees:
            total = sum(tree.predict(rows).reshape(len(rows), -1) for tree in self.trees)
            means[:, self.columns] = total / len(self.trees)
        return means * self.scale


def table_trees(team: Team, labels: Folds) -> Trees | None:
    """Return trees on the columns of the graph's features, or None unless those are a table.

    Embeddings and wide data are none. Where a table was projected, the projection is undone.
    """
    if not Trees.suit(labels.seeds) or not team.store.has("features"):
        return None
    back = agreed(team, lambda: _back_to_columns(team))
    if back is None:
        return None
    rows = (lambda block: block.features() @ back) if back.size else Block.features
    return Trees(team, labels, rows, prior_trust=_TRUST_OF_FINDINGS * labels.seeds.multilabel)


def _back_to_columns(team: Team) -> np.ndarray | None:
    """Return the matrix from stored features to a table's columns, or None for no table.

    It is empty if they are the same.
    """
    model, reading = team.store.read_model(), team.store.manifest["settings"].get("reading", {})
    lengths, components = model.get("lengths", np.zeros(1)), model["components"]
    is_embedding = "origin" in reading or model["unit_input"] or np.allclose(lengths, 1, atol=2e-3)
    if "encoder" not in reading and (is_embedding or len(model["offset"]) >= MOST_FEATURES):
        return None
    return np.linalg.pinv(components).astype(np.float32) if components.size else components


def _prevalence(seeds: Seeds) -> np.ndarray:
    """Return each finding's prevalence, smoothed so that it is never 0 or 1."""
    return (seeds.counts + 0.5) / ((seeds.values >= 0).sum(axis=0) + 1)
