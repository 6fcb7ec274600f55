"""The rows that are likeliest to be of one class, from examples of it and of other classes.

With features, this is kernel ridge regression of the answers, in the space of the linear models.
A text that describes the class counts as one more example. With no features, the answers are spread
along the graph's edges.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from emsl_dist.active.propagator import Impulses, Propagator
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import agreed, gather_rows, is_sampled
from emsl_dist.solvers.stacking.features import LinearFeatures
from emsl_dist.solvers.stacking.sources.names import in_space

Score = Callable[[Block, np.ndarray], np.ndarray]  # of some of a block's nodes

_MOST_EXAMPLES = 256  # of the class, and as many of other classes
_RIDGE = 0.2
_NEAR_PAIRS = 0.01  # the kernel falls to a half at the distance of this share of all pairs
_SAMPLED_ROWS = 1000
_ROWS_AT_ONCE = 4096
_WALK = Propagator(0.9, 16)


class Search(NamedTuple):
    n: int
    examples: np.ndarray  # rows of the class
    others: np.ndarray  # rows that are known not to be of it
    closed: np.ndarray  # rows to leave out
    texts: np.ndarray | None = None  # embedded descriptions, in the columns of the user's features


def likeliest(team: Team, search: Search) -> np.ndarray:
    """Return the `search.n` open rows with the highest scores, best first."""

    def open_nodes(block: Block) -> np.ndarray:
        return np.delete(np.arange(block.n_rows), block.locate(search.closed)[1])

    by = _by_features if team.store.has("features") else _by_edges
    return _highest(team, by(team, search), open_nodes, search.n)


class _Kernel:
    """k(x, y) = 1 / (1 + ‖x − y‖² / width). Its heavy tail still ranks the rows that are far."""

    def __init__(self, team: Team) -> None:
        self.features = LinearFeatures(team)
        rate = _SAMPLED_ROWS / team.n_rows
        sample = gather_rows(team, lambda b: is_sampled(b, rate), self.features.rows.__getitem__)
        self.width = agreed(team, lambda: _near_distance(sample))

    def between(self, points: np.ndarray, others: np.ndarray) -> np.ndarray:
        return self.width / (self.width + _squared_distances(points, others))

    def expansion(self, points: np.ndarray, weights: np.ndarray) -> Score:
        """Return the score Σ weight · k(point, row)."""

        def score(block: Block, nodes: np.ndarray) -> np.ndarray:
            rows = self.features.rows[block]
            pieces = np.array_split(nodes, len(nodes) // _ROWS_AT_ONCE + 1)
            return np.concatenate([self.between(rows[piece], points) @ weights for piece in pieces])

        return score


def _by_features(team: Team, search: Search) -> Score:
    kernel = team.kept(_Kernel)
    features, step = kernel.features, len(search.examples) // _MOST_EXAMPLES + 1
    points = features.at(search.examples[::step])
    texts = search.texts
    if texts is not None:
        directions = agreed(team, lambda: in_space(team, features.space, texts).T)
        lengths = np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-30)
        points = np.vstack([points, (directions / lengths).astype(np.float32)])
    n_examples, others = len(points), search.others
    if len(others) > _MOST_EXAMPLES:  # those that look most like the class teach the most
        likeness = kernel.expansion(points, np.ones(n_examples, np.float32))
        others = _highest(team, likeness, lambda b: b.locate(search.others)[1], _MOST_EXAMPLES)
    points = np.vstack([points, features.at(others)])

    def regress() -> np.ndarray:
        gram = kernel.between(points, points) + _RIDGE * np.eye(len(points))
        return np.linalg.solve(gram, np.arange(len(points)) < n_examples).astype(np.float32)

    return kernel.expansion(points, agreed(team, regress))


def _by_edges(team: Team, search: Search) -> Score:
    """Return the score: the examples' reach, times their share of the reach of all the answers."""
    rows = np.concatenate([search.examples, search.others])
    is_other = np.arange(len(rows)) >= len(search.examples)
    reach = _WALK.apply(team, Impulses(rows, is_other.astype(int), np.ones(len(rows)), 2))

    def score(block: Block, nodes: np.ndarray) -> np.ndarray:
        own, other = reach[block][nodes].T / np.sqrt(block.degree[nodes])
        return own * (own / np.maximum(own + other, 1e-30))

    return score


def _highest(
    team: Team, score: Score, nodes_of: Callable[[Block], np.ndarray], n: int
) -> np.ndarray:
    """Return the rows of the n best scores among `nodes_of` each block, best first."""

    def best(block: Block) -> tuple[np.ndarray, np.ndarray]:
        nodes = nodes_of(block)
        scores = score(block, nodes)
        order = np.lexsort((block.rows[nodes], -scores))[:n]
        return block.rows[nodes[order]], scores[order]

    rows, scores = map(np.concatenate, zip(*team.gather(best), strict=True))
    return rows[np.lexsort((rows, -scores))[:n]].astype(np.int64)


def _near_distance(sample: np.ndarray) -> np.float32:
    distances = _squared_distances(sample, sample)[np.triu_indices(len(sample), 1)]
    apart = distances[distances > 1e-6]
    return np.float32(np.quantile(apart, _NEAR_PAIRS) if len(apart) else 1)


def _squared_distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    distances = points @ (-2 * others.T)
    distances += np.einsum("ij,ij->i", points, points)[:, None]
    distances += np.einsum("ij,ij->i", others, others)
    return np.maximum(distances, 0, out=distances)
