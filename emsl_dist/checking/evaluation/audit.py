"""Draw rows for a person to label, and remember which predictions they were drawn from."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from emsl_dist.io.files import atomic_output, filesystem, open_input
from emsl_dist.io.labels import class_key
from emsl_dist.io.tables import reading
from emsl_dist.limits import check_count

_BATCH = 200_000


def draw_audit(ids: Any, n: int, seed: int = 0, groups: np.ndarray | None = None) -> np.ndarray:
    """The positions of n random `ids`, in random order; with `groups`, of whole groups.

    A row's turn depends only on the seed and its id, or its group's ids. So a larger n continues
    the same list, however the rows are sorted.
    """
    check_count("n", n)
    check_count("seed", seed, least=0)
    salt = pd.util.hash_array(np.array([seed % 2**64], np.uint64))
    own_turns = turns = pd.util.hash_array(_hashes(ids) ^ salt)
    if groups is not None:
        codes = np.unique(groups, return_inverse=True)[1]
        totals = np.zeros(len(codes), np.uint64)
        np.add.at(totals, codes, own_turns)  # a sum modulo 2⁶⁴ favours no size of group
        turns = totals[codes]
    if not len(turns):
        return np.arange(0)
    last = min(n, len(turns)) - 1
    drawn = np.flatnonzero(turns <= np.partition(turns, last)[last])
    return drawn[np.lexsort((own_turns[drawn], turns[drawn]))]


def fingerprint(ids: Any, labels: pd.Series) -> int:
    """The same for the same label of each id, in any order and any format of file."""
    codes, spellings = pd.factorize(labels)
    classes = _hashes([class_key(spelling, case_sensitive=True) for spelling in spellings])
    return int(pd.util.hash_array(pd.util.hash_array(_hashes(ids)) ^ classes[codes]).sum())


@dataclass(frozen=True)
class AuditRecord:
    """Kept beside an audit. `ids` are in the order of the draw."""

    predictions: str
    fingerprint: int
    seed: int
    ids: list[str]

    @staticmethod
    def path(audit: str) -> str:
        return f"{audit}.audit.json"

    def write(self, audit: str) -> None:
        with atomic_output(self.path(audit)) as file:
            file.write(json.dumps(asdict(self), indent=1).encode())

    @classmethod
    def read(cls, audit: str) -> Self | None:
        fs, inner = filesystem(path := cls.path(audit))
        if not fs.exists(inner):
            return None
        with reading(path, TypeError), open_input(path) as file:
            return cls(**json.load(file))


def _hashes(texts: Any) -> np.ndarray:
    hashes = np.empty(len(texts), np.uint64)
    for start in range(0, len(texts), _BATCH):
        batch = np.array(list(map(str, texts[start : start + _BATCH])), object)
        hashes[start : start + _BATCH] = pd.util.hash_array(batch, categorize=False)
    return hashes
