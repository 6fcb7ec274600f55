"""A project as the page holds it: its log in memory, and the one way to write to that log."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from emsl_dist.annotate.classes import ClassList
from emsl_dist.annotate.journal import ROWS, Journal
from emsl_dist.annotate.labels import Conflict, Json, as_json
from emsl_dist.annotate.samples import Samples
from emsl_dist.errors import InputError, counted
from emsl_dist.io.classes import class_key
from emsl_dist.project.answers import Label, rows_of
from emsl_dist.project.folder import Rows
from emsl_dist.project.hints import classes_in, layers_in
from emsl_dist.project.log import Entry, Transaction
from emsl_dist.project.project import Project

logger = logging.getLogger("emsl_dist")


class Job:
    """A project and its log in memory. Other pages and commands may work on it at the same time.

    Attributes
    ----------
    changed : guards the job and all that the desk holds, and is notified of every change.
    rows, samples : the project's samples, which are replaced when `emsl add` brings more.
    journal, classes : the log and its classes, as of the last `refresh` or `write`.
    notice : the latest thing to tell everybody, and its time.
    """

    journal: Journal
    classes: ClassList

    def __init__(self, project: Project, samples: Samples, output: str | None = None) -> None:
        self.project, self.samples, self.rows = project, samples, project.rows()
        self.folder, self.log = project.folder.path, project.folder.log
        self.name = self.folder.name
        self.output = output or str(self.folder / "predictions.csv")
        self.changed = threading.Condition()
        self.notice: tuple[str, float] | None = None
        self._rows_by_id: dict[str, int] = {}
        self._people: dict[str, str] = {}
        with self.log.reading() as log:
            self._read(log)

    def offer(self, names: Sequence[str]) -> None:
        """List these classes before any sample has them, unless they were renamed or removed."""

        def entries() -> list[Entry]:
            former = self.journal.renamed_since(0)
            spelled = self.classes.spelled([name for name in names if name not in former])
            return self.classes.additions(list(spelled.values()), is_offered=True)

        self.write(entries)

    def refresh(self) -> None:
        """Take in what other programs have saved."""
        with self.changed:
            self._follow_rows()
            with self.log.reading() as log:
                is_current = log.last_number() == self.journal.last
            if not is_current:
                self._commit(list)

    def write(self, make_entries: Callable[[], Sequence[Entry]]) -> None:
        """Append what `make_entries` returns once the journal is current. It is then on disk."""
        with self.changed:
            self.refresh()
            self._commit(make_entries)

    def notify(self, text: str) -> None:
        logger.info("%s", text)
        self.notice = text, time.time()

    def wrote_fit(self) -> None:
        """Called, with the project's turn, once the latest fit or its audit has changed."""

    def row_of(self, sample: str) -> int:
        """Return the row of a sample that the log names, or -1 if the data no longer has it."""
        if sample not in self._rows_by_id:
            self._find([sample])
        return self._rows_by_id[sample]

    def id_of(self, row: int) -> str:
        if not 0 <= row < self.rows.count:
            raise InputError(f"This job has no row {row}.")
        sample = self.samples.id_of(row)
        self._rows_by_id[sample] = row
        return sample

    def rows_of(self, samples: Iterable[str]) -> np.ndarray:
        """Return the rows of those of these samples that the data has."""
        samples = list(samples)
        self._find(samples)
        rows = np.fromiter(map(self._rows_by_id.__getitem__, samples), np.int64, len(samples))
        return rows[rows >= 0]

    def person(self, name: str) -> str | None:
        """Return a person's name as it was first spelled, or None for no name."""
        name = " ".join(name.split())
        if len(name) > 100 or not name.isprintable():
            raise InputError("A person's name has at most 100 characters, all of them printable.")
        return self._people.setdefault(class_key(name), name) or None

    def shown(self, label: Label | None) -> Json | None:
        """Return a label as the page takes it."""
        return as_json(label, self.journal.multilabel, self.classes.names)

    def _commit(self, make_entries: Callable[[], Sequence[Entry]]) -> None:
        is_changed = False
        try:
            with self.log.writing() as log:
                self._catch_up(log)
                entries = make_entries()
                is_changed = True
                log.append(entries)
                self._catch_up(log)
                log.append(self.classes.new_keys())
                self._mirror(log)
                self._catch_up(log)
        except BaseException:
            if is_changed:  # the log has rolled back what the journal has taken in
                with self.log.reading() as log:
                    self._read(log)
            raise
        self.changed.notify_all()

    def _follow_rows(self) -> None:
        """Take in samples that were added. Refuse to go on if a row may now be another sample."""
        folder = self.project.folder
        manifest = folder.manifest()
        if manifest.contents is None or manifest.contents.graph == self.rows.contents.graph:
            return
        rows = Rows(folder, folder.storage(manifest), manifest.contents)
        samples, before = Samples.of_project(rows), self.samples
        if not (rows.store.grew_from(str(self.rows.contents.graph)) or samples.begins_with(before)):
            raise Conflict(
                "The project's samples have changed. Every answer so far is saved: stop "
                "`emsl annotate`, and run it again."
            )
        self.rows, self.samples, self._rows_by_id = rows, samples, {}
        self._commit(lambda: [Entry(ROWS, details={"n_rows": rows.count})])
        self.notify(f"The project now has {counted(rows.count, 'sample')}.")

    def _mirror(self, log: Transaction) -> None:
        """Called before the log commits. A job with a table of labels prepares that here."""

    def _note(self, samples: set[str] | None) -> None:
        """Called with the samples whose answers have changed, or None if any may have."""

    def _catch_up(self, log: Transaction) -> None:
        if log.last_number() == self.journal.last:
            return
        samples = self.journal.catch_up(log)
        if samples is None:
            self._read(log)
        else:
            self._find(samples)
            self.classes = ClassList(self.journal, self._hinted)
            self._note(samples)

    def _read(self, log: Transaction) -> None:
        self.journal = Journal(log)
        self._hinted = classes_in(layers_in(log))
        self.classes = ClassList(self.journal, self._hinted)
        self._find([*self.journal.drawn, *filter(None, (e.sample for e in self.journal.trail))])
        names = dict.fromkeys(entry.annotator for entry in reversed(self.journal.trail))
        self._people |= {class_key(name): name for name in names if name}
        self._note(None)

    def _find(self, samples: Iterable[str]) -> None:
        if new := [sample for sample in dict.fromkeys(samples) if sample not in self._rows_by_id]:
            rows = rows_of(new, self.samples.ids, self.rows.count)
            self._rows_by_id.update(zip(new, rows.tolist(), strict=True))
