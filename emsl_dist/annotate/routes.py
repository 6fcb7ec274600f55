"""What each of the page's requests does, from JSON to JSON."""

import threading
from collections.abc import Callable
from dataclasses import asdict
from itertools import islice

from emsl_dist.annotate import history, saving
from emsl_dist.annotate.cards import card, question_card
from emsl_dist.annotate.desk import (
    AUDIT,
    DISPUTES,
    DOUBTFUL,
    FIND,
    NEXT,
    NOVEL,
    QUEUES,
    SECOND_SHARE,
    Asker,
    Desk,
)
from emsl_dist.annotate.grids import Grids
from emsl_dist.annotate.journal import owner_of
from emsl_dist.annotate.labels import Conflict, Json, field
from emsl_dist.annotate.planner import Planner
from emsl_dist.annotate.reviewer import TASKS, Reviewer
from emsl_dist.errors import InputError
from emsl_dist.io.output import write_table
from emsl_dist.limits import check_choice, check_count, check_number
from emsl_dist.project import audit as auditing
from emsl_dist.project.answer_tables import label_columns
from emsl_dist.project.answers import ANSWER, SKIP, TASK, label_in
from emsl_dist.project.class_changes import step_of
from emsl_dist.project.log import Entry
from emsl_dist.project.questions import ProjectAdviser

_PATIENCE_SECONDS = 1
_MOST_COUNTED = 100  # in a queue; the page shows that as 99+
_MOST_TILES, _MOST_FOUND, _MOST_EARLIER = 200, 2000, 500


class Routes:
    """Every request names its `tab` and its `person`, and every reply has the job's `state`.

    `annotator` is the name to offer a browser that has none yet.
    """

    def __init__(
        self,
        desk: Desk,
        adviser: ProjectAdviser,
        planner: Planner,
        reviewer: Reviewer,
        annotator: str | None = None,
    ) -> None:
        self.job, self._desk, self._adviser = desk.job, desk, adviser
        self._planner, self._reviewer, self._annotator = planner, reviewer, annotator
        # A browser with this mark means the same sample by each row, also once more are added.
        self.mark = str(self.job.rows.contents.graph)[:12]
        self._auditing = threading.Lock()
        self._audit: tuple[tuple[int, float], Json | None] | None = None
        self.by_name: dict[str, Callable[[Asker, Json], Json]] = {
            "state": lambda *_: {},
            "question": self._question,
            "leave": self._leave,
            "sample": self._sample,
            "save": self._save,
            "undo": self._undo,
            "class": self._change_class,
            "changes": self._changes,
            "grid": self._grid,
            "search": self._search,
            "history": self._history,
            "earlier": self._earlier,
            "results": self._results,
            "start": self._start,
            "share": self._share,
        }

    def call(self, name: str, request: Json) -> Json:
        job, queue = self.job, field(request, "queue", str, NEXT)
        check_choice("queue", queue, QUEUES)
        if field(request, "job", str, self.mark) != self.mark:
            raise Conflict("The samples have changed since this page was opened. Reload it.")
        asker = Asker(
            field(request, "tab", str),
            job.person(field(request, "person", str, self._annotator or "")),
            queue,
            field(request, "wanted", str, "") if queue == FIND else "",
            field(request, "again", int, 0),
        )
        job.refresh()
        reply = self.by_name[name](asker, request)
        with job.changed:
            self._desk.hold(asker.tab)
            return reply | {"state": self._state(asker, field(request, "last", int, -1))}

    def download(self, kind: str) -> str:
        """Return the path of a table to send."""
        if kind == "labels":
            path = str(self.job.folder / "downloaded-labels.csv")
            write_table(path, label_columns(self.job.rows, self.job.project.connect))
            return path
        if kind not in self._reviewer.tables:
            raise InputError("That table has not been made yet.")
        return self._reviewer.tables[kind][0]

    def _state(self, asker: Asker, last: int) -> Json:
        """The classes are sent only to a browser that has not seen the log's `last` entry."""
        job, journal, desk = self.job, self.job.journal, self._desk
        owner, review = owner_of(asker.person, asker.tab), self._reviewer.review
        steps = journal.next_to_undo(owner), journal.next_to_redo(owner)
        undo, redo = (step and history.summary(journal, step) for step in steps)
        askers = (Asker(asker.tab, asker.person, queue) for queue in (DOUBTFUL, NOVEL, DISPUTES))
        return self._reviewer.state() | {
            "job": self.mark,
            "name": job.name,
            "annotator": self._annotator,
            "last": journal.last,
            "multilabel": journal.multilabel,
            "case_sensitive": journal.case_sensitive,
            "has_pictures": job.samples.pictures is not None,
            "reads_text": job.rows.contents.embedder is not None,
            "n_samples": job.rows.count,
            "n_labels": journal.n_labels,
            "has_audit": journal.audit is not None,
            "has_guesses": bool(desk.guesses.classes),
            "second_share": journal.task.get(SECOND_SHARE, 0),
            "lengths": {a.queue: len([*islice(desk.waiting(a), _MOST_COUNTED)]) for a in askers},
            "groups": [group.size for group in review.novel_groups] if review else [],
            "undo": undo,
            "redo": redo,
            "notice": job.notice,
            "failure": self._planner.failure or self._reviewer.failure,
            **({} if last == journal.last else {"classes": job.classes.as_json()}),
        }

    def _question(self, asker: Asker, _: Json, patience: float = _PATIENCE_SECONDS) -> Json:
        desk = self._desk
        with desk.changed:
            lead, upcoming = desk.question(asker)
            if lead is None and desk.is_coming(asker) and patience:
                desk.changed.wait_for(lambda: any(desk.waiting(asker)) or desk.is_closed, patience)
                lead, upcoming = desk.question(asker)
            if lead:
                shown = question_card(desk, lead, asker.queue)
                return {"question": shown, "upcoming": upcoming and upcoming.row}
            return {
                "question": None,
                "is_coming": desk.is_coming(asker),
                "n_elsewhere": sum(1 for _ in desk.waiting(asker)),
                "n_skipped": desk.n_skipped(asker),
                "ending": desk.endings.get((asker.queue, asker.wanted), ""),
            }

    def _leave(self, asker: Asker, _: Json) -> Json:
        """The tab shows no question now, so others may have it."""
        with self.job.changed:
            self._desk.hold(asker.tab, [])
        return {}

    def _sample(self, _: Asker, request: Json) -> Json:
        with self.job.changed:
            return {"sample": card(self._desk, field(request, "row", int))}

    def _save(self, asker: Asker, request: Json) -> Json:
        """With `ask`, the reply has the next question."""
        job, how, items = self.job, field(request, "how", str), field(request, "items", list)
        saving.take_step(
            job,
            field(request, "step", str),
            asker.person,
            lambda: saving.answer_entries(job, asker.person, how, items),
        )
        return self._question(asker, request, 0) if request.get("ask") else {}

    def _undo(self, asker: Asker, request: Json) -> Json:
        """The reply has what the step said of its samples, to be edited."""
        job, name = self.job, field(request, "step", str)
        with job.changed:
            saving.undo(job, name, asker.person, field(request, "undone", bool))
            entries = [e for e in job.journal.steps[name].entries if e.kind in (ANSWER, SKIP)]
            samples = [
                card(self._desk, job.row_of(str(entry.sample)), is_brief=len(entries) > 1)
                | {"how": entry.how, "is_skip": entry.kind == SKIP}
                | {"draft": job.shown(label_in(job.journal.updated(entry)))}
                for entry in entries
                if job.row_of(str(entry.sample)) >= 0
            ]
            self._desk.hold(asker.tab, job.rows_of(str(e.sample) for e in entries).tolist())
            return {"samples": samples}

    def _change_class(self, asker: Asker, request: Json) -> Json:
        change = [field(request, name, str, "") for name in ("action", "name", "value")]
        step = field(request, "step", str)
        saving.take_step(self.job, step, asker.person, lambda: self.job.classes.change(*change))
        return {}

    def _changes(self, *_: object) -> Json:
        with self.job.changed:
            return {"changes": history.class_changes(self.job.journal)}

    def _grid(self, asker: Asker, request: Json) -> Json:
        """A grid is of the class `name`, of a `group` of the review, or else of the next class.

        It has up to `n` tiles. If it `adapts`, it has fewer while many guesses are wrong.
        """
        desk, n = self._desk, _count(request, _MOST_TILES)
        group = field(request, "group", int, -1)
        if group >= 0:
            return self._tiles(asker, self._members(asker, group), n)
        with desk.changed:
            grids = Grids(desk, asker.tab)
            names = grids.names()
            n = min(n, grids.suitable_size()) if request.get("adapts") else n
            name = field(request, "name", str, "") or next(iter(names), "")
            following = next((other for other in names if other != name), name)
            reply = self._tiles(asker, grids.choose(name, n), n)
            if self.job.samples.pictures:
                self.job.samples.pictures.prepare(grids.choose(following, n))
            guesses = desk.guesses
            n_since = self.job.journal.n_changes_since(guesses.seen)
            fit = {"n_labels": guesses.n_labels, "n_since": n_since}
            return reply | {"name": name, "names": names, "fit": fit}

    def _members(self, asker: Asker, group: int) -> list[int]:
        """Return those of a new group's members that have no label and are open in no other tab."""
        review, job = self._reviewer.review, self.job
        if review is None or group >= len(review.novel_groups):
            raise Conflict("The groups have changed. Choose one again.")
        with job.changed:
            closed = set(job.rows_of([*job.journal.votes, *job.journal.drawn]).tolist())
            closed |= self._desk.held(but=asker.tab)
        return [row for row in review.novel_groups[group].members if row not in closed]

    def _search(self, asker: Asker, request: Json) -> Json:
        """Samples are found `by` the "words" or the "meaning" of a `query`, or "like" a `row`."""
        job, n, start = self.job, _count(request, _MOST_TILES), field(request, "start", int, 0)
        by, query = field(request, "by", str), field(request, "query", str, "")
        check_choice("by", by, ("words", "meaning", "like"))
        check_count("start", start, 0, _MOST_FOUND)
        with job.changed:
            hidden = [*job.journal.drawn, *(job.journal.votes if request.get("unlabelled") else ())]
            closed = set(job.rows_of(hidden).tolist())
        if by == "words":
            rows = [row for row in job.samples.with_words(query) if row not in closed]
        else:
            row = field(request, "row", int, 0)
            job.id_of(row)
            found = self._adviser.like(
                row if by == "like" else query, start + n + 1, sorted(closed)
            )
            rows = found.rows.tolist()
        n_found = len(rows) if by == "words" else None
        is_more = start + n < min(len(rows), _MOST_FOUND)
        return self._tiles(asker, rows[start:], n) | {"n_found": n_found, "more": is_more}

    def _tiles(self, asker: Asker, rows: list[int], n: int) -> Json:
        if self.job.samples.pictures:
            self.job.samples.pictures.prepare(rows[:n])
        with self.job.changed:
            self._desk.hold(asker.tab, rows[:n])
            return {"tiles": [card(self._desk, row, is_brief=True) for row in rows[:n]]}

    def _history(self, asker: Asker, request: Json) -> Json:
        query, before = field(request, "query", str, ""), field(request, "before", int, 0)
        owner = owner_of(asker.person, asker.tab) if request.get("mine") else None
        rows = set(self.job.samples.with_words(query))
        with self.job.changed:
            return history.page(self._desk, owner, before, query, rows)

    def _earlier(self, asker: Asker, _: Json) -> Json:
        """The rows that this person has dealt with, the latest first."""
        job = self.job
        with job.changed:
            entries = history.entries(job.journal, owner_of(asker.person, asker.tab))
            stand = (e for e in entries if step_of(e) not in job.journal.undone)
            samples = dict.fromkeys(str(entry.sample) for entry in islice(stand, _MOST_EARLIER))
            return {"rows": job.rows_of(samples).tolist()}

    def _results(self, asker: Asker, request: Json) -> Json:
        precision = _precision(request)
        with self._auditing:  # it reads the audited predictions, so the answers do not wait for it
            key = self.job.journal.last, precision
            if self._audit is None or self._audit[0] != key:
                self._audit = key, self._audit_figures(precision)
            audit = self._audit[1]
        with self.job.changed:
            n_left = sum(1 for _ in self._desk.waiting(Asker(asker.tab, queue=AUDIT)))
            return self._reviewer.results() | {"audit": audit and audit | {"n_left": n_left}}

    def _audit_figures(self, precision: float) -> Json | None:
        progress = self.job.journal.audit and auditing.progress(self.job.rows, precision)
        return asdict(progress) if progress else None

    def _start(self, _: Asker, request: Json) -> Json:
        task = field(request, "task", str)
        check_choice("task", task, TASKS)
        self._reviewer.request(task, _precision(request))
        return {}

    def _share(self, asker: Asker, request: Json) -> Json:
        share = field(request, "share", float)
        if not 0 <= share <= 1:
            raise InputError("The share for a second person must be from 0 to 100 %.")
        self.job.write(lambda: [Entry(TASK, annotator=asker.person, details={SECOND_SHARE: share})])
        return {}


def _count(request: Json, most: int) -> int:
    n = field(request, "n", int)
    check_count("n", n, most=most)
    return n


def _precision(request: Json) -> float:
    precision = field(request, "precision", float, 0.95)
    check_number("precision", precision, 0, 1)
    return precision
