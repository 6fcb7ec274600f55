"""The scores of a fit, kept in its graph's store so that a later process can label new samples."""

import json
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from emsl_dist.errors import InputError, StoreError
from emsl_dist.store.commit import BESIDE_POINTER, ConflictError, Pointer, commits_after, sweep
from emsl_dist.store.graph_files import SOLUTION_FILES, read_manifest
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.location import Location
from emsl_dist.store.ownership import remove_drafts, remove_own
from emsl_dist.store.parts import Receipt, create_parts, read_part, write_part, write_whole


def check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"A solution's name may hold letters, digits, _ . and -; got {name!r}.")


def _pointer(store: GraphStore, name: str) -> Pointer:
    check_name(name)
    return Pointer.read(store.data / f"solution-{name}.json")


def _saved_in(pointer: Pointer) -> dict[str, Any]:
    """Return the pointer's content; nothing if it is missing or damaged, so it can be replaced."""
    try:
        return json.loads(pointer.seen or "")
    except ValueError:
        return {}


def solution_names(store: GraphStore) -> list[str]:
    """Return the names of the solutions that the store holds."""
    matches = (re.fullmatch(r"solution-(\w[\w.-]*)\.json", entry) for entry in store.data.names())
    return [match[1] for match in matches if match]


@dataclass(frozen=True)
class _Draft:
    """What a solution that is being written needs to commit."""

    root: Location
    name: str
    pointer: Pointer
    generation: int


@dataclass
class Solution:
    """Scores in the user's row order, in parts of `rows_per_part` rows.

    With `top`, a row holds only its `top` best scores, best first, and the classes of these.
    `model` holds a few small arrays of numbers. Fill it before `commit`.
    `origin` says what it was made from: "graph" (the fingerprint), "n_rows", and whatever the fit
    added. It is empty in a solution of release 0.2.0.
    """

    manifest: Location
    scores: Location
    classes: list[str]
    multilabel: bool
    rows_per_part: int
    receipts: list[Receipt] = field(default_factory=list)
    top: int | None = None
    top_receipts: list[Receipt] = field(default_factory=list)
    model: dict[str, np.ndarray] = field(default_factory=dict)
    model_receipts: dict[str, Receipt] = field(default_factory=dict)
    origin: dict[str, Any] = field(default_factory=dict)
    per_row_receipts: dict[str, list[Receipt]] = field(default_factory=dict)
    _draft: _Draft | None = None

    @classmethod
    def create(
        cls,
        store: GraphStore,
        name: str,
        classes: Sequence[str],
        multilabel: bool,
        part_rows: int,
        top: int | None = None,
        origin: Mapping[str, Any] | None = None,
        per_row: Mapping[str, np.ndarray] | None = None,
    ) -> Self:
        """Start an empty solution. `append` each part, then `commit`, or else `abandon` it.

        `per_row` names other values to keep for each row, each by an array of such rows.
        """
        pointer = _pointer(store, name)
        previous = _saved_in(pointer)
        generation = previous.get("generation", 0) + 1 if previous else 0
        scores = store.data / f"scores-{name}-{uuid.uuid4().hex[:16]}-{generation}"
        top = top and min(top, len(classes))
        solution = cls(pointer.file, scores, list(classes), multilabel, part_rows, top=top)
        graph = {"graph": store.manifest["fingerprint"], "n_rows": store.n_rows}
        solution.origin = {**(origin or {}), **graph}
        solution._draft = _Draft(store.root, name, pointer, generation)
        shape = -(-store.n_rows // part_rows), min(part_rows, store.n_rows), top or len(classes)
        with solution._writing():
            create_parts(scores, shape, np.float32)
            if top:
                create_parts(solution._beside("classes"), shape, np.int32)
            for key, example in (per_row or {}).items():
                rows_shape = *shape[:2], *example.shape[1:]
                create_parts(solution._beside(f"row_{key}"), rows_shape, example.dtype)
                solution.per_row_receipts[key] = []
        return solution

    @classmethod
    def open(cls, store: GraphStore, name: str) -> Self:
        """Return a kept solution. Raises StoreError if there is none, or it is another graph's."""
        pointer = _pointer(store, name)
        if pointer.seen is None:
            raise StoreError(
                f"{store.root} holds no solution named {name!r}. Run `emsl propagate` on it first."
            )
        saved = pointer.file.read_json()
        origin = saved.get("origin", {})
        if origin and not _is_fit_of(store, origin["graph"]):
            raise StoreError(
                f"The solution {name!r} in {store.root} was fitted on another graph. Run "
                "`emsl propagate` on this one."
            )
        solution = cls(
            pointer.file,
            store.data / saved["scores"],
            saved["classes"],
            saved["multilabel"],
            saved["rows_per_part"],
            saved["receipts"],
            saved.get("top"),
            saved.get("top_receipts", []),
            origin=origin,
            per_row_receipts=saved.get("per_row_receipts", {}),
        )
        for key, entry in saved.get("model", {}).items():
            values = read_part(solution._beside(f"model_{key}"), 0, entry["receipt"])
            solution.model[key] = values.reshape(entry["shape"])
            solution.model_receipts[key] = entry["receipt"]
        return solution

    @property
    def n_rows(self) -> int:
        """The rows that have scores. Any that the graph gained after the fit come later."""
        return sum(receipt[0] for receipt in self.receipts)

    def write(
        self,
        part: int,
        scores: np.ndarray,
        classes: np.ndarray | None = None,
        per_row: Mapping[str, np.ndarray] | None = None,
    ) -> tuple[Receipt, ...]:
        """Write one part, and return its receipts.

        `scores` has every class's scores or, with their `classes`, each row's `top` best, where -1
        is no class. Any process may write a part. The one that will commit must `accept` the
        receipts, in order.
        """
        if self.top and classes is None:
            classes = np.argsort(-scores, axis=1, kind="stable")[:, : self.top]
            scores = np.take_along_axis(scores, classes, axis=1)
        with self._writing():
            receipts = [write_part(self.scores, part, scores)]
            if classes is not None:
                receipts.append(write_part(self._beside("classes"), part, classes))
            for key in self.per_row_receipts:
                receipts.append(write_part(self._beside(f"row_{key}"), part, (per_row or {})[key]))
        return tuple(receipts)

    def accept(self, receipts: tuple[Receipt, ...]) -> None:
        """Record what `write` returned for the next part."""
        top = [self.top_receipts] if self.top else []
        lists = self.receipts, *top, *self.per_row_receipts.values()
        for kept, receipt in zip(lists, receipts, strict=True):
            kept.append(receipt)

    def append(
        self,
        scores: np.ndarray,
        classes: np.ndarray | None = None,
        per_row: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """Write and accept the next part."""
        self.accept(self.write(len(self.receipts), scores, classes, per_row))

    def commit(self) -> None:
        """Take the place of the solution of the same name. Of two that race, one is refused."""
        draft = self._draft
        assert draft is not None
        model: dict[str, Any] = {}
        with self._writing():
            for key, values in self.model.items():
                receipt = write_whole(self._beside(f"model_{key}"), np.ravel(values))
                self.model_receipts[key] = receipt
                model[key] = {"shape": np.shape(values), "receipt": receipt}
            remove_drafts(self.scores)
            self.scores.sync()
            self._check_graph(draft.root)
        saved = {
            "scores": self.scores.name,
            "generation": draft.generation,
            "classes": self.classes,
            "multilabel": self.multilabel,
            "rows_per_part": self.rows_per_part,
            "receipts": self.receipts,
            "top": self.top,
            "top_receipts": self.top_receipts,
            "per_row_receipts": self.per_row_receipts,
            "model": model,
            "origin": self.origin,
            "commits": commits_after(_saved_in(draft.pointer), self.scores.name),
        }
        self._draft = None  # the pointer may name the scores from here on, even after an error
        try:
            draft.pointer.advance(json.dumps(saved, indent=1).encode(), draft.generation)
        except ConflictError:
            if self.scores.name not in _saved_in(Pointer.read(self.manifest)).get("commits", ()):
                raise
        finally:
            with suppress(OSError, StoreError):
                _sweep(self.manifest.parent, draft.name)

    def abandon(self) -> None:
        """Remove what was written, unless it may have been committed."""
        if self._draft:
            with suppress(OSError):
                remove_own(self.scores, SOLUTION_FILES)

    def shards(self) -> Iterator[tuple[Location, int, Receipt]]:
        """Yield the arguments of `read_part` for all that the solution consists of."""
        for part, receipt in enumerate(self.receipts):
            yield self.scores, part, receipt
        for part, receipt in enumerate(self.top_receipts):
            yield self._beside("classes"), part, receipt
        for key, receipts in self.per_row_receipts.items():
            for part, receipt in enumerate(receipts):
                yield self._beside(f"row_{key}"), part, receipt
        for key, receipt in self.model_receipts.items():
            yield self._beside(f"model_{key}"), 0, receipt

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows' scores, of shape (rows, classes). A score that was not kept is 0."""
        if not self.top:
            return self._take(self.scores, self.receipts, rows)
        result = np.zeros((len(rows), len(self.classes) + 1), np.float32)  # the last is for -1
        np.put_along_axis(result, *self.take_top(rows), axis=1)
        return result[:, :-1]

    def take_top(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' best classes and their scores, each of shape (rows, top)."""
        classes = self._take(self._beside("classes"), self.top_receipts, rows)
        return classes, self._take(self.scores, self.receipts, rows)

    def take_per_row(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Return the given rows' values of one of the names in `per_row_receipts`."""
        return self._take(self._beside(f"row_{name}"), self.per_row_receipts[name], rows)

    def _take(self, array: Location, receipts: list[Receipt], rows: np.ndarray) -> np.ndarray:
        no_rows = read_part(array, 0, Receipt(0, 0))
        result = np.empty((len(rows), *no_rows.shape[1:]), no_rows.dtype)
        parts, offsets = np.divmod(rows, self.rows_per_part)
        for part in np.unique(parts).tolist():
            wanted = parts == part
            result[wanted] = read_part(array, part, receipts[part])[offsets[wanted]]
        return result

    def _beside(self, name: str) -> Location:
        """Return an array in the scores' own folder, so that a solution comes and goes as one."""
        return self.scores / name

    def _check_graph(self, root: Location) -> None:
        if (read_manifest(root) or {}).get("data") != self.manifest.parent.name:
            raise ConflictError(f"The graph in {root} was replaced during this fit.")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """After an error, abandon the solution, and say so if another writer is the cause.

        The winner of a race deletes the loser's folder, which shows as any kind of error.
        """
        try:
            yield
        except Exception:
            self.abandon()
            if self._draft:
                self._check_graph(self._draft.root)
                self._draft.pointer.check()
            raise


def _is_fit_of(store: GraphStore, fingerprint: str) -> bool:
    """Tell whether the store grew from the fit's graph, or both grew into the latest version."""
    if store.grew_from(fingerprint):
        return True
    latest = GraphStore.open(store.root.url)
    return latest.grew_from(fingerprint) and latest.grew_from(store.manifest["fingerprint"])


def _sweep(data: Location, name: str) -> None:
    entries = data.names()
    saved = (data / f"solution-{name}.json").read_json()
    name = re.escape(name)
    own = rf"scores-{name}-[0-9a-f]{{16}}-\d+|solution-{name}\.json{BESIDE_POINTER}"
    stale = [entry for entry in entries if re.fullmatch(own, entry)]
    sweep(data, stale, {saved.get("scores")}, saved.get("generation", 0), SOLUTION_FILES)
    # In format 1 a folder's name does not say which solution it belongs to.
    stale = [entry for entry in entries if re.fullmatch(r"scores-[0-9a-f]{32}", entry)]
    if stale:
        pointers = (entry for entry in entries if re.fullmatch(r"solution-.*\.json", entry))
        named = {(data / entry).read_json().get("scores") for entry in pointers}
        sweep(data, stale, named, 0, SOLUTION_FILES)
