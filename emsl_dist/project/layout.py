"""The columns that a user wants in a table of predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emsl_dist.io.ids import are_integers
from emsl_dist.io.prediction_table import TOP_CLASS
from emsl_dist.io.predictions import Layout, Scores, prediction_columns
from emsl_dist.limits import check_count
from emsl_dist.steps.write import USUAL_TOP


@dataclass(frozen=True)
class TableLayout:
    """`top` keeps only each row's best classes, and `keep_integers` writes whole numbers so."""

    top: int | None = None
    keep_integers: bool = False

    def __post_init__(self) -> None:
        if self.top is not None:
            check_count("top", self.top)

    def for_ids(self, ids: Any) -> Layout:
        """Return the layout for the samples with these `ids`, or None for row numbers."""
        integer_ids = self.keep_integers and (ids is None or are_integers(ids))
        return Layout(self.top, integer_ids, self.keep_integers)


def rearranged(
    columns: dict[str, Any], classes: list[str], multilabel: bool, layout: Layout
) -> dict[str, Any]:
    """Return a batch of predictions that has all of a fit's scores, in another layout."""
    is_ranked = TOP_CLASS.format(1) in columns
    if layout == Layout() and not is_ranked:
        return columns
    ids, label, confidence, *rest = columns.values()
    scores: Scores
    if is_ranked:
        codes = [pc.index_in(names, pa.array(classes)).fill_null(-1) for names in rest[::2]]
        scores = np.column_stack(codes), np.column_stack(rest[1::2])
        layout = Layout(layout.top or USUAL_TOP, layout.integer_ids, layout.integer_classes)
    else:
        scores = np.column_stack(rest)
    no_labels = np.full(len(ids), -1)
    table = prediction_columns(classes, ids.to_pylist(), no_labels, confidence, scores, layout)
    return table | {"label": label if multilabel else label.cast(table["label"].type)}
