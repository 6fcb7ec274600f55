"""What a text's own words say: a ridge regression of the labels, and self-taught naive Bayes.

With shortlists both work on the buckets of classes, so their cost does not grow with the classes.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import agreed
from emsl_dist.solvers.distributions import sharpness_for, softmax
from emsl_dist.solvers.dual_ridge import dual_ridge
from emsl_dist.solvers.partitions import winners
from emsl_dist.solvers.ridge import tamed
from emsl_dist.solvers.stacking.folds import Folds
from emsl_dist.solvers.stacking.source import Source, Training
from emsl_dist.solvers.stacking.tally import residuals, tally
from emsl_dist.solvers.views import WORDS, WordRows

_FITTED_TERMS = 2**21  # in all the labelled texts that the regression sees
_PENALTY, _STEPS = 0.5, 8
_PSEUDOCOUNT = 0.5
_SHARPNESS = 0.7  # of that of the other sources
_VALUES_AT_ONCE = 2**23  # in a table of terms by classes


class WordRidge(Source):
    """Ridge regression of the labels, whether classes or findings, on the texts' terms."""

    name = WORDS
    prior_trust = 0.1
    is_stateless = True

    def __init__(self, team: Team, labels: Folds, words: WordRows) -> None:
        self.words = words
        terms_per_row = team.sum(lambda block: int(words.indptr[block][-1])) / team.n_rows
        self._positions = labels.sample(int(_FITTED_TERMS / max(terms_per_row, 1)))
        self._rows = words.at(team, labels.rows[self._positions])

    def predict(self, training: Training, inputs: Sequence[BlockArray]) -> BlockArray:
        team, labels, words = training.team, training.labels, self.words
        kept = training.taught[self._positions]
        rows, values = self._rows[kept], labels.values[self._positions[kept]]
        if labels.seeds.multilabel:
            prevalence = tally(labels, training.left_out).prevalence.astype(np.float32)
            targets = residuals(values, prevalence)
        else:
            targets = (values[:, None] == np.arange(labels.seeds.n_classes)).astype(np.float32)
            targets -= targets.mean(axis=0)
        dual = agreed(team, partial(dual_ridge, rows, targets, _PENALTY, _STEPS))
        table = _empty_table(training)
        for columns in _slices(words, labels.seeds.n_classes):
            team.each(partial(_score, words, rows.T @ dual[:, columns], table, columns))
        if not labels.seeds.multilabel:
            return _as_probabilities(training, table)
        variance = prevalence * (1 - prevalence)
        team.each(lambda block: np.copyto(table[block], tamed(table[block], variance)))
        return table


class WordBayes(Source):
    """Naive Bayes on all the rows, with the classes that the sources `teachers` guess together.

    So a word that no labelled text has still counts. A row's own guess is left out of its counts.
    """

    name = f"self-taught {WORDS}"
    prior_trust = 0.25
    is_stateless = True

    def __init__(self, words: WordRows, teachers: Sequence[Source]) -> None:
        self.words, self.inputs = words, tuple(source.name for source in teachers)

    def predict(self, training: Training, inputs: Sequence[BlockArray]) -> BlockArray:
        team, seeds, words = training.team, training.seeds, self.words
        floor = np.float32(0.01 / seeds.n_classes)

        def guess(block: Block) -> np.ndarray:
            together = inputs[0][block] + floor
            for other in inputs[1:]:
                together *= other[block] + floor
            return winners(together, seeds, block)

        def cells(block: Block, columns: slice) -> Iterator[tuple[np.ndarray, sp.csr_array, Any]]:
            """Yield the nodes guessed in these columns, their terms, and those terms' counters."""
            for tile, marks in words.tiles(block):
                codes = guesses[block][tile] - np.int32(columns.start)
                nodes = np.flatnonzero((codes >= 0) & (codes < columns.stop - columns.start))
                marks = marks if len(nodes) == len(codes) else marks[nodes]
                places = marks.indices * np.intp(columns.stop - columns.start)
                places += np.repeat(codes[nodes], np.diff(marks.indptr))
                yield tile.start + nodes, marks, places

        def count(columns: slice, block: Block) -> np.ndarray:
            counts = np.zeros((len(words.weights), columns.stop - columns.start), np.float32)
            for _, _, places in cells(block, columns):
                np.add.at(counts.ravel(), places, np.float32(1))
            return counts

        def leave_out(counts: np.ndarray, columns: slice, block: Block) -> None:
            """Take log(1 + rate · count) down to log(1 + rate · (count − 1)) in a row's class."""
            for nodes, marks, places in cells(block, columns):
                codes = guesses[block][nodes]
                smoothing = np.repeat(1 / rates[codes], np.diff(marks.indptr))
                marks.data = np.log1p(1 / (counts.take(places) - 1 + smoothing))
                table[block][nodes, codes] -= marks @ words.weights / words.lengths[block][nodes]

        guesses, table = team.map(guess), _empty_table(training)
        sizes = team.sum(lambda b: np.bincount(guesses[b], minlength=seeds.n_classes))
        # A term's count in a class, as if all classes were equally large, over the pseudocount.
        rates = (sizes.mean() / np.maximum(sizes, 1) / _PSEUDOCOUNT).astype(np.float32)
        for columns in _slices(words, seeds.n_classes):
            counts = team.sum(partial(count, columns))
            team.each(partial(_score, words, np.log1p(counts * rates[columns]), table, columns))
            team.each(partial(leave_out, counts, columns))
        return _as_probabilities(training, table)


def _score(
    words: WordRows, coefficients: np.ndarray, table: BlockArray, columns: slice, block: Block
) -> None:
    """Write the products of the block's rows, at length 1, with (terms, columns) coefficients."""
    coefficients = coefficients * words.weights[:, None]
    for nodes, marks in words.tiles(block):
        lengths = words.lengths[block][nodes, None]
        np.divide(marks @ coefficients, lengths, out=table[block][nodes, columns])


def _as_probabilities(training: Training, table: BlockArray) -> BlockArray:
    team, n_classes = training.team, training.seeds.n_classes

    def lead(block: Block) -> float:
        return table[block].max(axis=1).sum(dtype=float) - table[block].sum(dtype=float) / n_classes

    sharpness = np.float32(_SHARPNESS * sharpness_for(team.sum(lead) / team.n_rows, n_classes))
    team.each(lambda block: np.copyto(table[block], softmax(table[block] * sharpness)))
    return table


def _empty_table(training: Training) -> BlockArray:
    table = BlockArray()
    training.team.each(lambda block: table.zeros(block, (block.n_rows, training.seeds.n_classes)))
    return table


def _slices(words: WordRows, n_classes: int) -> list[slice]:
    step = _VALUES_AT_ONCE // len(words.weights)
    return [slice(start, min(start + step, n_classes)) for start in range(0, n_classes, step)]
