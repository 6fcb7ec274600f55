"""The slow work that a person asks for: the review, the audit's draw, and the tables."""

import time
from dataclasses import asdict
from itertools import chain, zip_longest
from typing import NamedTuple

from emsl_dist.annotate.background import Background
from emsl_dist.annotate.desk import DOUBTFUL, NOVEL, Desk, Lead
from emsl_dist.annotate.labels import Json
from emsl_dist.checking.review import Review
from emsl_dist.errors import InputError
from emsl_dist.io.records import check_predictions_output
from emsl_dist.project import answers as logged
from emsl_dist.project import audit as auditing
from emsl_dist.project.fit import current_fit
from emsl_dist.project.log import timestamp
from emsl_dist.project.review import current_review

TASKS = "audit", "new audit", "certify", "predictions", "review"  # the most urgent first
_FEWEST_CHANGES, _SHARE_CHANGED = 20, 0.2  # between reviews that nobody asked for
_REST = 5  # times as long as the last review took, so that the questions keep the cores
_ASKED_OF_A_GROUP = 2


class Made(NamedTuple):
    """Something that came of a fit: when, of how many labels, and the last entry that it saw."""

    time: str
    n_labels: int
    seen: int


class Reviewer(Background):
    """Runs the `TASKS` that people ask for, one at a time, and a review now and then.

    `tables` has, by task, the path of the table that it wrote, its fit, and lines on the result.
    """

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.review: Review | None = None
        self.tables: dict[str, tuple[str, Made, list[str]]] = {}
        self._reviewed: Made | None = None
        self._tried = 0  # the last entry at the time of the last attempt at a review
        self._rests_until = 0.0
        self._wanted: dict[str, float] = {}
        self._problems: dict[str, str] = {}

    def request(self, task: str, precision: float = 0.95) -> None:
        with self.desk.changed:
            self._wanted[task] = precision
            self._problems.pop(task, None)
            self.desk.changed.notify_all()

    def state(self) -> Json:
        """Return what is running, what has failed, and which fit the review is of."""
        return {
            "running": sorted(self._wanted),
            "problems": dict(self._problems),
            "reviewed": self._reviewed and self._dated(self._reviewed),
        }

    def results(self) -> Json:
        """Return the review's figures and the tables, each with its fit."""
        shown = "summary", "measure", "estimate", "curve", "warnings", "annotators"
        review = self.review and asdict(self.review)
        return {
            "review": review and {name: review[name] for name in shown},
            "tables": {
                kind: {"path": path, "lines": lines, **self._dated(made)}
                for kind, (path, made, lines) in self.tables.items()
            },
        }

    def is_due(self) -> bool:
        journal = self.desk.job.journal
        n_needed = max(_FEWEST_CHANGES, _SHARE_CHANGED * journal.n_labels)
        is_wanted = journal.n_changes_since(self._tried) >= n_needed
        if is_wanted and self.desk.guesses.classes and time.monotonic() > self._rests_until:
            self._wanted.setdefault("review", 0)
        return bool(self._wanted)

    def work(self) -> None:
        desk, started = self.desk, time.monotonic()
        task = next(task for task in TASKS if task in self._wanted)
        try:
            if task == "review":
                self._review()
            else:
                with desk.job.project.folder.turn():
                    self._run(task, self._wanted[task])
            self._problems.pop(task, None)
        except (InputError, OSError) as error:
            self._problems[task] = str(error)
        finally:
            with desk.changed:
                del self._wanted[task]
                self._rests_until = time.monotonic() + _REST * (time.monotonic() - started)
                desk.changed.notify_all()

    def _dated(self, made: Made) -> Json:
        return made._asdict() | {"n_since": self.desk.job.journal.n_changes_since(made.seen)}

    def _run(self, task: str, precision: float) -> None:
        job = self.desk.job
        job.refresh()
        seen = job.journal.last
        project, rows, lines = job.project, job.project.rows(), []
        if task == "certify":
            path = str(job.folder / "certified.csv")
            lines = project.write_certified(path, None, precision, reuse=True).lines
        elif task == "predictions":
            check_predictions_output(job.output)
            path, fit = job.output, current_fit(rows, None, project.connect)
            fit.write(path, fit.table())
        else:
            if task == "new audit":
                current_fit(rows, None, project.connect)
            state = auditing.progress(rows, precision)
            n_more = state and max(state.n_needed - state.n_waiting, 0)
            auditing.extend(rows, project.connect, n_more or None)
        job.refresh()
        if task in ("certify", "predictions"):
            assert job.journal.fit is not None
            entry = job.journal.fit
            seen = entry.details["last_entry"] if task == "certify" else seen
            made = Made(entry.time, entry.details["n_labels"], seen)
            self.tables[task] = path, made, lines
        if task != "certify":
            job.wrote_fit()

    def _review(self) -> None:
        desk, job = self.desk, self.desk.job
        with desk.changed:
            self._tried = job.journal.last
            n_classes = sum(count > 0 for count in job.journal.counts.values())
            if n_classes < 2 - job.journal.multilabel:
                wanted = "a finding" if job.journal.multilabel else "two classes"
                raise InputError(f"Label {wanted} first.")
        review = current_review(job.rows, job.project.connect)
        with desk.changed:
            self.review, self._reviewed = review, Made(timestamp(), review.n_labels, self._tried)
            desk.leads[DOUBTFUL, ""] = _doubtful(review)
            desk.leads[NOVEL, ""] = _novel(review)


def _doubtful(review: Review) -> list[Lead]:
    note = "The other labels suggest another. Keep this one, or change it."
    return [Lead(d.row, logged.DOUBTED, note, d.given, d.likelier) for d in review.doubtful]


def _novel(review: Review) -> list[Lead]:
    """The most typical member of every group, and then the next of each."""
    groups = [
        [
            Lead(row, logged.NOVEL, f"Typical of a group of {group.size:,}, far from every label.")
            for row in group.rows[:_ASKED_OF_A_GROUP]
        ]
        for group in review.novel_groups
    ]
    return [lead for lead in chain.from_iterable(zip_longest(*groups)) if lead]
