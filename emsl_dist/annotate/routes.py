"""What each of the page's requests does, from JSON to JSON."""

from collections.abc import Callable
from typing import Any

from emsl_dist.annotate.answers import Answer
from emsl_dist.annotate.desk import Desk, Question
from emsl_dist.annotate.job import AUDIT, DOUBTFUL, NEXT, NOVEL, QUEUES
from emsl_dist.annotate.planner import Planner
from emsl_dist.annotate.reviewer import Reviewer
from emsl_dist.errors import InputError
from emsl_dist.limits import check_choice

Json = dict[str, Any]
_PATIENCE_SECONDS = 1


class Routes:
    """Every request names its `tab`, and the `queue` that the tab shows."""

    def __init__(self, desk: Desk, planner: Planner, reviewer: Reviewer) -> None:
        self.samples = desk.job.samples
        self._desk, self._planner, self._reviewer = desk, planner, reviewer
        self.by_name: dict[str, Callable[[str, str, Json], Json]] = {
            "question": self._question,
            "answer": self._answer,
            "skip": self._skip,
            "undo": self._undo,
            "progress": self._progress,
            "start": self._start,
        }

    def call(self, name: str, request: object) -> Json:
        if not isinstance(request, dict):
            raise InputError("The request must be a JSON object.")
        check_choice("queue", queue := request.get("queue", NEXT), QUEUES)
        return self.by_name[name](_field(request, "tab", str), queue, request)

    def _question(self, tab: str, queue: str, _: Json) -> Json:
        return self._view(tab, queue, _PATIENCE_SECONDS)

    def _answer(self, tab: str, queue: str, request: Json) -> Json:
        present, unknown = (_field(request, part, list, []) for part in ("present", "unknown"))
        if not all(isinstance(name, str) for name in present + unknown):
            raise InputError("Classes must be text.")
        saved = self._desk.answer(tab, _field(request, "row", int), present, unknown)
        return self._view(tab, queue) | {"saved": str(saved)}

    def _skip(self, tab: str, queue: str, request: Json) -> Json:
        self._desk.skip(tab, _field(request, "row", int))
        return self._view(tab, queue)

    def _undo(self, tab: str, *_: object) -> Json:
        return self._view(tab, self._desk.undo(tab))

    def _start(self, tab: str, queue: str, request: Json) -> Json:
        check_choice("task", request.get("task"), ("review", "predictions"))
        self._reviewer.request(request["task"])
        return self._progress(tab, queue, request)

    def _progress(self, tab: str, *_: object) -> Json:
        desk, job = self._desk, self._desk.job
        with desk.changed:
            desk.touch(tab)
            job.refresh()
            return self._tally() | {
                **self._reviewer.report(),
                "lengths": {queue: len(list(desk.waiting(queue))) for queue in (DOUBTFUL, NOVEL)},
                "failure": self._planner.failure or self._reviewer.failure,
            }

    def _view(self, tab: str, queue: str, patience: float = 0) -> Json:
        desk = self._desk
        with desk.changed:
            question = desk.question(tab, queue, patience)
            upcoming = next(desk.free(queue), None)
            return self._tally() | {
                "queue": queue,
                "question": question and self._describe(question),
                "upcoming": upcoming and self.samples.describe(upcoming.row),
                "is_done": not (question or desk.is_coming(queue)),
                "reason": desk.audit_refusal if queue == AUDIT else "",
                "can_undo": desk.can_undo(tab),
            }

    def _tally(self) -> Json:
        job = self._desk.job
        return {
            "file": job.name,
            "multilabel": job.multilabel,
            "case_sensitive": job.case_sensitive,
            "n_samples": job.graph.n_samples,
            "n_labels": job.n_labels,
            "classes": [{"name": name, "count": job.counts[name]} for name in job.classes],
        }

    def _describe(self, question: Question) -> Json:
        lead, hint, answers = question.lead, question.hint, self._desk.job.answers
        return self.samples.describe(lead.row) | {
            "note": self._desk.job.audit_note if question.queue == AUDIT else lead.note,
            "given": _plain(question.given),
            "guess": None if question.queue == AUDIT else _plain(lead.guess or hint.guess),
            "likeliest": hint.likeliest,
            "neighbours": [
                self.samples.describe(row) | {"label": _plain(answers[row])}
                for row in hint.neighbours
                if row in answers
            ],
        }


def _plain(answer: Answer | None) -> Json | None:
    return None if answer is None else answer._asdict()


def _field(request: Json, name: str, kind: type, default: object = None) -> Any:
    if type(value := request.get(name, default)) is not kind:
        raise InputError(f"The request needs {name!r}, as {kind.__name__}.")
    return value
