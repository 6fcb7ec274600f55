"""From features to weighted pseudo-labels, after Iscen et al. (2019)."""

from __future__ import annotations

import uuid
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import entr
from scipy.stats import rankdata

from emsl_dist.deep.recipe import Recipe
from emsl_dist.estimators.ems1l import EMS1L
from emsl_dist.estimators.lgc import LGC
from emsl_dist.steps.build import build_graph
from emsl_dist.store.graph_store import remove_store
from emsl_dist.store.location import Location

if TYPE_CHECKING:
    from distributed import Client


class PseudoLabels(NamedTuple):
    codes: np.ndarray  # a class for each image, or -1
    weights: np.ndarray  # 0 for an image with a true label or with no class


@dataclass(frozen=True)
class PseudoLabeller:
    """Makes pseudo-labels from a graph of features.

    Workers always solve on the graph, but they build it only if they share a `scratch` folder.
    """

    recipe: Recipe
    seed: int
    client: Client | None = None
    scratch: Location | None = None

    def __call__(self, features: np.ndarray, y: np.ndarray) -> PseudoLabels:
        """Return the pseudo-labels from spreading the class codes `y` over the kNN graph."""
        store = self.scratch / f"graph-{uuid.uuid4().hex}" if self.scratch else None
        solver = (EMS1L if self.recipe.method == "ems1l" else LGC)(client=self.client)
        try:
            graph = build_graph(
                features,
                store=store.url if store else None,
                n_neighbors=self.recipe.n_neighbors,
                metric="cosine",
                n_components=None,
                client=self.client,
                random_state=self.seed,
            )
            solver.fit(graph, y)
            guesses = np.where(y >= 0, -1, solver.transduction_).astype(np.int64)
            weights = weigh(solver.label_distributions_, guesses, self.recipe.rank_certainty)
        finally:
            if store:
                remove_store(store)
        return PseudoLabels(np.where(y >= 0, y, guesses), weights)


def weigh(distributions: np.ndarray, codes: np.ndarray, ranked: bool) -> np.ndarray:
    """Return each pseudo-label's certainty, 1 − entropy / log c, scaled to sum to 1 in each class.

    If `ranked`, certainty is replaced by its rank within the class. That favours the surer images
    by the same amount whether a solver's scores are sharp or flat.
    """
    entropy = entr(distributions.astype(np.float64)).sum(axis=1)
    certainty = (1 - entropy / np.log(distributions.shape[1])).clip(min=1e-12)
    weights = np.zeros(len(codes))
    for code in np.unique(codes[codes >= 0]):
        members = np.flatnonzero(codes == code)
        merit = rankdata(certainty[members]) if ranked else certainty[members]
        weights[members] = merit / merit.sum()
    return weights
