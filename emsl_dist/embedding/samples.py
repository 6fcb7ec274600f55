"""Record which sample each row of features came from, and tell new samples from known ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow.compute as pc
import zarr

from emsl_dist.embedding.batches import KEY, digest
from emsl_dist.errors import InputError, StoreError
from emsl_dist.io.files import PathLike
from emsl_dist.io.ids import TEXT, to_arrow
from emsl_dist.io.tables import some
from emsl_dist.store.location import Location

ROW_KEYS = "keys.npz"


@dataclass(frozen=True)
class Samples:
    """Each sample's id, position in the data, and mark, which is a digest of name and content."""

    ids: np.ndarray
    positions: np.ndarray
    marks: np.ndarray

    @classmethod
    def none(cls) -> Self:
        return cls(np.empty(0, TEXT), np.empty(0, np.intp), np.empty(0, KEY))

    @classmethod
    def read(cls, features: PathLike) -> Self:
        """Return the samples of an array that `embed` wrote."""
        location = Location.of(features)
        saved = (location / ROW_KEYS).read_arrays()
        if "marks" not in saved:
            raise StoreError(f"{features} does not say what its samples were. Embed them again.")
        ids = np.asarray(zarr.open_array(f"{location.url}/ids", mode="r")[:], TEXT)
        return cls(ids, saved["positions"], saved["marks"])

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.ids[rows], self.positions[rows], self.marks[rows])


def make_marks(names: Iterable[str], contents: np.ndarray) -> np.ndarray:
    """Return a mark for each name and digest of content."""
    pairs = zip(names, contents, strict=True)
    return np.fromiter((digest(digest(name.encode()) + content) for name, content in pairs), KEY)


def new_rows(samples: Samples, earlier: Sequence[Samples], data: str, is_numbered: bool) -> Samples:
    """Return the rows of a table or an array that no earlier features hold."""
    if not earlier:
        return samples
    if is_numbered:
        return _number_on(samples, earlier, data)
    new = unknown(samples, earlier)
    clashes = new.ids[is_taken(new.ids, earlier)]
    if len(clashes):
        raise InputError(
            f"{data}: these ids belong to samples that had other content when they were embedded: "
            f"{some(clashes)} ({len(clashes):,} in all). Give new samples ids of their own, or "
            "start afresh if the old ones have changed."
        )
    return new


def unknown(samples: Samples, earlier: Sequence[Samples]) -> Samples:
    """Return the samples whose name and content no earlier sample had."""
    return samples[~np.isin(samples.marks, np.concatenate([part.marks for part in earlier]))]


def is_taken(ids: np.ndarray, earlier: Sequence[Samples]) -> np.ndarray:
    """Return a mask of the ids that earlier samples have."""
    taken = to_arrow(np.concatenate([part.ids for part in earlier])).combine_chunks()
    return np.asarray(pc.is_in(to_arrow(ids), value_set=taken), bool)


def _number_on(samples: Samples, earlier: Sequence[Samples], data: str) -> Samples:
    """Return the new rows of data without ids, numbered on from the earlier rows if need be.

    Single rows may be equal by chance, so rows count as known only if a whole earlier part recurs.
    """
    contained = [Samples.none()]
    for part in earlier:
        is_here = np.isin(part.marks, samples.marks)
        if is_here.all():
            contained.append(part)
        elif is_here.mean() > 0.5:
            raise InputError(
                f"{data} has no ids, and repeats most of the rows that were embedded, but not row "
                f"{part.positions[~is_here][0] + 1} (from 1). Give the new rows alone, or start "
                "afresh if the old ones have changed."
            )
    new = unknown(samples, contained)
    if not is_taken(new.ids, earlier).any():
        return new
    numbers = [int(name) for part in earlier for name in part.ids.tolist() if name.isdecimal()]
    return replace(new, ids=(max(numbers) + 1 + np.arange(len(new))).astype(TEXT))
