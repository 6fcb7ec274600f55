"""The steps that a person takes: answers, skips, changes of classes, and their undoing.

The browser names each step. One that arrives again, as after a lost reply, is not taken twice.
"""

from collections.abc import Callable, Sequence

from emsl_dist.annotate.job import Job
from emsl_dist.annotate.labels import Conflict, Json, as_findings, field
from emsl_dist.errors import InputError
from emsl_dist.io.findings import ABSENT, PRESENT, UNCERTAIN, Findings
from emsl_dist.limits import check_choice
from emsl_dist.project import answers as logged
from emsl_dist.project.answers import Label, answer_entry, label_in, overrules
from emsl_dist.project.audit_draws import STRATIFIED
from emsl_dist.project.class_changes import RENAME, UNDO
from emsl_dist.project.log import Entry

EDITED = "edited"  # as `how`: the sample keeps the way in which it was first chosen
_HOWS = (
    *(logged.SUGGESTED, logged.RANDOM, logged.DOUBTED, logged.NOVEL, logged.SEARCHED),
    *(logged.GRID, logged.SECOND, logged.SETTLED, EDITED),
)
_MOST_PER_STEP = 500


def take_step(job: Job, name: str, person: str | None, make: Callable[[], list[Entry]]) -> None:
    """Write the entries of one step under its name, unless the log has that step."""

    def entries() -> list[Entry]:
        if name in job.journal.steps:
            return []
        return [
            entry._replace(annotator=person, details={**(entry.details or {}), "step": name})
            for entry in make()
        ]

    job.write(entries)


def answer_entries(job: Job, person: str | None, how: str, items: Sequence[Json]) -> list[Entry]:
    """Return the entries for what a person says of some samples.

    Each item has a `row`, and the `version` of it that the person saw at the log's entry `seen`.
    With `skip` it is passed over. Otherwise it gets its `label` or, with none, loses the one that
    it has. A label with `only` changes just the findings that it names.
    """
    check_choice("how", how, _HOWS)
    if len(items) > _MOST_PER_STEP:
        raise InputError(f"One step takes at most {_MOST_PER_STEP} samples.")
    labels = [field(item, "label", dict, {}) for item in items]
    parts = (field(label, part, list, []) for label in labels for part in ("present", "unknown"))
    names = [name for part in parts for name in part]
    if not all(isinstance(name, str) for name in names):
        raise InputError("Classes must be text.")
    seen = min((field(item, "seen", int, job.journal.last) for item in items), default=0)
    spelled = _spelled(job, names, seen)
    is_used = [not field(item, "skip", bool, False) for item in items]
    entries = job.classes.additions(list(spelled.values())) if any(is_used) else []
    for item, said, is_answer in zip(items, labels, is_used, strict=True):
        sample = job.id_of(field(item, "row", int))
        label = _label(job, sample, person, said, spelled) if said else None
        if is_answer:
            entries.append(_answer(job, sample, label, person, how, field(item, "version", str)))
        else:  # in a grid, the label is the class that the sample does not have
            denied = next((spelled[name] for name in said.get("present", ())), None)
            entries.append(Entry(logged.SKIP, sample, denied, how=how, details={"skipped": True}))
    return entries


def undo(job: Job, name: str, person: str | None, is_undone: bool) -> None:
    """Undo a step or redo it. One that is so already stays as it is."""

    def entries() -> list[Entry]:
        step = job.journal.steps.get(name)
        if step is None:
            raise Conflict("The log has no such step.")
        if (name in job.journal.undone) == is_undone:
            return []
        for entry in step.entries:
            if entry.kind == RENAME and entry.details["to"] and not entry.details["merges"]:
                old, new = str(entry.label), entry.details["to"]
                _check_renaming(job, *((new, old) if is_undone else (old, new)))
        return [Entry(UNDO, annotator=person, details={"of": name, "undone": is_undone})]

    job.write(entries)


def _check_renaming(job: Job, old: str, new: str) -> None:
    if job.classes.find(new) not in (None, old):
        raise Conflict(f"There is another class {new!r} by now. Rename or merge that one first.")
    if old in job.journal.renamed_since(0) and job.classes.find(old) is None:
        raise Conflict(f"{old!r} has been changed again since. Undo that change first.")


def _spelled(job: Job, names: Sequence[str], seen: int) -> dict[str, str]:
    """Return each name's class. Someone may have changed one since the browser's entry `seen`."""
    now = {}
    for name in names:
        now[name] = job.classes.find(name) or job.journal.changes.name_now(name, seen)
        if now[name] is None:
            raise Conflict(f"The class {name!r} was removed meanwhile, so nothing was saved.")
    spelled = job.classes.spelled([str(name) for name in now.values()])
    return {name: spelled[str(now[name])] for name in names}


def _label(job: Job, sample: str, person: str | None, said: Json, spelled: dict[str, str]) -> Label:
    """Return the label to log for a browser's lists of `present` and `unknown` classes."""
    present, unknown = ({spelled[n] for n in said.get(p) or ()} for p in ("present", "unknown"))
    if not job.journal.multilabel:
        if len(present) != 1 or unknown:
            raise InputError("A sample of this job has exactly one class.")
        return present.pop()
    marks = dict.fromkeys(unknown, UNCERTAIN) | dict.fromkeys(present, PRESENT)
    if not said.get("only"):
        return Findings.of(marks.items(), rest_absent=True)
    votes = job.journal.votes.get(sample, {})
    earlier = votes.get(person) or next(reversed(votes.values()), None)
    before = as_findings(label_in(earlier) or "") if earlier else Findings(rest_absent=False)
    marks = {name: mark for name, mark in before.marks.items() if mark != ABSENT} | marks
    unnamed = () if before.rest_absent else {*job.classes.names} - {*before.names}
    if before.rest_absent or before.absent:
        return Findings.of((dict.fromkeys(unnamed, UNCERTAIN) | marks).items(), rest_absent=True)
    return Findings.of(marks.items(), rest_absent=False)


def _answer(
    job: Job, sample: str, label: Label | None, person: str | None, how: str, version: str
) -> Entry:
    """Return an answer's entry. It replaces others' answers only if its person has seen them."""
    journal = job.journal
    votes = journal.votes.get(sample, {})
    is_seen = version == journal.version(sample)
    replaces = how in (logged.DOUBTED, logged.SETTLED)
    if how in (EDITED, logged.GRID, logged.SEARCHED) and is_seen:
        replaces = bool(votes) and (person not in votes or overrules(votes[person]))
    if how == EDITED:
        earlier = [
            *journal.skips.get(sample, ()),
            *votes.values(),
            *filter(None, [votes.get(person)]),
        ]
        how = str(earlier[-1].how) if earlier else logged.SEARCHED
    if sample in journal.reserved:
        how = logged.RANDOM if sample in journal.pooled else STRATIFIED
    entry = answer_entry(sample, label, person, how, overrules=replaces)
    displaced = [vote for vote in votes.values() if overrules(entry) or vote.annotator == person]
    if not is_seen and (other := next((v for v in displaced if v.label != entry.label), None)):
        raise Conflict(
            f"{other.annotator or 'Someone'} has labelled {sample} {other.label!r} meanwhile, so "
            "nothing was saved."
        )
    return entry
