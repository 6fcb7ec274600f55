"""Exact weighted quantiles of columns that are spread over blocks, from four histograms."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from emsl_dist.runtime.arrays import Field
from emsl_dist.runtime.backend import byte_histogram, value_of_key
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team


class Quantiles(NamedTuple):
    """For each column, the value and the weight that lies below, at and above it."""

    value: np.ndarray
    below: np.ndarray
    tied: np.ndarray
    above: np.ndarray


def quantiles(
    team: Team, values: Field, levels: np.ndarray, weights: Callable[[Block], np.ndarray]
) -> Quantiles:
    """Return each column's least value that has a share `levels` of the weight at or below it.

    Weights are int64, so sums are exact in any order.
    """

    def histogram(prefixes: np.ndarray, shift: int, block: Block) -> np.ndarray:
        return byte_histogram(block, values, weights(block), prefixes, shift)

    columns = np.arange(len(levels))
    prefixes, below = np.zeros((2, len(levels)), np.int64)
    for shift in (24, 16, 8, 0):
        counts = team.sum(partial(histogram, prefixes, shift))
        if shift == 24:
            total = counts.sum(axis=1)
            goal = np.clip(np.ceil(levels * total), 1, total)
        running = below[:, None] + counts.cumsum(axis=1)
        byte = (running >= goal[:, None]).argmax(axis=1)
        tied = counts[columns, byte]
        below = running[columns, byte] - tied
        prefixes = prefixes << 8 | byte
    return Quantiles(value_of_key(prefixes), below, tied, total - below - tied)
