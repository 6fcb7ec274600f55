"""Sums of hashes that tell one table of predictions from another, whatever its order or format."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from emsl_dist.io.cells import as_text
from emsl_dist.io.classes import class_key

_BATCH = 200_000


@dataclass(frozen=True)
class Fingerprint:
    """Sums of hashes of (id, label) and of (id, confidence).

    Those of a table's parts add up to that of the whole. Records store both numbers, so the way in
    which they are computed must not change.
    """

    labels: int = 0
    confidences: int = 0

    @classmethod
    def of(cls, ids: pa.Array | pa.ChunkedArray, labels: Any, confidence: Any) -> Self:
        """Return the fingerprint of columns that are about to be written."""
        return cls.of_hashed(hash_texts(as_text(ids)), as_text(labels), confidence)

    @classmethod
    def of_hashed(cls, id_hashes: np.ndarray, labels: pd.Series, confidence: Any = None) -> Self:
        """Return the fingerprint of rows whose labels are text, which is empty for none."""
        keys = pd.util.hash_array(id_hashes)
        codes, spellings = pd.factorize(labels)
        classes = hash_texts([class_key(spelling, case_sensitive=True) for spelling in spellings])
        of_labels = int(pd.util.hash_array(keys ^ classes[codes]).sum())
        if confidence is None:
            return cls(of_labels)
        bits = (np.asarray(confidence, np.float32) + np.float32(0)).view(np.uint32)  # -0 becomes 0
        return cls(of_labels, int(pd.util.hash_array(keys ^ bits).sum()))

    def __add__(self, other: Self) -> Self:
        return type(self)(
            (self.labels + other.labels) % 2**64, (self.confidences + other.confidences) % 2**64
        )


def hash_texts(texts: Any) -> np.ndarray:
    """Return a 64-bit hash of each value's text, which is the same in every process."""
    hashes = np.empty(len(texts), np.uint64)
    for start in range(0, len(texts), _BATCH):
        batch = np.asarray(texts[start : start + _BATCH]).tolist()
        text = np.array(list(map(str, batch)), object)
        hashes[start : start + _BATCH] = pd.util.hash_array(text, categorize=False)
    return hashes
