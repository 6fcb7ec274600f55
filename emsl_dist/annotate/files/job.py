"""A job in separate files: a graph store, a table of labels, and a folder beside that table."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from emsl_dist.annotate.files import audits
from emsl_dist.annotate.files.exhibits import with_images, with_texts
from emsl_dist.annotate.files.folder import TableFolder
from emsl_dist.annotate.files.label_file import LabelFile
from emsl_dist.annotate.files.mirror import Mirror
from emsl_dist.annotate.files.reader import Lines, Reader
from emsl_dist.annotate.job import Job
from emsl_dist.annotate.samples import Samples
from emsl_dist.errors import InputError
from emsl_dist.graph.graph import Graph
from emsl_dist.io.answers import read_votes
from emsl_dist.io.files import check_writable
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.lists import read_memberships
from emsl_dist.io.records import check_predictions_output
from emsl_dist.io.tables import TableFormat
from emsl_dist.project.answers import GIVEN, GROUPS, RANDOM, TASK
from emsl_dist.project.class_changes import UNDO, step_of
from emsl_dist.project.connection import Connect
from emsl_dist.project.log import Entry, Transaction
from emsl_dist.project.project import Project
from emsl_dist.steps.labels import options_for_store
from emsl_dist.store.disk import locked


@dataclass(frozen=True)
class Files:
    """The command's files. `labels` gains the answers, which overrule the tables `given`.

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
        """It holds the log, the audit and, by default, the predictions."""
        return Path(f"{self.path.resolve()}.annotate")


@contextmanager
def open_files(files: Files, connect: Connect) -> Iterator["FileJob"]:
    """Yield the job. One process at a time may hold it."""
    if "://" in files.labels:
        raise InputError("Answers need a local file. Name one, and pass this one as --given.")
    if files.reading.only:
        raise InputError("--only would hide new answers. Leave it out.")
    graph, inputs = Graph.open(files.store), [*files.given, files.texts]
    check_writable(files.path, inputs)
    if files.output:
        check_predictions_output(files.output, [files.path, *inputs, files.folder / audits.FILE])
    ids, count = graph.ids, graph.n_samples
    samples = Samples(ids, count)
    if files.images:
        features = graph.store.manifest["settings"].get("source")
        samples = with_images(ids, count, files.images, features)
    elif files.texts:
        samples = with_texts(ids, count, files.texts, files.text_column, files.reading.id_column)
    with ExitStack() as stack:
        try:
            has_locks = stack.enter_context(locked(files.folder / "lock", wait=False))
        except BlockingIOError:
            raise InputError(
                f"Another `emsl annotate` is writing {files.path}. Open its address, which several "
                "people can share, or stop it."
            ) from None
        project = Project(TableFolder(files.folder, graph.store, has_locks), connect)
        yield FileJob(project, samples, files)


class FileJob(Job):
    """The table holds the labels, and `audit.csv` the answers to the open audit."""

    def __init__(self, project: Project, samples: Samples, files: Files) -> None:
        self._unwritten: set[str] | None = None  # None: any sample may be
        self._mirrors: list[Mirror] = []
        self._writes: list[tuple[LabelFile, Callable[[], None]]] = []
        super().__init__(project, samples, files.output)
        self.name = files.path.name
        self._format = TableFormat.current()  # the page's threads do not inherit it
        reader = self._reader = self._reader_for(files)
        tables = [*files.given, *[str(files.path)] * _has_content(files.path)]
        table = LabelFile(files.path, reader, self.folder)
        audit = LabelFile(self.folder / audits.FILE, reader, self.folder)
        given: Lines = {}
        for path in files.given:
            given |= reader.read(path)
        self.write(partial(self._settings, tables))
        self.offer(files.classes)
        self._labels = Mirror(self, table, reader, self._labels_of, GIVEN, given)
        self._audit = Mirror(self, audit, reader, self._audit_answers_of, RANDOM)
        self._mirrors = [self._labels]
        self.refresh()
        audits.adopt_released(self, reader)
        self.refresh()

    def refresh(self) -> None:
        with self.changed, self._format.applied():
            super().refresh()
            if self.journal.audit and self._audit not in self._mirrors:
                self._mirrors.append(self._audit)
            for mirror in self._mirrors:
                if mirror.file.is_changed():
                    self._take_in(mirror)

    def write(self, make_entries: Callable[[], Sequence[Entry]]) -> None:
        with self.changed:
            super().write(make_entries)
            if any(file.is_changed() for file, _ in self._writes):
                self.refresh()

    def wrote_fit(self) -> None:
        self.refresh()
        audits.write_record(self)

    def _take_in(self, mirror: Mirror) -> None:
        """Log what another program has changed in a file, and write again what it has lost."""
        self._reader.classes, n_lost = self.classes.names, 0
        is_audit = mirror is self._audit

        def answers() -> list[Entry]:
            nonlocal n_lost
            # An answer in the table of labels is a label, even if the audit has drawn its sample.
            entries, n_lost = mirror.outside_answers(
                lambda sample: sample in self.journal.reserved or not is_audit
            )
            self._unwritten = None
            return entries

        try:
            mirror.load()
            if is_audit:
                audits.follow_record(self)
            mirrors, self._mirrors = self._mirrors, []
            try:
                self._commit(mirror.renamings)
            finally:
                self._mirrors = mirrors
            self._commit(answers)
        except BaseException:
            mirror.file.mark_unread()
            raise
        if n_lost:
            self.notify(
                f"{mirror.file.path.name} was saved without {n_lost:,} of the page's answers. They "
                "are in it again, so open it anew. To take an answer back, use History."
            )

    def _commit(self, make_entries: Callable[[], Sequence[Entry]]) -> None:
        """A step that cannot be written to its file is undone, so that the two never differ."""
        entries: list[Entry] = []

        def made() -> list[Entry]:
            entries.extend(make_entries())
            return entries

        with self._format.applied():
            super()._commit(made)
        try:
            for file, write in self._writes:
                if not file.is_changed():  # or else the next refresh writes what the file lacks
                    write()
        except OSError:
            self._unwritten = None
            if reversal := _reversal(entries):
                super()._commit(lambda: reversal)
            raise

    def _note(self, samples: set[str] | None) -> None:
        is_any = samples is None or self._unwritten is None
        self._unwritten = None if is_any else {*(self._unwritten or ()), *(samples or ())}

    def _mirror(self, log: Transaction) -> None:
        loaded = [mirror for mirror in self._mirrors if mirror.file.is_loaded]
        writes = [(mirror.file, mirror.prepare(log, self._unwritten)) for mirror in loaded]
        self._writes = [(file, write) for file, write in writes if write]
        self._unwritten = set()

    def _labels_of(self, sample: str) -> list[Entry]:
        audited = self._audit_answers_of(sample)
        return [vote for vote in self.journal.votes.get(sample, {}).values() if vote not in audited]

    def _audit_answers_of(self, sample: str) -> list[Entry]:
        votes = self.journal.standing(sample) if sample in self.journal.reserved else []
        return [vote for vote in votes if vote.how != GIVEN]

    def _reader_for(self, files: Files) -> Reader:
        """The kind of job is that of the log, else that of the tables or of the store's fit."""
        ids, count = self.samples.ids, self.samples.count
        known = (*files.reading.keep_labels, *files.classes)
        options = options_for_store(replace(files.reading, keep_labels=known), self.rows.store)
        multilabel = options.multilabel
        if multilabel is None and self.journal.multilabel:
            multilabel = True
        elif multilabel is None:
            lenient = replace(options, keep_labels=[*known, *self.classes.names])
            tables = [list(files.given), [files.path] * _has_content(files.path)]
            kinds = [read_votes(paths, ids, count, lenient).multilabel for paths in tables if paths]
            multilabel = any(kinds or [kind for _, kind in options.earlier[:1]])
        return Reader(ids, count, options, multilabel, self.classes.names)

    def _settings(self, tables: Sequence[str]) -> list[Entry]:
        """Return the entries for the kind of job and for the patients, as far as they are new."""
        reader, journal, groups = self._reader, self.journal, dict[str, str]()
        task = {"multilabel": reader.multilabel, "case_sensitive": reader.options.case_sensitive}
        entries = [Entry(TASK, details=task)] * (not task.items() <= journal.task.items())
        for table in tables:
            found = read_memberships(table, reader.ids, reader.count, reader.options)
            groups |= {reader.id_of(row): name for row, name in found.items()}
        new = dict(groups.items() - journal.memberships.items())
        return entries + [Entry(GROUPS, details=new)] * bool(new)


def _reversal(entries: Sequence[Entry]) -> list[Entry]:
    """Return the entry that takes back a step, an undo or a redo; none for other entries."""
    for entry in entries:
        if entry.kind == UNDO:
            return [entry._replace(details=entry.details | {"undone": not entry.details["undone"]})]
        if step := step_of(entry):
            return [Entry(UNDO, annotator=entry.annotator, details={"of": step, "undone": True})]
    return []


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0
