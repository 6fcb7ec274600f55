"""Keep a table of labels and the log in step, whichever of them changes.

A spreadsheet that was opened before an answer was given saves the table without it. To tell that
from an edit, the log notes every line that the page overwrites.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from difflib import SequenceMatcher

from emsl_dist.annotate.files.label_file import LabelFile
from emsl_dist.annotate.files.reader import Lines, Reader, Said
from emsl_dist.annotate.job import Job
from emsl_dist.errors import InputError
from emsl_dist.io.answers import cell_text
from emsl_dist.project.answers import answer_entry, label_in
from emsl_dist.project.class_changes import RENAME
from emsl_dist.project.log import Entry, Transaction

TABLE = "table"  # the kind of entry
_QUIET_SECONDS = 0.15  # since a program last wrote to the file, after which it has finished
_LIKE_A_CORRECTION = 0.75  # the similarity of two names


class Mirror:
    """Writes the log's answers to one table, and finds a person's edits of that table.

    `votes_of` gives those of a sample's answers that belong in it.

    The file's lines overrule those of the tables `given`, which are only read. An answer that is
    taken from either is logged as chosen in the way `how`.
    """

    def __init__(
        self,
        job: Job,
        file: LabelFile,
        reader: Reader,
        votes_of: Callable[[str], list[Entry]],
        how: str,
        given: Lines | None = None,
    ) -> None:
        self.file, self._job, self._reader, self._votes_of = file, job, reader, votes_of
        self._how, self._given = how, given or {}
        # For each sample, what the page has overwritten (None for no line), and in which write.
        self._overwritten: defaultdict[str, dict[Said | None, int]] = defaultdict(dict)
        self._n_writes = 0
        self._news: tuple[int, dict[str, Said]] = 0, {}  # the last write that no older copy has
        self._is_remade = False
        with job.log.reading() as log:
            for entry in log.entries(TABLE):
                if entry.details["how"] == how:
                    self._remember(entry.details["lines"])

    def load(self) -> None:
        """Read the file, once the program that saves it has finished."""
        path = self.file.path
        for _ in range(20):
            age = time.time() - path.stat().st_mtime if path.exists() else 0
            is_awaited = self.file.said or path.exists()
            if not (is_awaited and 0 <= age < _QUIET_SECONDS):
                break
            time.sleep(_QUIET_SECONDS - age)
        self._is_remade = not path.exists()
        self.file.load()

    def renamings(self) -> list[Entry]:
        """Return an entry for each class whose name was corrected throughout the file."""
        before, after = defaultdict[str, set[int]](set), defaultdict[str, set[int]](set)
        edited = self._edits()[0]
        for row, said in edited.items():
            for names, cells in (before, self._wanted(self._job.id_of(row))), (after, said):
                for name in self._names(cells if said else ()):
                    names[name].add(row)
        in_file = self._names(("", cell) for cell in Reader.said_once(self._given | self.file.said))
        new = {frozenset(rows): name for name, rows in after.items()}
        entries = []
        for old, rows in before.items():
            name = new.get(frozenset(rows), "")
            if name and old not in in_file and self._job.classes.find(name) in (None, old):
                similarity = SequenceMatcher(None, old.casefold(), name.casefold()).ratio()
                if len(rows) > 1 or similarity >= _LIKE_A_CORRECTION:
                    entries.append(Entry(RENAME, label=old, details={"to": name, "merges": False}))
        return entries

    def outside_answers(self, is_wanted: Callable[[str], bool]) -> tuple[list[Entry], int]:
        """Return the entries for what was changed in the file, and how many answers it has lost."""
        (edited, n_lost), entries = self._edits(), []
        for row, said in edited.items():
            sample, source = self._job.id_of(row), self.file.path.name
            for at, (who, cell) in enumerate(said or [("", "")]) if is_wanted(sample) else ():
                label = self._reader.label_of(cell) if cell else None
                entries.append(
                    answer_entry(sample, label, who or None, self._how, source, True, joins=at > 0)
                )
        return entries, n_lost

    def prepare(self, log: Transaction, samples: Iterable[str] | None) -> Callable[[], None] | None:
        """Return the function that brings these samples' lines up to date, or with None all lines.

        Call it once the log has committed. If it is never called, the file is just an older copy.
        """
        job, changes = self._job, {}
        for row in self._rows() if samples is None else job.rows_of(samples).tolist():
            sample = job.id_of(row)
            if self._agrees(sample, self._said(row)):
                continue
            if row in self._given and not self._votes_of(sample):
                raise InputError(
                    f"The label of {sample} is in a table of --given, which is only read. Give it "
                    "another label, or remove it there."
                )
            is_as_given = row in self._given and self._agrees(sample, self._given[row])
            changes[row] = () if is_as_given else self._wanted(sample)
        if not changes:
            return None
        write = self.file.prepare(changes)
        lines = [[job.id_of(row), self.file.said.get(row), now] for row, now in changes.items()]
        log.append([Entry(TABLE, details={"how": self._how, "lines": lines})])
        self._remember(lines)
        return write

    def _edits(self) -> tuple[Lines, int]:
        """Return the rows that a person has changed, and the number that only an old copy has."""
        job, edited, n_lost = self._job, {}, 0
        number, news = self._news
        is_recent = any(self.file.said.get(job.row_of(name)) == now for name, now in news.items())
        for row in self._rows():
            sample, said = job.id_of(row), self._said(row)
            if self._agrees(sample, said):
                continue
            overwritten = self._overwritten.get(sample, {})
            is_old = overwritten.get(self.file.said.get(row), 0) > number * is_recent
            was_here = overwritten or any(v.how == self._how for v in self._votes_of(sample))
            if is_old or (not said and (self._is_remade or not was_here)):
                n_lost += 1
            else:
                edited[row] = said
        return edited, n_lost

    def _rows(self) -> list[int]:
        answered = self._job.rows_of(self._job.journal.votes).tolist()
        return list(dict.fromkeys([*self._given, *self.file.said, *answered]))

    def _said(self, row: int) -> Said:
        return self.file.said.get(row) or self._given.get(row, ())

    def _wanted(self, sample: str, with_names: bool = False) -> Said:
        """A table gets a column of annotators only when they disagree."""
        votes, classes = self._votes_of(sample), self._job.classes.names
        said = sorted((v.annotator or "", cell_text(label_in(v) or "", classes)) for v in votes)
        if with_names or self.file.has_annotators or len({cell for _, cell in said}) > 1:
            return tuple(said)
        return tuple(("", cell) for _, cell in said[:1])

    def _agrees(self, sample: str, said: Said) -> bool:
        wanted = self._wanted(sample, with_names=any(who for who, _ in said))
        is_unsigned = len(said) == len(wanted) == 1 and not said[0][0]
        return said[0][1] == wanted[0][1] if is_unsigned else said == wanted

    def _names(self, said: Iterable[tuple[str, str]]) -> set[str]:
        return {name for _, cell in said for name in self._reader.names_in(cell)}

    def _remember(self, lines: Iterable[list]) -> None:
        self._n_writes += 1
        news = {}
        for sample, *values in lines:
            was, now = (None if said is None else tuple(map(tuple, said)) for said in values)
            if now and now not in self._overwritten[sample]:
                news[sample] = now
            self._overwritten[sample][was] = self._n_writes
        if news:
            self._news = self._n_writes, news
