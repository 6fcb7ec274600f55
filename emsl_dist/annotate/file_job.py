"""A job in separate files: a graph store, a table of labels, and a folder beside that table."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from distributed import Client

from emsl_dist.annotate.answers import Answer, answers_of, checked_name
from emsl_dist.annotate.exhibits import Exhibits
from emsl_dist.annotate.job import AUDIT, DOUBTFUL, QUEUES, Job, Undo
from emsl_dist.annotate.label_file import LabelFile, Reader
from emsl_dist.checking.evaluation.audit import AuditRecord, draw_audit
from emsl_dist.errors import InputError
from emsl_dist.graph.graph import Graph
from emsl_dist.io.files import atomic_update, check_writable, locate
from emsl_dist.io.ids import find_rows
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.labels import Labels, read_labels
from emsl_dist.io.lists import read_groups
from emsl_dist.io.prediction_table import PredictionTable
from emsl_dist.io.records import check_predictions_output
from emsl_dist.io.tables import TableFormat
from emsl_dist.project.fit import Destination, FitOptions, propagate
from emsl_dist.steps.labels import options_for_store
from emsl_dist.store.disk import locked

_MOST_AUDITED = 5000


@dataclass(frozen=True)
class Files:
    """`labels` gains the answers, which overrule the tables `given`.

    `classes` are offered before any sample has them. `output` is for the predictions.
    """

    store: str
    labels: str
    reading: LabelOptions
    given: Sequence[str] = ()
    classes: Sequence[str] = ()
    output: str | None = None
    images: Sequence[str] = ()
    texts: str | None = None
    text_column: str | None = None

    @property
    def path(self) -> Path:
        return Path(self.labels).expanduser()

    @property
    def folder(self) -> Path:
        """It holds the audit, the skips and, by default, the predictions."""
        return Path(f"{self.path.resolve()}.annotate")


@contextmanager
def open_files(files: Files) -> Iterator["FileJob"]:
    """Yield the job. One process at a time may hold it."""
    if "://" in files.labels:
        raise InputError("Answers need a local file. Name one, and pass this one as --given.")
    if files.reading.only:
        raise InputError("--only would hide new answers. Leave it out.")
    graph, inputs = Graph.open(files.store), [*files.given, files.texts]
    check_writable(files.path, inputs)
    if files.output:
        check_predictions_output(files.output, [files.path, *inputs, files.folder / "audit.csv"])
    samples = Exhibits(
        graph.ids,
        graph.n_samples,
        files.images,
        files.texts,
        files.text_column,
        files.reading.id_column,
    )
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(files.folder / "lock", wait=False))
        except BlockingIOError:
            raise InputError(
                f"Another `emsl annotate` is writing {files.path}. Open its address, which several "
                "people can share, or stop it."
            ) from None
        yield FileJob(files, graph, samples)


class FileJob(Job):
    def __init__(self, files: Files, graph: Graph, samples: Exhibits) -> None:
        super().__init__()
        self.graph, self.samples, self.name, self._files = graph, samples, files.path.name, files
        self._format = TableFormat.current()  # the page's threads do not inherit it
        ids, n_samples, path = graph.ids, graph.n_samples, files.path
        known = (*files.reading.keep_labels, *files.classes)
        reading = options_for_store(replace(files.reading, keep_labels=known), graph.store)

        def read(paths: Sequence[str | Path], multilabel: bool | None) -> Labels:
            return read_labels(paths, ids, n_samples, replace(reading, multilabel=multilabel))

        own = [path] if path.exists() and path.stat().st_size else []
        kinds = [
            read(paths, reading.multilabel).multilabel for paths in (files.given, own) if paths
        ]
        if not kinds and reading.multilabel is None:
            kinds = [multilabel for _, multilabel in reading.earlier[:1]]
        self.multilabel = any(kinds) or bool(reading.multilabel)
        self.case_sensitive = reading.case_sensitive
        self._reading = replace(reading, multilabel=self.multilabel, later_wins=True)
        kind = self.multilabel or reading.multilabel  # None is how `emsl propagate` would read it
        self._reader = Reader(
            lambda file: read([file], kind),
            ids,
            n_samples,
            self.multilabel,
            reading.id_column,
            reading.label_column,
            reading.case_sensitive,
        )
        self.groups = read_groups([*files.given, *own], ids, n_samples, reading)
        self._declared = [checked_name(name, self.multilabel) for name in files.classes]
        given = answers_of(read(files.given, self.multilabel)) if files.given else {}
        self._labels = LabelFile(path, self._reader, files.folder)
        self._audit = LabelFile(files.folder / "audit.csv", self._reader, files.folder)
        self.passed = self._read_passed()
        self._take_all(self._declared, self._labels.answers, self._audit.answers, given)
        # A row's turn follows from its id, so a restart continues the same draw.
        rows = np.delete(np.arange(n_samples), list(self.answers))
        self.audit_draw = rows[
            draw_audit(rows if ids is None else ids[rows], _MOST_AUDITED)
        ].tolist()

    def refresh(self) -> None:
        for file in (self._labels, self._audit):
            with self._format.applied():
                is_changed = file.refresh()
            if is_changed:
                own, audited = self._labels.answers, self._audit.answers
                self._take_all(self._declared, own, audited, self._given)

    def save(self, queue: str, row: int, answer: Answer) -> Undo:
        before = (self.audited if queue == AUDIT else self._own).get(row)
        is_new = answer != self.label_of(queue, row)

        def undo() -> None:
            if is_new:
                self._set(queue, row, before)
            if queue == DOUBTFUL:
                self._mark_passed(queue, row, False)

        if is_new:
            self._set(queue, row, answer)
        if queue == DOUBTFUL:
            self._mark_passed(queue, row, True)
        return undo

    def skip(self, queue: str, row: int) -> Undo:
        self._mark_passed(queue, row, True)
        return partial(self._mark_passed, queue, row, False)

    def write_predictions(self, client: Client | None) -> str:
        files = self._files
        output = files.output or str(files.folder / "predictions.csv")
        tables, destination = [*files.given, str(files.path)], Destination(output, restart=True)
        connect = partial(nullcontext, client)
        with self._format.applied():
            propagate(files.store, tables, self._reading, FitOptions(), destination, connect)
        # This tells `emsl certify` that the audit is a random sample of these predictions.
        mark, drawn = PredictionTable(output).fingerprint, map(self._reader.id_of, self.audit_draw)
        AuditRecord(locate(output), mark.labels, 0, list(drawn)).write(str(self._audit.path))
        return f"Wrote {output}"

    def _set(self, queue: str, row: int, answer: Answer | None) -> None:
        with self._format.applied():
            (self._audit if queue == AUDIT else self._labels).set(row, answer)
        self._take(queue, row, answer)

    def _mark_passed(self, queue: str, row: int, is_passed: bool) -> None:
        rows = self.passed[queue] | {row} if is_passed else self.passed[queue] - {row}
        passed = self.passed | {queue: rows}
        ids = {name: list(map(self._reader.id_of, sorted(some))) for name, some in passed.items()}
        with atomic_update(self._files.folder / "passed.json") as file:
            file.write(json.dumps(ids).encode())
        self.passed = passed

    def _read_passed(self) -> dict[str, set[int]]:
        path, reader = self._files.folder / "passed.json", self._reader
        try:
            ids = json.loads(path.read_bytes()) if path.exists() else {}
            rows = {q: find_rows(ids.get(q, []), reader.ids, reader.n_samples) for q in QUEUES}
        except (ValueError, AttributeError) as error:
            raise InputError(
                f"{path} is damaged ({error}). It holds no label: delete it."
            ) from None
        return {queue: set(found[found >= 0].tolist()) for queue, found in rows.items()}
