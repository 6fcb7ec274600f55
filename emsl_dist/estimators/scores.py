"""New samples' scores, from those of their neighbours, which may be shortlisted."""

from collections.abc import Iterable

import numpy as np
import scipy.sparse as sp

from emsl_dist.graph.induction import Attachment
from emsl_dist.solvers.seeds import UNLABELLED
from emsl_dist.solvers.shortlist.resolve import as_distributions


def probabilities_for(chunks: Iterable[Attachment], known: np.ndarray | sp.csr_array) -> np.ndarray:
    if sp.issparse(known):
        return as_distributions(sp.vstack([_sparse_mean(chunk, known) for chunk in chunks]))
    return np.concatenate([chunk.average(known.__getitem__) for chunk in chunks])


def predictions_for(chunks: Iterable[Attachment], known: sp.csr_array) -> np.ndarray:
    """The best class of each, with no table of all classes."""
    means = (_sparse_mean(chunk, known) for chunk in chunks)
    return np.concatenate(
        [np.where(m.sum(axis=1) > 0, m.argmax(axis=1), UNLABELLED) for m in means]
    )


def _sparse_mean(chunk: Attachment, known: sp.csr_array) -> sp.csr_array:
    n_samples, k = chunk.rows.shape
    entries = chunk.weights.ravel(), chunk.rows.ravel(), np.arange(n_samples + 1) * k
    return sp.csr_array(entries, (n_samples, known.shape[0])) @ known
