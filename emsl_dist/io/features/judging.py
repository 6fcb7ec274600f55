"""Tell from a sample of a column's cells whether it holds numbers, or perhaps labels."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emsl_dist.io.features.dates import date_format
from emsl_dist.io.features.encoder import Cells, is_nominal, text_of
from emsl_dist.io.numbers import NUMBER

# Numbers with a sign of currency or per cent, or with thousands separators.
_DECORATED = r"[$€£¥%]|^[+\-−(]?\d{1,3}([.,'’ \x{a0}\x{202f}]\d{3})+([.,]\d+)?\)?$"
_LEAST_WORDS = 3
_MOST_LABELLED = 1 / 3
_MOST_CODES = 30  # whole numbers with more values than this are measurements
_FRACTION = r"[.,]\d*[1-9]"


def holds_numbers(cells: pa.ChunkedArray) -> bool:
    """Return whether a column of mostly numbers is meant to hold nothing else.

    Then a word or two in it are mistakes, which the readers name. Words that recur, as in `3+` or
    `unknown`, are part of the data.
    """
    filled = _filled(cells)
    words = filled.filter(pc.invert(pc.match_substring_regex(filled, f"{NUMBER}|{_DECORATED}")))
    return len(words) < _LEAST_WORDS and len(filled) > 0 and not is_nominal(cells.type)


def may_be_labels(cells: Cells) -> bool:
    """Return whether a column is mostly empty, and otherwise holds a few names or whole numbers.

    A partly filled column of labels looks so. As a feature it would be all that a fit learns from.
    """
    filled = _filled(cells)
    if not 0 < len(filled) <= _MOST_LABELLED * len(cells):
        return False
    n_values = pc.count_distinct(filled).as_py()
    if np.mean(pc.match_substring_regex(filled, NUMBER)) < 0.5:
        return n_values > 1 and not date_format(filled)
    return (
        1 < n_values <= _MOST_CODES
        and not pc.any(pc.match_substring_regex(filled, _FRACTION)).as_py()
    )


def _filled(cells: Cells) -> pa.Array:
    text = text_of(cells)
    return text.filter(pc.not_equal(text, ""))
