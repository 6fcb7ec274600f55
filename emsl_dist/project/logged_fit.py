"""A project's fits. Each knows what it was made from, so that one still current is not repeated."""

import hashlib
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from emsl_dist.errors import InputError, StoreError
from emsl_dist.io.cells import as_text
from emsl_dist.io.files import PathLike, open_input
from emsl_dist.io.fingerprints import Fingerprint, hash_texts
from emsl_dist.io.labels import Labels
from emsl_dist.io.lists import group_codes
from emsl_dist.io.output import write_table
from emsl_dist.io.receipts import receipts_of, withdraw
from emsl_dist.io.records import read_record, record_path, write_record
from emsl_dist.io.tables.header import GROUP_NAMES, name_key
from emsl_dist.project.answers import AUDIT, FIT, Answers
from emsl_dist.project.connection import Connect
from emsl_dist.project.evidence import hints_seen, with_hints
from emsl_dist.project.fit import Destination, FitOptions, Labelling
from emsl_dist.project.folder import Rows
from emsl_dist.project.layout import TableLayout, rearranged
from emsl_dist.project.log import Entry
from emsl_dist.project.random_questions import note_trials
from emsl_dist.project.views import tidy_views, views_of
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.views import COLUMNS
from emsl_dist.steps.solve import check_class_count
from emsl_dist.steps.write import labels_digest
from emsl_dist.store.checkpoint import Checkpoint
from emsl_dist.store.solution import Solution

SOLUTION = "latest"
_OWN_FILE = re.compile(r"fit-([0-9a-f]{16})\.parquet(\.run\.json|\.checkpoint)?")
_CELLS_PER_BATCH = 2**21
logger = logging.getLogger("emsl_dist")


@dataclass(frozen=True)
class Fit:
    """A finished fit: its entry in the log, and its table of predictions in the storage."""

    rows: Rows
    entry: Entry

    @property
    def options(self) -> FitOptions:
        return FitOptions(**self.entry.details["options"])

    @property
    def path(self) -> str:
        return _table_of(self.rows, self.entry.details["key"])

    def exists(self) -> bool:
        """Whether its files are there. The record is written last."""
        name = self.path.rpartition("/")[2]
        return {name, record_path(name)} <= set(self.rows.storage.names())

    def batches(self, layout: TableLayout | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield the predictions' own columns, each batch with its first row."""
        record, start = read_record(self.path), 0
        wanted = (layout or TableLayout()).for_ids(self.rows.ids)
        with open_input(self.path) as stream:
            file = pq.ParquetFile(stream)
            width = len(file.schema.names) + len(self.rows.columns.schema)
            for batch in file.iter_batches(min(2**16, max(256, _CELLS_PER_BATCH // width))):
                columns = dict(zip(batch.schema.names, batch.columns, strict=True))
                yield start, rearranged(columns, record["classes"], record["multilabel"], wanted)
                start += len(batch)

    def table(
        self, layout: TableLayout | None = None, extra: Any = None
    ) -> Iterator[dict[str, Any]]:
        """Yield the user's table: predictions, what `extra(start, batch)` adds, and the data."""
        for start, batch in self.batches(layout):
            ours = batch | extra(start, batch) if extra else batch
            yield self.rows.with_columns(ours, np.arange(start, start + len(batch["id"])))

    def write(self, output: PathLike, batches: Iterator[dict[str, Any]], **facts: Any) -> None:
        """Write a table of this fit with its record, so that the commands for files can read it."""
        record = read_record(self.path)
        write_table(output, batches)
        facts |= {"project": str(self.rows.folder.path), "store": self.rows.store.root.url}
        given, fingerprint = np.array(record["given_ids"], object), record["fingerprint"]
        write_record(output, record | facts, given, (), Fingerprint(**fingerprint))


def staleness(rows: Rows, answers: Answers) -> str | None:
    """Return why the latest fit is not current, or None if it is."""
    if answers.fit is None:
        return "there is none yet"
    fit = Fit(rows, answers.fit)
    if fit.entry.details["graph"] != rows.contents.graph:
        return "the rows have changed since"
    if fit.entry.details.get("columns", []) != _side_columns(rows):
        return "the columns have changed since"
    labels = answers.labels(rows.ids, rows.count, without=answers.drawn)
    is_same = fit_key(rows, answers, labels, fit.options) == fit.entry.details["key"]
    if is_same:
        return None
    has_same_hints = fit.entry.details.get("saw", {}) == hints_seen(rows, answers)
    return f"the {'answers' if has_same_hints else 'hints or classes'} have changed since"


def current_fit(
    rows: Rows,
    options: FitOptions | None,
    connect: Connect,
    restart: bool = False,
    for_new_samples: bool = False,
) -> Fit:
    """Return the fit of the present rows and answers, which is made unless it exists.

    No `options` means those of the latest fit. A new fit sees all the answers, and so ends the
    audit of the one before. `for_new_samples` asks for all that `predict` needs in the store.
    The caller has the turn.
    """
    answers = rows.folder.answers()
    latest = answers.fit and Fit(rows, answers.fit)
    options = options or (latest.options if latest else FitOptions())
    if latest and latest.options == options and not restart and not staleness(rows, answers):
        if not latest.exists() or (for_new_samples and not _serves_new_samples(latest)):
            labels = answers.labels(rows.ids, rows.count, without=answers.drawn)
            _solve(rows, answers, labels, options, connect, False, for_new_samples)
        _tidy(rows)
        return latest
    labels = answers.labels(rows.ids, rows.count)
    key = _solve(rows, answers, labels, options, connect, restart, for_new_samples)
    details: dict[str, Any] = {
        "key": key,
        "options": asdict(options),
        "graph": rows.contents.graph,
        "last_entry": answers.last,
        "n_labels": len(labels.rows),
    }
    if seen := hints_seen(rows, answers):
        details["saw"] = seen
    if columns := _side_columns(rows):
        details["columns"] = columns
    with rows.folder.log.writing() as log:
        log.append([Entry(FIT, details=details)])
        entry = log.latest(FIT)
    assert entry is not None
    _tidy(rows)
    return Fit(rows, entry)


def check_labels(rows: Rows, labels: Labels) -> None:
    """Refuse labels that no fit can be made from, and say how a project gets more."""
    check_class_count(len(labels.classes), "The project", labels.multilabel)
    if not len(labels.rows) or len(labels.classes) < (1 if labels.multilabel else 2):
        name, found = rows.folder.name, "labels of one class" if len(labels.rows) else "no labels"
        raise InputError(
            f"The project has {found}, and a fit needs two classes. Give some with `emsl annotate "
            f"{name}` or `emsl import {name} TABLE`; `emsl suggest` says which samples to label."
            " Telling names (`emsl init --classes`) or hints (`emsl import --hints`) can stand in."
        )


def inputs_of(
    rows: Rows, answers: Answers, labels: Labels, takes_hints: bool = True
) -> tuple[Labels, Seeds]:
    """Return the labels with all the fit's classes, and seeds with all that the fit consults.

    That is the groups and, if the method `takes_hints`, the names, the hints and the views.
    """
    labels, hints = with_hints(rows, answers, labels) if takes_hints else (labels, None)
    if hints is None or len(labels.classes) < (1 if labels.multilabel else 2):
        check_labels(rows, labels)
    seeds = Seeds(labels.rows, labels.values, len(labels.classes), groups_of(rows, answers))
    return labels, replace(seeds, hints=hints, views=views_of(rows) if takes_hints else ())


def groups_of(rows: Rows, answers: Answers) -> np.ndarray | None:
    """Return a code for each row's patient or the like: from imported tables, else the data."""
    places = rows.rows_of(list(answers.memberships))
    imported = {
        row: name
        for row, name in zip(places.tolist(), answers.memberships.values(), strict=True)
        if row >= 0
    }
    column = _group_column(rows)
    if column is None:
        return group_codes(imported, rows.count)
    keys = np.arange(rows.count, dtype=np.uint64)  # a row in no group forms its own
    for start, cells in rows.columns.batches([column]):
        names = as_text(cells[column])
        known = np.flatnonzero(names != "")
        keys[start + known] = hash_texts(names.iloc[known])
    keys[list(imported)] = hash_texts(list(imported.values()))
    return np.unique(keys, return_inverse=True)[1]


def fit_key(rows: Rows, answers: Answers, labels: Labels, options: FitOptions) -> str:
    """Return a digest of all that a fit's result depends on."""
    columns = [part.columns for part in rows.contents.parts] if _group_column(rows) else []
    # The graph's fingerprint stands for the texts, but not for the columns beside them.
    columns += _side_columns(rows)
    settings = asdict(options) | {"class_prior": sorted((options.class_prior or {}).items())}
    facts = rows.contents.graph, labels_digest(labels), settings, columns, answers.memberships
    seen = hints_seen(rows, answers) if options.method == "auto" else None
    return hashlib.sha256(repr((facts, seen) if seen else facts).encode()).hexdigest()[:16]


def _solve(
    rows: Rows,
    answers: Answers,
    labels: Labels,
    options: FitOptions,
    connect: Connect,
    restart: bool,
    scores_novelty: bool,
) -> str:
    key = fit_key(rows, answers, labels, options)
    if options.method != "auto" and hints_seen(rows, answers):
        logger.info("Only --method auto uses the classes' names and the hints.")
    labels, seeds = inputs_of(rows, answers, labels, options.method == "auto")
    origin = {"fit": key, "novelty": scores_novelty}
    destination = Destination(_table_of(rows, key), None, SOLUTION, restart, origin)
    job = Labelling(labels, replace(seeds, measures_views=False), rows.ids, options, destination)
    if scores_novelty and isinstance(job.settings, AutoSettings) and not labels.multilabel:
        job.settings = replace(job.settings, score_novelty=True)
    try:
        job.attach(rows.store)
    except StoreError:  # the checkpoint is of another release, or of a fit with no novelty
        job.checkpoint.remove()
        job.attach(rows.store)
    with connect() as client:
        report = job.finish(
            client, {"fit": key, "last_entry": answers.last, "store": rows.store.root.url}
        )
    note_trials(rows, answers, key, destination.table, labels, report)
    return key


def _serves_new_samples(fit: Fit) -> bool:
    try:
        origin = Solution.open(fit.rows.store, SOLUTION).origin
    except StoreError:
        return False
    return origin.get("fit") == fit.entry.details["key"] and bool(origin.get("novelty"))


def _table_of(rows: Rows, key: str) -> str:
    return (rows.storage / f"fit-{key}.parquet").url


def _side_columns(rows: Rows) -> list[str]:
    """Return the key of the view of the columns beside a text or an image, if there is one."""
    if not rows.contents.setup.get("feature_columns"):
        return []
    return [view.key for view in views_of(rows) if view.name == COLUMNS]


def _group_column(rows: Rows) -> str | None:
    options = rows.contents.setup.label_options()
    names = {name_key(name): name for name in reversed(rows.columns.schema.names)}
    wanted = map(name_key, [options.group_column] if options.group_column else GROUP_NAMES)
    column = next((names[key] for key in wanted if key in names), None)
    if options.group_column and column is None:
        raise InputError(f"The data has no column {options.group_column!r} of groups.")
    return None if options.no_groups or column == rows.contents.id_column else column


def _tidy(rows: Rows) -> None:
    """Keep the latest fit, and the one that the latest audit checks."""
    with rows.folder.log.reading() as log:
        kept = {entry.details["key"] for entry in map(log.latest, (FIT, AUDIT)) if entry}
    with suppress(OSError):
        for match in filter(None, map(_OWN_FILE.fullmatch, rows.storage.names())):
            place = rows.storage / match[0]
            if match[2] == ".checkpoint":
                Checkpoint(place, "").remove()
            elif match[1] not in kept:
                withdraw(receipts_of(place))
                place.remove()
        tidy_views(rows)
