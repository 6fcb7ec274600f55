"""Put tables of labels into a project's log. A table that is there already adds nothing."""

import hashlib
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emsl_dist.errors import InputError, counted
from emsl_dist.io.answers import names_in, read_answers
from emsl_dist.io.classes import class_key
from emsl_dist.io.findings import Findings
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.label_sources import Samples, open_labels
from emsl_dist.io.lists import read_memberships
from emsl_dist.io.prediction_table import SCORE_PREFIX, TOP_SCORE
from emsl_dist.io.tables import Header, open_table, some
from emsl_dist.project.answers import (
    ANSWER,
    CLASS,
    GIVEN,
    GROUPS,
    IMPORT,
    TASK,
    Answers,
    Label,
    answer_entry,
    label_in,
    overrules,
)
from emsl_dist.project.class_changes import step_of
from emsl_dist.project.columns import joined
from emsl_dist.project.folder import Folder, Rows
from emsl_dist.project.log import Entry, Transaction
from emsl_dist.steps.labels import check_not_features, column_names_of
from emsl_dist.steps.solve import check_class_count
from emsl_dist.store.location import Location

logger = logging.getLogger("emsl_dist")


class Said(NamedTuple):
    """One answer in a table."""

    sample: str
    annotator: str | None
    label: Label


@dataclass(frozen=True)
class Sheet:
    """The answers and the groups in one table. `source` is None for a table in memory."""

    source: str | None
    said: list[Said]
    memberships: dict[str, str]

    @property
    def multilabel(self) -> bool:
        return any(isinstance(said.label, Findings) for said in self.said)


@dataclass
class Imported:
    """Counts of a table's answers, by what became of them."""

    n_new: int = 0
    n_changed: int = 0  # they replace another label
    n_known: int = 0
    n_disputed: int = 0  # samples of the whole project on which annotators now differ

    def __str__(self) -> str:
        counts = [counted(self.n_new, "new answer")]
        counts += [counted(self.n_changed, "correction")] * bool(self.n_changed)
        counts += [f"{self.n_known:,} imported before"] * bool(self.n_known)
        if not self.n_disputed:
            return f"Read {', '.join(counts)}."
        return (
            f"Read {', '.join(counts)}. Annotators differ on {counted(self.n_disputed, 'sample')}, "
            "where the fit takes their consensus. `emsl review` shows who is how accurate."
        )


def source_name(folder: Folder, source: Any) -> str | None:
    """Return a file's path from the project's folder, which stays true if both are moved."""
    if not isinstance(source, str | os.PathLike):
        return None
    place = Location.of(source)
    name = os.path.relpath(os.path.realpath(place.url), folder.path) if place.is_local else place
    return str(name).encode(errors="replace").decode()


def read_sheets(
    rows: Rows, sources: Sequence[Any], annotator: str | None, options: LabelOptions
) -> list[Sheet]:
    """Read tables of labels as the project's kind of job."""
    known = rows.folder.answers()
    options = options_for_project(known, options)
    ours, theirs = dict.fromkeys(["id", "label"]), dict.fromkeys(rows.columns.schema.names)
    carried = [name for name in joined(ours, theirs, rows.contents.id_column) if name not in ours]
    check_not_features(rows.store.manifest["settings"], options)
    names = column_names_of(rows.store.manifest["settings"])
    options = replace(options, feature_names=names, data_columns=carried)

    def read(source: Any, options: LabelOptions) -> Sheet:
        options = _for_table(rows, source, options)
        answers = read_answers(source, rows.ids, rows.count, options)
        groups = read_memberships(source, rows.ids, rows.count, options)
        samples = rows.ids_of([answer.row for answer in answers])
        said = [
            Said(sample, answer.annotator or annotator, answer.label)
            for sample, answer in zip(samples, answers, strict=True)
        ]
        if known.descriptions:
            _check_listed(said, options)
        memberships = dict(zip(rows.ids_of(list(groups)), groups.values(), strict=True))
        return Sheet(source_name(rows.folder, source), said, memberships)

    sheets = [read(source, options) for source in sources]
    if len({sheet.multilabel for sheet in sheets if sheet.said}) > 1:
        return [read(source, replace(options, multilabel=True)) for source in sources]
    return sheets


def _for_table(rows: Rows, source: Any, options: LabelOptions) -> LabelOptions:
    """Return `options` with the data's own name for its ids, if the table goes by that."""
    table, own_ids = open_labels(source, Samples(rows.ids, rows.count)), rows.contents.id_column
    headers = list(table.headers())
    if not options.label_column and any(map(_is_of_predictions, headers)):
        raise InputError(
            f"{table.path} is a table of predictions, and a model's guesses are no labels. Import "
            "it with --hints. If a person has checked every row, pass --label-column label."
        )
    if options.id_column or not own_ids:
        return options
    has_own = any(h.find(own_ids) is not None and h.find("id") is None for h in headers)
    return replace(options, id_column=own_ids) if has_own else options


def _check_listed(said: Sequence[Said], options: LabelOptions) -> None:
    """Where the classes were declared, an annotator's vote cannot add one."""
    listed = {class_key(name, options.case_sensitive) for name in options.keep_labels}
    examples = {each.label: each for each in said if each.annotator and "*" not in listed}
    for sample, annotator, label in examples.values():
        for name in names_in(label):
            if class_key(name, options.case_sensitive) not in listed:
                raise InputError(
                    f"{annotator!r} labels the id {sample!r} {name!r}, which is none of the "
                    f"project's classes. Correct it, or add the class with --keep-label {name!r}."
                )


def _is_of_predictions(header: Header) -> bool:
    is_scored = any(
        name.startswith(SCORE_PREFIX) or name == TOP_SCORE.format(1) for name in header.names
    )
    return is_scored and {"label", "confidence"} <= set(header.names)


def options_for_project(known: Answers, options: LabelOptions) -> LabelOptions:
    """Return `options` with what the project has settled: its classes and its kind of job."""
    if known.multilabel and options.multilabel is False:
        raise InputError("This project has several labels a sample. Drop --no-multilabel.")
    chosen = known.task.get("multilabel") if options.multilabel is None else options.multilabel
    return replace(
        options,
        multilabel=chosen,
        case_sensitive=options.case_sensitive or known.case_sensitive,
        earlier=[(known.classes, known.multilabel)] if known.votes else (),
        keep_labels=[*options.keep_labels, *known.classes, *known.changes.successors(())],
    )


def import_sheets(folder: Folder, sheets: Sequence[Sheet], options: LabelOptions) -> Imported:
    """Append the sheets' answers in one transaction, and return their counts."""
    counts = Imported()
    with folder.log.writing() as log:
        log.append(_task_entries(Answers(log), sheets, options))
        known = Answers(log)
        person = known.spelling_of_people()
        spelled = known.spellings(said.label for sheet in sheets for said in sheet.said)
        sheets = [
            replace(
                sheet,
                said=[
                    Said(said.sample, person(said.annotator), spelled[said.label])
                    for said in sheet.said
                ],
            )
            for sheet in sheets
        ]
        if not options.later_wins:
            _check_agreement(sheets)
        for sheet in sheets:
            log.append(_entries(log, known, sheet, options.later_wins, counts))
            known = Answers(log)
        check_class_count(len(known.classes), "The project", known.multilabel)
        counts.n_disputed = len(known.disputed)
    return counts


def withdraw(rows: Rows, ids: Sequence[str], annotator: str | None) -> None:
    """Log that one annotator's answers for these samples are taken back, or else everybody's."""
    found = rows.rows_of(ids)
    if (found < 0).any():
        raise InputError(f"The project has no sample {ids[int(found.argmin())]!r}.")
    person = rows.folder.answers().spelling_of_people()(annotator or None)
    rows.folder.log.append(*(answer_entry(s, None, person, GIVEN) for s in rows.ids_of(found)))


def read_classes(classes: Any) -> dict[str, str | None]:
    """Return names and descriptions, from a mapping, a list of names, or a table with `label`."""
    if isinstance(classes, Mapping):
        pairs = list(classes.items())
    elif isinstance(classes, str | os.PathLike | pd.DataFrame):
        table = open_table(classes)
        header = next((h for h in table.headers() if h.find("label", "class") is not None), None)
        if header is None:
            raise table.missing_columns("the column 'label'", "List the classes under that name.")
        columns = [header.find("label", "class"), header.find("description")]
        cells = table.read(header, [column for column in columns if column is not None])
        lines = cells.to_numpy().tolist()
        # A table that was pasted from a chat may end in a Markdown fence.
        pairs = [(name, "".join(rest)) for name, *rest in lines if name.strip("`")]
    else:
        pairs = [(name, None) for name in np.asarray(list(classes)).tolist()]
    described = {str(name).strip(): str(text) if text else None for name, text in pairs}
    if "" in described or len(described) < len(pairs):
        raise InputError("Each class needs a name of its own. One is empty or is listed twice.")
    check_class_count(len(described), "The list of classes")
    return described


def declare(folder: Folder, classes: Mapping[str, str | None], multilabel: bool | None) -> None:
    """Note the classes, and the kind of job, as far as the log does not have them."""
    with folder.log.writing() as log:
        known = Answers(log)
        has_case = len(set(map(class_key, classes))) < len(classes)
        options = LabelOptions(multilabel=multilabel, case_sensitive=has_case)
        log.append(_task_entries(known, [], options_for_project(known, options)))
        # The same list again undoes no renaming, removal or description from the page.
        listed = {e.label: e.details for e in log.entries(CLASS) if not step_of(e)}
        log.append(
            Entry(CLASS, label=name, details={"description": text})
            for name, text in classes.items()
            if listed.get(name) != {"description": text}
        )


def _task_entries(known: Answers, sheets: Sequence[Sheet], options: LabelOptions) -> list[Entry]:
    """Return the entry that makes the job multi-label or case-sensitive, if that is new."""
    task: dict[str, bool] = {"case_sensitive": True} if options.case_sensitive else {}
    if options.multilabel is not None:
        task["multilabel"] = options.multilabel
    elif not known.multilabel and any(sheet.multilabel for sheet in sheets):
        if known.votes:
            raise InputError(
                "These labels give some samples several classes, and the project's give each one. "
                "Correct them, or pass --multilabel to make all the project's classes findings."
            )
        task["multilabel"] = True
    return [] if task.items() <= known.task.items() else [Entry(TASK, details=task)]


def _check_agreement(sheets: Sequence[Sheet]) -> None:
    """Tables that come together have no order in time that could settle a contradiction."""
    first: dict[tuple[str, str | None], tuple[Label, str | None]] = {}
    for sheet in sheets if len(sheets) > 1 else ():
        for sample, annotator, label in sheet.said:
            other, source = first.setdefault((sample, annotator), (label, sheet.source))
            if other != label:
                files = [os.path.basename(name or "a frame") for name in (source, sheet.source)]
                raise InputError(
                    f"{some(files)} give the id {sample!r} different labels. Pass --later-wins if "
                    "the later one corrects it, or import each with its own --annotator."
                )


def _says(known: Answers, entry: Entry, label: Label) -> bool:
    """Whether an earlier answer gave this label, though its classes may have changed since."""
    then = label_in(entry)
    if then is None or then == label or entry.number > known.changes.last:
        return then == label
    renamed = {old: new for old, new in known.renamed_since(entry.number).items() if new}
    return label == (then.renamed(renamed) if isinstance(then, Findings) else renamed.get(then))


def _entries(
    log: Transaction, known: Answers, sheet: Sheet, later_wins: bool, counts: Imported
) -> list[Entry]:
    """Return the entries for a table's new answers and groups, and add them to `counts`.

    A file's answer is taken once, so that importing the file again undoes no correction.
    """
    content = repr((sorted(map(repr, sheet.said)), later_wins)).encode()
    digest = hashlib.sha256(content).hexdigest()
    imports = list(log.entries(IMPORT))
    is_new_source = all(entry.source != sheet.source for entry in imports)
    is_copy = sheet.source and is_new_source and any(e.details == digest for e in imports)
    taken = {
        (entry.sample, entry.annotator): entry
        for entry in (log.entries(ANSWER) if sheet.source and not is_new_source else ())
        if entry.source == sheet.source
    }
    listed = {said[:2] for said in sheet.said}
    entries, seen, cleared = [], set(), set()
    # The answers of one table have no order in time, so only a sample's first may overrule.
    for sample, annotator, label in sorted(sheet.said, key=lambda said: bool(said.annotator)):
        votes, how, joins = known.votes.get(sample, {}), known.how_asked(sample), sample in seen
        seen.add(sample)
        entry = answer_entry(sample, label, annotator, how, sheet.source, later_wins, joins)
        if sheet.source:
            before = taken.get((sample, annotator))
            adds_weight = later_wins and not joins and not overrules(before)
        else:  # a table in memory has no name to be known by, so what stands now decides
            before = votes.get(annotator)
            adds_weight = overrules(entry) and not all((sample, name) in listed for name in votes)
            adds_weight |= bool(before and not known.is_fresh(before))
        is_known = before and _says(known, before, label) and not adds_weight
        if is_copy or (is_known and sample not in cleared):
            counts.n_known += 1
            continue
        if overrules(entry):
            cleared.add(sample)
        replaced: Collection[Entry | None]
        replaced = votes.values() if overrules(entry) else [votes.get(annotator)]
        is_change = any(vote and label_in(vote) != label for vote in replaced)
        counts.n_changed += is_change
        counts.n_new += not is_change
        entries.append(entry)
    if entries:
        entries.append(Entry(IMPORT, source=sheet.source, details=digest))
    groups = {k: v for k, v in sheet.memberships.items() if known.memberships.get(k) != v}
    return entries + [Entry(GROUPS, source=sheet.source, details=groups)] * bool(groups)
