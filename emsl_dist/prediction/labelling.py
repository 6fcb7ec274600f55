"""Scores, labels and novelty of new samples, from the rows of the graph that they are placed by."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from distributed import Client

from emsl_dist.graph.compatibility import check_compatible
from emsl_dist.graph.placement import Placement, largest, place, place_without
from emsl_dist.graph.source import Source
from emsl_dist.prediction.carry import ClassCarrier, FindingCarrier, NoveltyCarrier
from emsl_dist.prediction.fitted import Fitted, RowResults, StoredFit
from emsl_dist.solvers.outcome import confidence, decide
from emsl_dist.solvers.seeds import UNLABELLED
from emsl_dist.solvers.shortlist.resolve import as_distributions
from emsl_dist.store.graph_store import GraphStore

_MOST_HIDDEN_SHARE, _MOST_FOLDS = 0.05, 10


class Predicted(NamedTuple):
    """The results for a chunk of new samples."""

    labels: np.ndarray  # codes of classes, or 1 and 0 for each finding; -1 is unknown
    scores: np.ndarray | sp.csr_array  # (samples, classes); sparse if the fit has shortlists
    is_copy: np.ndarray  # whether a sample equals some of the graph's rows, or nearly

    def confidence(self) -> np.ndarray:
        """Return the probability of each sample's label, or of its least certain finding."""
        scores = largest(self.scores, 1)[1] if sp.issparse(self.scores) else self.scores
        return confidence(scores, self.labels.ndim == 2, self.labels)

    def best(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the codes and the scores of each sample's n best classes, with -1 for none."""
        n = min(n, self.scores.shape[1])
        if sp.issparse(self.scores):
            return largest(self.scores, n)
        codes = np.argsort(-self.scores if n else self.scores[:, :0], axis=1, kind="stable")[:, :n]
        return codes, np.take_along_axis(self.scores, codes, axis=1)

    def probabilities(self) -> np.ndarray:
        """Return the scores as a dense table."""
        return as_distributions(self.scores) if sp.issparse(self.scores) else self.scores


def predict(
    store: GraphStore, fitted: Fitted, source: Source, client: Client | None
) -> Iterator[Predicted]:
    """Return the results for each chunk of the source, in order.

    Features that are not of the graph's kind raise InputError: at once where their description
    shows it, and otherwise when their chunk is read.
    """
    check_compatible(store, source)
    labeller = _Labeller(store, fitted)
    views = labeller.views
    if isinstance(fitted, StoredFit):
        return place(store, source, client, views, fitted.n_rows, then=labeller)
    return map(labeller, place(store, source, client, views, fitted.n_rows))


def predict_as_new(store: GraphStore, fitted: Fitted, rows: np.ndarray) -> Predicted:
    """Return the results that some of the graph's own rows would get as new samples.

    They are hidden a fold at a time, so that the graph around them stays nearly whole.
    """
    labeller = _Labeller(store, fitted)
    views = labeller.views
    n_folds = np.ceil(len(rows) / (_MOST_HIDDEN_SHARE * fitted.n_rows))
    folds = np.array_split(rows, int(min(n_folds, _MOST_FOLDS, len(rows))))
    parts = [labeller(place_without(store, fold, views, fitted.n_rows)) for fold in folds]
    labels, scores, is_copy = zip(*parts, strict=True)
    stacked = sp.vstack(scores, "csr") if sp.issparse(scores[0]) else np.concatenate(scores)
    return Predicted(np.concatenate(labels), stacked, np.concatenate(is_copy))


class _Labeller:
    """Turns a chunk's placement in the graph into its predictions. It may run on a worker."""

    def __init__(self, store: GraphStore, fitted: Fitted) -> None:
        self.fitted, model = fitted, fitted.model
        self.carriers: dict[str, ClassCarrier | FindingCarrier | NoveltyCarrier] = {}
        if "coefficients" in model:
            self.carriers["scores"] = (FindingCarrier if fitted.multilabel else ClassCarrier)(model)
        if "novelty_centres" in model and np.any(model.get("rejects_novel", 0)):
            on_sphere = bool(store.read_model()["unit_output"].item())
            self.carriers["novelty"] = NoveltyCarrier(model, on_sphere)

    @property
    def views(self) -> dict[str, Any]:
        """What the workers compute from the features of each sample and of its neighbours."""
        return {name: carrier.view for name, carrier in self.carriers.items()}

    def __call__(self, placement: Placement) -> Predicted:
        known = self.fitted.take(placement.rows)
        scores = self._without_lost(self._mean("scores", placement, known.scores), placement)
        labels, novel = self._decide(scores), self._novel(placement, known)
        labels[placement.is_lost] = UNLABELLED
        if known.label is not None:
            is_unknown = _unknown_findings(placement, known.label, known.scores)
            labels[is_unknown] = UNLABELLED
            scores[is_unknown] = (placement.weights @ known.scores)[is_unknown]
        if novel is not None:
            labels[novel] = UNLABELLED
        return Predicted(labels, scores, placement.is_copy)

    def _mean(self, name: str, placement: Placement, values: np.ndarray) -> np.ndarray:
        """Return the neighbours' weighted mean, corrected by the features unless it is a copy."""
        mean = placement.weights @ values
        if name in self.carriers:
            carried = self.carriers[name].combine(placement.weights, values, *placement.views[name])
            mean[~placement.is_copy] = carried[~placement.is_copy]
        if name == "scores" and not sp.issparse(mean):
            np.minimum(mean, 1, out=mean)  # the weights' sum may be rounded up
        return mean

    def _without_lost(self, scores: np.ndarray, placement: Placement) -> np.ndarray:
        """Return the scores, with no class favoured where the graph cannot place a sample."""
        if sp.issparse(scores):
            kept = sp.csr_array(scores * ~placement.is_lost[:, None])
            kept.eliminate_zeros()
            return kept
        if scores.size:
            scores[placement.is_lost] = 0.5 if self.fitted.multilabel else 1 / scores.shape[1]
        return scores

    def _decide(self, scores: np.ndarray) -> np.ndarray:
        if sp.issparse(scores):
            return largest(scores, 1)[0][:, 0]
        if not scores.size:  # a learner that knows of no class yet
            return np.full(len(scores), UNLABELLED)
        return decide(scores, self.fitted.multilabel, self.fitted.model.get("thresholds"))

    def _novel(self, placement: Placement, known: RowResults) -> np.ndarray | None:
        if known.novelty is None or "novelty" not in self.carriers:
            return None
        novelty = self._mean("novelty", placement, known.novelty)
        return (novelty > self.fitted.model["novelty_threshold"]) | placement.is_lost


def _unknown_findings(placement: Placement, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return where more of a sample's rows leave a finding unknown than have a guess for it.

    Rows that were given the finding count only for their copies: it may have no negative.
    """
    is_unknown, is_given = labels == UNLABELLED, (scores == 0) | (scores == 1)
    decided = placement.weights @ (~is_unknown & ~is_given)
    decided += placement.is_copy[:, None] * (placement.weights @ (~is_unknown & is_given))
    return placement.weights @ is_unknown > decided
