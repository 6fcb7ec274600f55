"""A random forest as plain arrays, so that a model holds no pickle."""

from typing import NamedTuple, Self

import numpy as np

from emsl_dist.portable.prototypes import FEWEST_MEMBERS

_TREES, _MOST_LEAVES, _MOST_VALUES = 16, 512, 2**18
_ROWS_PER_TREE, _TRIED_SHARE = 15_000, 0.4


class Forest(NamedTuple):
    """The splits of all the trees lie end to end. A child or a root of -1 - i is leaf i."""

    roots: np.ndarray
    columns: np.ndarray
    thresholds: np.ndarray  # a row goes to the second child if its value is greater
    children: np.ndarray  # (splits, 2)
    leaves: np.ndarray  # (leaves, classes)

    @classmethod
    def fit(cls, rows: np.ndarray, targets: np.ndarray) -> Self:
        """Return the regression of (rows, classes) targets. Each leaf is a mean of several rows."""
        from sklearn.ensemble import RandomForestRegressor  # which only teaching needs

        n_classes = targets.shape[1]
        forest = RandomForestRegressor(
            _TREES,
            min_samples_leaf=FEWEST_MEMBERS,
            max_features=_TRIED_SHARE,
            max_leaf_nodes=min(_MOST_LEAVES, _MOST_VALUES // (_TREES * n_classes)),
            max_samples=min(len(rows), _ROWS_PER_TREE),
            random_state=0,
        ).fit(rows, targets if n_classes > 1 else targets[:, 0])
        parts, n_splits, n_leaves = [], 0, 0
        for tree in (estimator.tree_ for estimator in forest.estimators_):
            is_leaf = tree.children_left < 0
            names = np.where(
                is_leaf, -n_leaves - np.cumsum(is_leaf), n_splits + np.cumsum(~is_leaf) - 1
            ).astype(np.int32)
            children = names[np.column_stack([tree.children_left, tree.children_right])[~is_leaf]]
            splits = tree.feature[~is_leaf].astype(np.int32), tree.threshold[~is_leaf], children
            parts.append((names[:1], *splits, tree.value[is_leaf, :, 0].astype(np.float32)))
            n_splits, n_leaves = n_splits + len(children), n_leaves + int(is_leaf.sum())
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Return the mean of each row's leaves, of shape (rows, classes)."""
        places = np.tile(self.roots, len(rows))
        moving = np.flatnonzero(places >= 0)
        while len(moving):
            splits = places[moving]
            values = rows[moving // len(self.roots), self.columns[splits]]
            places[moving] = self.children[splits, (values > self.thresholds[splits]).view(np.int8)]
            moving = moving[places[moving] >= 0]
        return self.leaves[-1 - places.reshape(len(rows), len(self.roots))].mean(axis=1)
