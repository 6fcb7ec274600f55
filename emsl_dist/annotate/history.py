"""What was done, newest first: every answer and skip, and every change of a class."""

from collections.abc import Iterator
from itertools import islice

from emsl_dist.annotate.cards import card
from emsl_dist.annotate.desk import Desk
from emsl_dist.annotate.journal import KEYS, Journal, Step, owner_of
from emsl_dist.annotate.labels import Json
from emsl_dist.errors import counted
from emsl_dist.project.answers import ANSWER, CLASS, GRID, SKIP, label_in
from emsl_dist.project.class_changes import RENAME, step_of
from emsl_dist.project.log import Entry

PAGE_SIZE = 50


def entries(journal: Journal, owner: str | None, before: int = 0) -> Iterator[Entry]:
    """Yield the answers and skips before an entry: one owner's, or with None everybody's."""
    for entry in reversed(journal.trail):
        is_wanted = owner is None or owner_of(entry.annotator, step_of(entry) or "") == owner
        if entry.sample is not None and is_wanted and (not before or entry.number < before):
            yield entry


def page(desk: Desk, owner: str | None, before: int, query: str, rows: set[int]) -> Json:
    """Return some `items`, and whether there are `more`.

    With a `query`, an item's sample is among `rows`, or its label, person or kind has the words.
    """
    job, journal, words = desk.job, desk.job.journal, query.casefold().split()

    def is_found(entry: Entry) -> bool:
        row = job.row_of(str(entry.sample))
        if row < 0 or not words or row in rows:
            return row >= 0
        label = "skipped" if entry.kind == SKIP else journal.updated(entry).label
        said = f"{label} {entry.annotator or ''} {entry.how}".casefold()
        return all(word in said for word in words)

    found = list(islice(filter(is_found, entries(journal, owner, before)), PAGE_SIZE + 1))
    return {"items": [_item(desk, e) for e in found[:PAGE_SIZE]], "more": len(found) > PAGE_SIZE}


def class_changes(journal: Journal) -> list[Json]:
    """Return the latest steps that changed a class."""
    steps = (s for s in reversed(journal.steps.values()) if s.entries[-1].sample is None)
    return [summary(journal, step) for step in islice(steps, PAGE_SIZE)]


def summary(journal: Journal, step: Step) -> Json:
    """Return a step's name, and in a few words what it did."""
    entry = step.entries[-1]
    answers = [each for each in step.entries if each.kind == ANSWER]
    if entry.sample is None:
        says = _says_of_class(step.entries[0])
    elif len(answers) > 1 or entry.how == GRID:
        says = f"{counted(len(answers), 'answer')} at once"
    elif answers:
        says = f"{journal.updated(entry).label or 'no label'} for {entry.sample}"
    else:
        says = f"the skip of {entry.sample}"
    return {
        "step": step.name,
        "says": says,
        "person": entry.annotator,
        "time": entry.time,
        "is_undone": step.name in journal.undone,
    }


def _says_of_class(entry: Entry) -> str:
    name, details = entry.label, entry.details
    if entry.kind == RENAME and details["to"]:
        verb, word = ("merged", "into") if details["merges"] else ("renamed", "to")
        return f"{verb} {name} {word} {details['to']}"
    if entry.kind == KEYS:
        added = ", ".join(details.get("offers", ()))
        return f"added {added}" if added else f"gave {name} the key {details['keys'][name]}"
    verbs = {RENAME: "removed {}", CLASS: "described {}"}
    return verbs.get(entry.kind, "made {} absent in the earlier answers").format(name)


def _item(desk: Desk, entry: Entry) -> Json:
    job, journal, sample = desk.job, desk.job.journal, str(entry.sample)
    if entry.kind == SKIP:
        stands = entry in journal.skips.get(sample, ()) and not journal.standing(sample)
    else:
        stands = any(vote.number == entry.number for vote in journal.votes.get(sample, {}).values())
    is_undone = step_of(entry) in journal.undone
    return {
        "number": entry.number,
        "time": entry.time,
        "person": entry.annotator,
        "how": entry.how,
        "is_skip": entry.kind == SKIP,
        "label": None if entry.kind == SKIP else job.shown(label_in(journal.updated(entry))),
        "state": "undone" if is_undone else "" if stands or not entry.label else "replaced",
        "sample": card(desk, job.row_of(sample), is_brief=True),
    }
