"""Whether the labelled rows look like a random sample of all rows.

Each sign must be both significant and large, because with many labels any flaw of the solver is
significant. Labels that show no sign may still not be random.

Rows that have copies are left out of all but the class shares. Their edges depend on their order
in the table, and their confidence on whether one of them has a label.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, pdtr, pdtrc

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import gather_rows, is_sampled
from emsl_dist.solvers.outcome import HeldOut, Outcome, confidence
from emsl_dist.solvers.seeds import Seeds

_SAMPLED_ROWS = 5000
_LEVEL, _Z = 0.001, 3.29


class Census(NamedTuple):
    """Counts and samples of a fit's rows. A single row is one that has no copies."""

    n_predicted: np.ndarray  # unlabelled rows of each class
    confidence: np.ndarray  # of some unlabelled rows
    single_confidence: np.ndarray  # of the single ones among those
    degree: np.ndarray  # of the same
    single_labels: np.ndarray  # some labelled single rows
    labelled_degree: np.ndarray  # of the same
    n_edges: int  # from labelled single rows to single rows of other groups
    n_edges_to_labels: int
    n_single: int
    n_single_labels: int


def take_census(team: Team, seeds: Seeds, outcome: Outcome | None = None) -> Census:
    """Return the census of an `outcome` or, as a program to run after a fit, of its results."""
    results: Mapping[str, BlockArray] = outcome.arrays() if outcome else team.results

    def is_labelled(block: Block) -> np.ndarray:
        return np.isin(block.rows, seeds.rows)

    def predicted(block: Block) -> np.ndarray:
        labels = results["label"][block][~is_labelled(block)]
        if seeds.multilabel:
            return (labels == 1).sum(axis=0)
        return np.bincount(labels[labels >= 0], minlength=seeds.n_classes)

    def find_single(block: Block) -> np.ndarray:
        if not block.store.has("copies"):
            return np.ones(block.n_rows, np.int32)
        copies, _, leaders = block.store.read("copies", block.index).T
        return np.isin(block.rows, np.r_[copies, leaders], invert=True).astype(np.int32)

    def edges(block: Block) -> np.ndarray:
        adjacency, is_single = block.adjacency, with_halo(block) > 0
        is_tail, counts = is_labelled(block) & is_single[: block.n_rows], np.diff(adjacency.indptr)
        nodes = adjacency.indices[np.repeat(is_tail, counts)]
        heads, is_kept = np.r_[block.rows, adjacency.halo_rows][nodes], is_single[nodes]
        if seeds.groups is not None:
            tails = np.repeat(block.rows[is_tail], counts[is_tail])
            is_kept &= seeds.groups[heads] != seeds.groups[tails]
        n_to_labels = np.isin(heads[is_kept], seeds.rows).sum()
        return np.array([is_kept.sum(), n_to_labels, single[block].sum(), is_tail.sum()])

    def some_unlabelled(block: Block) -> np.ndarray:
        rate = _SAMPLED_ROWS / max(team.n_rows - len(seeds.rows), 1)
        return ~is_labelled(block) & is_sampled(block, rate)

    def some_labelled(block: Block) -> np.ndarray:
        rate = _SAMPLED_ROWS / max(len(seeds.rows), 1)
        return is_labelled(block) & (single[block] > 0) & is_sampled(block, rate)

    def confidences(block: Block) -> np.ndarray:
        return confidence(results["scores"][block], seeds.multilabel, results["label"][block])

    single = team.map(find_single)
    with_halo = team.with_halo(single)
    stated, degree, is_single = gather_rows(
        team, some_unlabelled, lambda block: np.c_[confidences(block), block.degree, single[block]]
    ).T
    rows, labelled_degree = gather_rows(
        team, some_labelled, lambda block: np.c_[block.rows, block.degree]
    ).T
    return Census(
        team.sum(predicted),
        stated,
        stated[is_single > 0],
        degree[is_single > 0],
        rows.astype(np.int64),
        labelled_degree,
        *team.sum(edges).tolist(),
    )


def signs_of_choice(census: Census, seeds: Seeds, held_out: HeldOut | None) -> list[str]:
    """Return the ways in which the labelled rows differ from the others, as clauses."""
    if not len(census.confidence) or not len(seeds.rows):
        return []
    # Rows of one group are alike, so at worst the sample is only as large as Kish's count.
    units = seeds.rows if seeds.groups is None else seeds.groups[seeds.rows]
    sizes = np.unique(units, return_counts=True)[1]
    independence = len(units) / float(sizes @ sizes)
    signs = []
    shift = _shift(census.labelled_degree, census.degree, independence, least=0.05)
    if shift:
        signs.append(f"they are {'more central' if shift > 0 else 'more outlying'} than other rows")

    expected = census.n_edges * (census.n_single_labels - 1) / max(census.n_single - 1, 1)
    seen, due = (count * independence / 2 for count in (census.n_edges_to_labels, expected))
    if seen > 1.5 * due and seen >= 1 and pdtrc(seen - 1, due) < _LEVEL:
        signs.append("they lie close together")
    elif seen < due / 1.5 and pdtr(seen, due) < _LEVEL:
        signs.append("they are spread more evenly than chance would")

    if not seeds.multilabel:
        given = seeds.counts / len(seeds.rows)
        shares = (census.n_predicted + seeds.counts) / (census.n_predicted + seeds.counts).sum()
        n = len(seeds.rows) * independence
        distance = np.sum((given - shares) ** 2 / np.maximum((given + shares) / 2, 1e-12))
        if chdtrc(len(given) - 1, n * distance) < _LEVEL and distance - len(given) / n > 0.1:
            signs.append("their classes have other shares than the predicted ones")
    if held_out and not seeds.multilabel:
        is_compared = held_out.judged & np.isin(held_out.rows, census.single_labels)
        stated = held_out.probabilities[is_compared].max(axis=1)
        shift = _shift(stated, census.single_confidence, independence, least=0.15)
        if shift:
            signs.append(f"they are {'easier' if shift > 0 else 'harder'} than other rows")
    return signs


def _shift(sample: np.ndarray, others: np.ndarray, independence: float, least: float) -> float:
    """Return the chance that a sampled value exceeds another, less a half, by Mann and Whitney.

    It is 0 unless it is both significant and above `least`.
    """
    if not (len(sample) and len(others)):
        return 0.0
    others = np.sort(others)
    ranks = np.searchsorted(others, sample) + np.searchsorted(others, sample, side="right")
    shift = float(ranks.mean() / (2 * len(others)) - 0.5)
    deviation = np.sqrt((1 / (len(sample) * independence) + 1 / len(others)) / 12)
    return shift if abs(shift) > max(least, _Z * deviation) else 0.0
