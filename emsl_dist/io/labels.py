"""Read tables of `id,label` into class codes or a multi-label matrix."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from emsl_dist.io.findings import Findings
from emsl_dist.io.label_lines import Lines, encode, read_lines
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.label_sources import Samples
from emsl_dist.io.votes import Votes


@dataclass(frozen=True)
class Labels:
    """The labelled `rows`, in order, and an index into `classes` for each.

    If `multilabel`, `values` has a column per class: 1 present, 0 absent, -1 unknown. Where several
    annotators gave them, there are `votes`, and the values only stand in for their consensus.
    """

    rows: np.ndarray
    values: np.ndarray
    n_samples: int
    classes: np.ndarray
    votes: Votes | None = None

    @classmethod
    def among(cls, rows: np.ndarray, values: np.ndarray, n_samples: int, classes: Any) -> Self:
        """Return the labels of those `rows` whose value is known."""
        is_known = values != -1 if values.ndim == 1 else (values != -1).any(axis=1)
        return cls(rows[is_known], values[is_known], n_samples, np.array(classes, str))

    @classmethod
    def of_lines(cls, lines: Lines, n_samples: int) -> Self:
        """Return the labels of a table's lines, which must agree on each row."""
        rows, units = np.unique(lines.frame["row"].to_numpy(np.int64), return_inverse=True)
        return cls.among(rows, lines.merged(units), n_samples, lines.classes)

    @property
    def multilabel(self) -> bool:
        return self.values.ndim == 2

    @cached_property
    def y(self) -> np.ndarray:
        """The values of all the samples, with -1 where there is no label."""
        y = np.full((self.n_samples, *self.values.shape[1:]), -1, self.values.dtype)
        y[self.rows] = self.values
        return y


def read_labels(
    sources: Any, ids: Any, n_samples: int, options: LabelOptions | None = None, **keywords: Any
) -> Labels:
    """Return the merged labels of the samples named by `ids` (None: by their row numbers).

    `sources` is a path, a frame, a Series or dict by id, or a list of these. `keywords` override
    `options`. The result may hold no label at all.
    """
    options = replace(options or LabelOptions(), **keywords)
    return Labels.of_lines(read_lines(sources, Samples(ids, n_samples), options), n_samples)


def encode_labels(
    cells: pd.Series, source: str, multilabel: bool, case_sensitive: bool = False
) -> Labels:
    """Return the labels in a column of text, in which an empty cell is no label."""
    codes, distinct = pd.factorize(cells.mask(cells == ""))
    labels = [Findings.parse(cell) if multilabel else cell for cell in distinct]
    classes, _, values = encode(labels, multilabel, source, case_sensitive)
    no_label = np.full((1, *values.shape[1:]), -1, values.dtype)
    values = np.concatenate([values, no_label])[codes]
    return Labels.among(np.arange(len(cells)), values, len(cells), classes)
