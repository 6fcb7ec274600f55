"""Draw rows for a person to label, and remember which predictions they were drawn from."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

from emsl_dist.io.files import atomic_output, atomic_update, filesystem, open_input
from emsl_dist.io.fingerprints import Fingerprint, hash_texts
from emsl_dist.io.tables import reading
from emsl_dist.limits import check_count

AUDIT_RECORD_SUFFIX = ".audit.json"
_BATCH = 2**18
_CHANCE = 0.01  # below which changes that gather in the audited rows are no coincidence


def draw_audit(
    ids: Any,
    n: int,
    seed: int = 0,
    groups: np.ndarray | None = None,
    leave_out: np.ndarray | None = None,
) -> np.ndarray:
    """Return the positions of n random `ids`, in random order; with `groups`, of whole groups.

    A row's place depends only on the seed and its id, or its group's ids. So a larger n continues
    the same list, however the rows are sorted. The positions in `leave_out` take no part.
    """
    check_count("n", n)
    check_count("seed", seed, least=0)

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(0, len(ids), _BATCH):
            turns = turns_of(ids[start : start + _BATCH], seed)
            rows = start + np.arange(len(turns))
            takes_part = np.isin(rows, [] if leave_out is None else leave_out, invert=True)
            yield rows[takes_part], turns[takes_part]

    if groups is not None:
        codes = pd.factorize(groups)[0]
        totals = np.zeros(codes.max(initial=0) + 1, np.uint64)
        for rows, own_turns in batches():
            np.add.at(totals, codes[rows], own_turns)  # a sum modulo 2⁶⁴ favours no size of group
    drawn, (turns, ties) = np.arange(0), np.zeros((2, 0), np.uint64)
    for rows, own_turns in batches():
        drawn, ties = np.r_[drawn, rows], np.r_[ties, own_turns]
        turns = ties if groups is None else totals[codes[drawn]]
        if len(turns) > n:
            is_early = turns <= np.partition(turns, n - 1)[n - 1]
            drawn, turns, ties = drawn[is_early], turns[is_early], ties[is_early]
    return drawn[np.lexsort((ties, turns))]


def turns_of(ids: Any, seed: int) -> np.ndarray:
    """Return a random 64-bit number for each id, which depends only on it and the seed."""
    salt = pd.util.hash_array(np.array([seed % 2**64], np.uint64))
    return pd.util.hash_array(hash_texts(ids) ^ salt)


def changes_follow_audit(is_changed: np.ndarray, is_answered: np.ndarray) -> bool:
    """Return whether the answered rows of a random sample changed more than chance allows."""
    n_changed, n_both = int(is_changed.sum()), int((is_changed & is_answered).sum())
    if n_both and n_both == n_changed and not is_answered.all():
        return True
    return bool(hypergeom.sf(n_both - 1, len(is_changed), n_changed, is_answered.sum()) < _CHANCE)


@dataclass(frozen=True)
class AuditRecord:
    """The record of an audit's draw.

    `ids` are in the order of the draw, and `groups` has the group of each.

    `fingerprint` and `confidences` are the two halves of the predictions' `Fingerprint`. `planned`
    is the size of the first draw. `witnesses` holds the id, label and confidence of the drawn rows
    and of further random ones, which show later what was changed. The labelling page and release
    0.2 record only the first four. The audit of one class has its `class_name`, the stratum of
    each id in `strata`, and the strata's `sizes`.
    """

    predictions: str
    fingerprint: int
    seed: int
    ids: list[str]
    confidences: int | None = None
    planned: int | None = None
    n_unlabelled: int | None = None
    groups: list[int] | None = None
    witnesses: list[tuple[str, str, float]] | None = None
    class_name: str | None = None
    strata: list[int] | None = None
    sizes: list[int] | None = None

    @staticmethod
    def path(audit: str) -> str:
        return f"{audit}{AUDIT_RECORD_SUFFIX}"

    @property
    def mark(self) -> int:
        """The number that was added to the seed, so that other predictions give another draw."""
        return self.fingerprint + (self.confidences or 0)

    def is_of(self, predictions: Fingerprint) -> bool:
        """Return whether the audit was drawn from these very predictions."""
        same_confidences = self.confidences in (None, predictions.confidences)
        return self.fingerprint == predictions.labels and same_confidences

    def write(self, audit: str) -> None:
        """Replace an earlier record, which need not have a receipt, and no other file."""
        writer = atomic_update if self.read(audit) else atomic_output
        fields = {name: value for name, value in asdict(self).items() if value is not None}
        with writer(self.path(audit)) as file:
            file.write(json.dumps(fields).encode())

    @classmethod
    def read(cls, audit: str) -> Self | None:
        """Return the record beside `audit`, or None if there is none."""
        path = cls.path(audit)
        fs, inner = filesystem(path)
        if not fs.exists(inner) or not fs.size(inner):
            return None
        with reading(path, TypeError), open_input(path) as file:
            return cls(**json.load(file))
