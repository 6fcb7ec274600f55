"""All that a labelling job keeps on disk: its labels, its audit, and the rows that were passed."""

import json
from collections import ChainMap, Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from filelock import FileLock, Timeout

from emsl_dist.annotate.answers import Answer, checked_name
from emsl_dist.annotate.label_file import LabelFile, Reader
from emsl_dist.checking.evaluation.audit import AuditRecord, draw_audit, fingerprint
from emsl_dist.errors import InputError
from emsl_dist.io.files import atomic_update, locate
from emsl_dist.io.ids import find_rows
from emsl_dist.io.labels import natural_order
from emsl_dist.io.predictions import read_predictions
from emsl_dist.limits import MAX_CLASSES

QUEUES = NEXT, DOUBTFUL, NOVEL, AUDIT = "next", "doubtful", "novel", "audit"
_MOST_AUDITED = 5000


def work_folder(labels: Path) -> Path:
    return labels.with_name(f"{labels.name}.annotate")


class Assignment:
    """One process at a time may hold a job. It is not safe for several threads.

    `given` are labels from other files, which answers overrule. `declared` are classes to offer
    before any sample has them. `groups` has each row's patient or the like.
    """

    def __init__(
        self,
        path: Path,
        reader: Reader,
        given: Mapping[int, Answer],
        declared: Sequence[str],
        groups: np.ndarray | None,
    ) -> None:
        self.reader, self.multilabel, self.groups = reader, reader.multilabel, groups
        self.folder = work_folder(path.resolve())
        self._given = given
        self._declared = [checked_name(name, self.multilabel) for name in declared]
        self.folder.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.folder / "lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"Another `emsl annotate` is writing {path}. Open its address, which several "
                "people can share, or stop it."
            ) from None
        try:
            self.labels = LabelFile(path, reader, self.folder)
            self.audit = LabelFile(self.folder / "audit.csv", reader, self.folder)
            self.passed = self._read_passed()
        except BaseException:
            self._lock.release()
            raise
        self.n_changes = 0  # of the labels that the solvers see
        self._spellings: dict[str, str] = {}
        self._recount()
        self.audit_draw = self._draw_audit()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @property
    def answers(self) -> Mapping[int, Answer]:
        return ChainMap(self.labels.answers, self._given)  # type: ignore[arg-type]

    @property
    def classes(self) -> list[str]:
        """In an order that new classes do not upset. One whose last label is undone goes."""
        return [name for name in self._spellings.values() if self._uses[name] > 0]

    def file_of(self, queue: str) -> LabelFile:
        return self.audit if queue == AUDIT else self.labels

    def refresh(self) -> None:
        """Take in what other programs have saved."""
        for file in (self.labels, self.audit):
            if file.refresh():
                self.n_changes += 1
                self._recount()

    def parse(self, present: Sequence[str], unknown: Sequence[str]) -> Answer:
        """An answer in the spellings that are in use."""
        if not self.multilabel and (len(present) != 1 or unknown):
            raise InputError("A sample of this job has exactly one class.")
        known = {self.reader.key(name): name for name in self.classes}

        def spelled(name: str) -> str:
            if (key := self.reader.key(name)) not in known:
                known[key] = checked_name(name, self.multilabel)
            if len(known) > MAX_CLASSES:
                raise InputError(f"A job can have at most {MAX_CLASSES:,} classes.")
            return known[key]

        sure = set(map(spelled, present))
        return Answer(tuple(sorted(sure)), tuple(sorted(set(map(spelled, unknown)) - sure)))

    def save(self, queue: str, row: int, answer: Answer | None) -> None:
        file = self.file_of(queue)
        shown = file.answers if queue == AUDIT else self.answers
        before = shown.get(row)
        file.set(row, answer)
        self._count(before, -1, queue != AUDIT)
        self._count(shown.get(row), 1, queue != AUDIT)
        self.n_changes += queue != AUDIT

    def mark_passed(self, queue: str, row: int, is_passed: bool) -> None:
        """A row that was skipped, or whose doubtful label was looked at, stays out of its queue."""
        rows = self.passed[queue] | {row} if is_passed else self.passed[queue] - {row}
        passed = self.passed | {queue: rows}
        ids = {name: list(map(self.reader.id_of, sorted(some))) for name, some in passed.items()}
        with atomic_update(self.folder / "passed.json") as file:
            file.write(json.dumps(ids).encode())
        self.passed = passed

    def tie_audit_to(self, path: str) -> None:
        """Tell `emsl certify` that the audit is a random sample of these predictions."""
        predictions, ids = read_predictions(path, False), map(self.reader.id_of, self.audit_draw)
        mark = fingerprint(predictions.ids, predictions.labels)
        AuditRecord(locate(path), mark, 0, list(ids)).write(str(self.audit.path))

    def _draw_audit(self) -> list[int]:
        """A row's turn follows from its id, so a restart continues the same draw."""
        ids, rows = self.reader.ids, np.delete(np.arange(self.reader.n_samples), list(self.answers))
        return list(rows[draw_audit(rows if ids is None else ids[rows], _MOST_AUDITED)].tolist())

    def _read_passed(self) -> dict[str, set[int]]:
        path, reader = self.folder / "passed.json", self.reader
        try:
            ids = json.loads(path.read_bytes()) if path.exists() else {}
            rows = {q: find_rows(ids.get(q, []), reader.ids, reader.n_samples) for q in QUEUES}
        except (ValueError, AttributeError) as error:
            raise InputError(
                f"{path} is damaged ({error}). It holds no label: delete it."
            ) from None
        return {queue: set(found[found >= 0].tolist()) for queue, found in rows.items()}

    def _recount(self) -> None:
        """Also gives each class one spelling, whichever file it comes from."""
        files = self._given, self.labels.answers, self.audit.answers
        names = {name for file in files for answer in set(file.values()) for name in answer.names}
        for name in [*self._declared, *sorted(names, key=natural_order)]:
            self._spellings.setdefault(self.reader.key(name), name)
        spelled = {name: self._spellings[self.reader.key(name)] for name in names}

        def respelled(answers: Mapping[int, Answer]) -> dict[int, Answer]:
            of = {
                answer: Answer(*(tuple(sorted(spelled[n] for n in part)) for part in answer))
                for answer in set(answers.values())
            }
            return {row: of[answer] for row, answer in answers.items()}

        self._given, self.labels.answers, self.audit.answers = map(respelled, files)
        self.n_labels = 0
        self.counts: Counter[str] = Counter()  # labels, or positives, of each class
        self._uses = Counter(self._spellings[self.reader.key(name)] for name in self._declared)
        for answers, is_label in ((self.answers, True), (self.audit.answers, False)):
            for answer, times in Counter(answers.values()).items():
                self._count(answer, times, is_label)

    def _count(self, answer: Answer | None, times: int, is_label: bool) -> None:
        if answer is None:
            return
        self.n_labels += times * is_label
        for name in answer.names:
            self._spellings[self.reader.key(name)] = name
            self._uses[name] += times
            self.counts[name] += times * (is_label and name in answer.present)
