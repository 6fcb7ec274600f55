"""The scores of a fit, kept in its graph's store so that a later process can label new samples."""

import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from emsl_dist.errors import InputError, StoreError
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.location import Location
from emsl_dist.store.parts import Receipt, create_parts, read_part, write_part


def check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"A solution's name may hold letters, digits, _ . and -; got {name!r}.")


def _manifest(store: GraphStore, name: str) -> Location:
    check_name(name)
    return store.data / f"solution-{name}.json"


def solution_names(store: GraphStore) -> list[str]:
    matches = (re.fullmatch(r"solution-(.*)\.json", entry) for entry in store.data.names())
    return [match[1] for match in matches if match]


@dataclass
class Solution:
    """Scores in the user's row order, in parts of `rows_per_part` rows."""

    manifest: Location
    scores: Location
    classes: list[str]
    multilabel: bool
    rows_per_part: int
    receipts: list[Receipt] = field(default_factory=list)

    @classmethod
    def create(
        cls, store: GraphStore, name: str, classes: Sequence[str], multilabel: bool, part_rows: int
    ) -> Self:
        """Start an empty solution. `append` each part, then `commit`."""
        manifest, scores = _manifest(store, name), store.data / f"scores-{uuid.uuid4().hex}"
        shape = -(-store.n_rows // part_rows), min(part_rows, store.n_rows), len(classes)
        create_parts(scores, shape, np.float32)
        return cls(manifest, scores, list(classes), multilabel, part_rows)

    @classmethod
    def open(cls, store: GraphStore, name: str) -> Self:
        manifest = _manifest(store, name)
        if not manifest.exists():
            raise StoreError(
                f"{store.root} holds no solution named {name!r}. Run `emsl propagate` on it first."
            )
        saved = manifest.read_json()
        return cls(**saved | {"manifest": manifest, "scores": store.data / saved["scores"]})

    def append(self, scores: np.ndarray) -> None:
        self.receipts.append(write_part(self.scores, len(self.receipts), scores))

    def commit(self) -> None:
        """Take the place of the solution of the same name, if there is one."""
        folder, _, scores = self.scores.url.rpartition("/")
        replaced = None
        with suppress(FileNotFoundError, StoreError):
            replaced = self.manifest.read_json()["scores"]
        saved = vars(self) | {"scores": scores}
        self.manifest.write_json({key: saved[key] for key in saved if key != "manifest"})
        if replaced and re.fullmatch(r"scores-\w+", replaced):
            (Location(folder) / replaced).remove()

    def shards(self) -> Iterator[tuple[Location, int, Receipt]]:
        return ((self.scores, part, receipt) for part, receipt in enumerate(self.receipts))

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The scores of the given rows, read one part at a time."""
        result = np.empty((len(rows), len(self.classes)), np.float32)
        parts, offsets = np.divmod(rows, self.rows_per_part)
        for part in np.unique(parts).tolist():
            wanted = parts == part
            result[wanted] = read_part(self.scores, part, self.receipts[part])[offsets[wanted]]
        return result
