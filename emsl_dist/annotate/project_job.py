"""A job that is a project: every answer, undo and skip is an entry in its log."""

from collections.abc import Collection, Sequence
from dataclasses import asdict
from functools import cached_property, partial

import numpy as np
from distributed import Client

from emsl_dist.annotate.answers import Answer, answer_of, checked_name
from emsl_dist.annotate.job import AUDIT, DOUBTFUL, NEXT, NOVEL, QUEUES, Job, Undo
from emsl_dist.annotate.project_samples import ProjectSamples
from emsl_dist.errors import InputError
from emsl_dist.graph.graph import Graph
from emsl_dist.io.findings import Findings
from emsl_dist.io.prediction_table import PredictionTable
from emsl_dist.io.records import check_predictions_output
from emsl_dist.project import answers as logged
from emsl_dist.project import logged_audit
from emsl_dist.project.answers import Answers, Label, answer_entry, label_in, rows_of
from emsl_dist.project.evidence import hints_seen
from emsl_dist.project.guesses import Guessed, hinted_guesses
from emsl_dist.project.hints import classes_in, layers_of
from emsl_dist.project.log import Entry
from emsl_dist.project.logged_fit import Fit, current_fit, groups_of, staleness
from emsl_dist.project.project import Project

# How the log says that a question was chosen.
_HOW = {NEXT: logged.SUGGESTED, DOUBTFUL: logged.DOUBTED, NOVEL: logged.NOVEL, AUDIT: logged.RANDOM}
_FEW_LABELS = 5  # for each class, up to which names and hints give the guesses
_FEWEST_DRAWN = 20  # at a time; few, since no other queue may ask about them
_STALE_AUDIT = (
    "This audit checks predictions from before the latest labels. "
    "Write predictions to fit again and begin a new one."
)


class ProjectJob(Job):
    """`annotator` is who answers. Any number of pages may be open on one project.

    `classes` are offered beside the project's own, and `output` is for the predictions.
    """

    samples: ProjectSamples
    _last: int  # the number of the last entry of the log that is in memory
    _votes: dict[str, dict[str | None, Entry]]  # as in `Answers`

    def __init__(
        self,
        project: Project,
        annotator: str | None = None,
        classes: Sequence[str] = (),
        output: str | None = None,
    ) -> None:
        super().__init__()
        self._project, self._extra = project, classes
        self._rows, self._log = project.rows(), project.folder.log
        self._hinted_classes = classes_in(layers_of(project.folder))
        self._annotator = project.folder.answers().spelling_of_people()(annotator or None)
        self._output = output or str(project.folder.path / "predictions.csv")
        if output:
            check_predictions_output(output)
        self.name, self.graph = project.folder.path.name, Graph(self._rows.store)
        self._ids = self.graph.ids
        self.samples = ProjectSamples(self._rows, self._ids)
        self._audit_number: int | None = None
        self._memberships: dict[str, str] | None = None
        self._load()

    @property
    def reserved(self) -> Collection[int]:
        return self._drawn

    @property
    def can_extend_audit(self) -> bool:
        return len(self._drawn) + self._n_given < self.graph.n_samples

    def refresh(self) -> None:
        contents = self._project.folder.manifest().contents
        if contents is None or contents.graph != self._rows.contents.graph:
            raise InputError(
                "The project's samples have changed. Every answer so far is saved: stop "
                "`emsl annotate`, and run it again."
            )
        with self._log.reading() as log:
            is_changed = log.last_number() != self._last
        if is_changed:
            self._load()

    def save(self, queue: str, row: int, answer: Answer) -> Undo:
        sample = self.samples.id_of(row)
        label = Findings(answer.present, answer.unknown) if self.multilabel else answer.present[0]
        before = dict(self._votes.get(sample, {}))
        # A new finding may be unknown in earlier answers, and other people's votes count too.
        is_plain = not before and not (self.multilabel and {*answer.names} - {*self.classes})
        written = self._append(
            [answer_entry(sample, label, self._annotator, _HOW[queue])], is_plain
        )
        if written:
            self._votes[sample] = {self._annotator: written[0]}
            self._take(AUDIT if row in self._drawn else NEXT, row, answer)
            if self._drawn and row not in self._drawn:
                self.audit_note = _STALE_AUDIT
        return partial(self._take_back, queue, row, before)

    def skip(self, queue: str, row: int) -> Undo:
        self._mark_skipped(queue, row, True)
        return partial(self._mark_skipped, queue, row, False)

    def write_predictions(self, client: Client | None) -> str:
        """The latest fit's options are kept. The project has its own client."""
        latest = self._log.latest(logged.FIT)
        options = asdict(Fit(self._rows, latest).options) if latest else {}
        self._project.write_predictions(self._output, **options)
        return f"Wrote {self._output}"

    def hinted_guess(self, row: int) -> Answer | None:
        is_early = self.n_labels < _FEW_LABELS * max(len(self.classes), 2)
        guessed = self._hinted if is_early else None
        if guessed is None or np.all(guessed.labels[row] == -1):
            return None
        return Answer(answer_of(guessed.labels[row], guessed.classes).present)

    @cached_property
    def _hinted(self) -> Guessed | None:
        project = self._project
        if not hints_seen(self._rows, project.folder.answers()):
            return None
        with project.folder.turn():
            return hinted_guesses(self._rows, project.folder.answers(), project.connect)

    def extend_audit(self) -> None:
        """An open audit is continued even if its fit is stale, so that looking never ends one."""
        project = self._project
        with project.folder.turn():
            rows, answers = project.rows(), project.folder.answers()
            details = answers.audit.details if answers.audit else {}
            if details.get("groups"):
                raise InputError("This audit is of whole groups. Extend it with `emsl audit`.")
            fit = Fit(rows, answers.fit) if answers.fit and answers.audit else None
            if fit is None or fit.entry.details["graph"] != rows.contents.graph:
                fit, n_drawn = current_fit(rows, None, project.connect), 0
            else:
                n_drawn = len(answers.drawn)
            n = n_drawn + max(_FEWEST_DRAWN, n_drawn // 4)
            logged_audit.draw(fit, n, is_planned=False)

    def _take_back(self, queue: str, row: int, before: dict[str | None, Entry]) -> None:
        """Withdraw the answer, and give again the votes that it replaced."""
        sample, who = self.samples.id_of(row), self._annotator
        others = {name: e for name, e in self._votes.get(sample, {}).items() if name != who}
        restored = [*(before | others).values()]
        entries = [answer_entry(sample, None, who, _HOW[queue], overrules=bool(restored))]
        for entry in restored:
            details = {"restores": entry.number, **(entry.details or {})}
            details["overrules"] = entry is restored[0] and logged.overrules(entry)
            entries.append(entry._replace(details=details))
        if self._append(entries, is_plain=not (restored or self._drawn)):
            self._votes.pop(sample, None)
            self._take(NEXT, row, None)

    def _mark_skipped(self, queue: str, row: int, is_skipped: bool) -> None:
        sample, details = self.samples.id_of(row), {"skipped": is_skipped}
        entry = Entry(logged.SKIP, sample, None, self._annotator, _HOW[queue], details=details)
        if self._append([entry], is_plain=True):
            (self.passed[queue].add if is_skipped else self.passed[queue].discard)(row)

    def _append(self, entries: list[Entry], is_plain: bool) -> list[Entry]:
        """Sync the entries. If they are plain and nobody else has written, return them as logged.

        The caller then notes their effect, at a cost that does not grow with the log. Otherwise the
        log is read again, and the list is empty.
        """
        with self._log.writing() as log:
            is_plain &= log.last_number() == self._last
            log.append(entries)
            written = list(log.entries(logged.ANSWER, logged.SKIP, after=self._last))
        if not is_plain:
            self._load()
            return []
        self._last = written[-1].number
        return written

    def _load(self) -> None:
        answers = self._project.folder.answers()
        self.multilabel, self.case_sensitive = answers.multilabel, answers.case_sensitive
        self._load_audit(answers)
        for name in answers.classes:  # the log's order keeps each class's key across restarts
            self._spellings.setdefault(self._key(name), name)
        extra = [checked_name(name, self.multilabel) for name in self._extra] + self._hinted_classes

        own: dict[int, Answer] = {}
        audited: dict[int, Answer] = {}
        self.passed = {queue: set() for queue in QUEUES}
        for (sample, votes), row in zip(
            answers.votes.items(), self._find(answers.votes), strict=True
        ):
            entry, is_audited = answers.current.get(sample), row in self._drawn
            if not any(map(answers.is_fresh, votes.values())):  # an audit needs a new answer
                if is_audited:
                    continue
                entry = [*votes.values()][-1]
            if row >= 0 and entry:
                table = audited if is_audited else own
                table[row] = _answer_of(label_in(entry), self.multilabel, answers.classes)
                if entry.how == logged.DOUBTED:  # so a confirmation holds until the label changes
                    self.passed[DOUBTFUL].add(row)
            elif row >= 0 and self._annotator in votes:  # a tie, which someone else has to break
                for queue in (NEXT, NOVEL, AUDIT):
                    self.passed[queue].add(row)
        for queue, how in _HOW.items():
            skipped = self._find([sample for sample, where in answers.skipped if where == how])
            self.passed[queue].update(row for row in skipped if row >= 0)
        self._take_all([*answers.descriptions, *extra], own, audited, {})
        if answers.memberships != self._memberships:
            self.groups, self._memberships = groups_of(self._rows, answers), answers.memberships
        self._votes, self._last = answers.votes, answers.last

    def _load_audit(self, answers: Answers) -> None:
        """An audit of other rows than today's is left alone, and its answers count as labels."""
        fit = answers.fit if answers.audit else None
        if fit is None or fit.details["graph"] != self._rows.contents.graph:
            self.audit_draw, self.audit_guesses, self.audit_note = [], {}, ""
            self._drawn: set[int] = set()
            self._n_given, self._audit_number = 0, None
            return
        assert answers.audit
        if answers.audit.number != self._audit_number:
            drawn, path = self._find(answers.drawn), Fit(self._rows, fit).path
            cells = PredictionTable(path).take(np.array(drawn), scores=False).labels
            guesses = [_answer_of(cell, self.multilabel, ()) if cell else None for cell in cells]
            self.audit_draw, self.audit_guesses = drawn, dict(zip(drawn, guesses, strict=True))
            self._drawn, self._n_given = set(drawn), fit.details["n_labels"]
            self._audit_number = answers.audit.number
        self.audit_note = _STALE_AUDIT if staleness(self._rows, answers) else ""

    def _find(self, samples: Collection[str]) -> list[int]:
        return rows_of(list(samples), self._ids, self.graph.n_samples).tolist() if samples else []


def _answer_of(label: Label | None, multilabel: bool, classes: Sequence[str]) -> Answer:
    assert label is not None
    if not multilabel:
        return Answer((str(label),))
    findings = Findings.parse(label) if isinstance(label, str) else label
    unnamed = () if findings.rest_absent else {*classes} - {*findings.names}
    return Answer(findings.present, tuple(sorted([*findings.unknown, *unnamed])))
