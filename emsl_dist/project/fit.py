"""A project's fits. Each knows what it was made from, so that one still current is not repeated."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from emsl_dist.errors import StoreError
from emsl_dist.io.files import PathLike, open_input
from emsl_dist.io.fingerprints import Fingerprint
from emsl_dist.io.labels import Labels
from emsl_dist.io.output import write_table
from emsl_dist.io.receipts import receipts_of, withdraw
from emsl_dist.io.records import read_record, record_path, write_record
from emsl_dist.project.answers import AUDIT, FIT, Answers
from emsl_dist.project.connection import Connect
from emsl_dist.project.fit_inputs import fit_key, hints_seen, inputs_of, side_column_keys
from emsl_dist.project.folder import Rows
from emsl_dist.project.labelling import Destination, FitOptions, Labelling
from emsl_dist.project.layout import TableLayout, rearranged
from emsl_dist.project.log import Entry
from emsl_dist.project.provenance import note_trials
from emsl_dist.project.views import tidy_views
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.store.checkpoint import Checkpoint
from emsl_dist.store.graph_store import GraphStore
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
        self, layout: TableLayout | None = None, extra: Callable[[int, Any], dict] | None = None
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
    if fit.entry.details.get("columns", []) != side_column_keys(rows):
        return "the columns have changed since"
    labels = answers.labels(rows.ids, rows.count, without=answers.drawn)
    if fit_key(rows, answers, labels, fit.options) == fit.entry.details["key"]:
        return None
    has_same_hints = fit.entry.details.get("saw", {}) == hints_seen(rows, answers)
    return f"the {'answers' if has_same_hints else 'hints or classes'} have changed since"


def current_fit(
    rows: Rows, options: FitOptions | None, connect: Connect, restart: bool = False
) -> Fit:
    """Return the fit of the present rows and answers, which is made unless it exists.

    No `options` means those of the latest fit. A new fit sees all the answers, and so ends the
    audit of the one before. It needs `Folder.turn`.
    """
    answers = rows.folder.answers()
    latest = answers.fit and Fit(rows, answers.fit)
    options = options or (latest.options if latest else FitOptions())
    if latest and latest.options == options and not restart and not staleness(rows, answers):
        if not latest.exists():
            _solve_again(latest, connect)
        _tidy(rows)
        return latest
    labels = answers.labels(rows.ids, rows.count)
    details: dict[str, Any] = {
        "key": _solve(rows, answers, labels, options, connect, restart),
        "options": asdict(options),
        "graph": rows.contents.graph,
        "last_entry": answers.last,
        "n_labels": len(labels.rows),
    }
    if seen := hints_seen(rows, answers):
        details["saw"] = seen
    if columns := side_column_keys(rows):
        details["columns"] = columns
    with rows.folder.log.writing() as log:
        log.append([Entry(FIT, details=details)])
        entry = log.latest(FIT)
    assert entry is not None
    _tidy(rows)
    return Fit(rows, entry)


def solution_of(fit: Fit, connect: Connect) -> Solution:
    """Return the current fit's scores and novelty, as the graph's store keeps them.

    It is solved again if the store has lost them, as after `emsl propagate` on the store itself.
    """
    solution = stored_solution(fit.rows.store, fit.entry.details["key"])
    if solution and solution.origin.get("novelty"):
        return solution
    _solve_again(fit, connect)
    return Solution.open(fit.rows.store, SOLUTION)


def stored_solution(store: GraphStore, key: str) -> Solution | None:
    """Return the store's solution if it is that of the fit with this key."""
    try:
        solution = Solution.open(store, SOLUTION)
    except StoreError:
        return None
    return solution if solution.origin.get("fit") == key else None


def _solve_again(fit: Fit, connect: Connect) -> None:
    """Repeat the current fit on the labels that it saw, so that its audit still holds."""
    rows, answers = fit.rows, fit.rows.folder.answers()
    labels = answers.labels(rows.ids, rows.count, without=answers.drawn)
    _solve(rows, answers, labels, fit.options, connect, restart=False)


def _solve(
    rows: Rows,
    answers: Answers,
    labels: Labels,
    options: FitOptions,
    connect: Connect,
    restart: bool,
) -> str:
    """Fit the labels, write the table and the store's solution, and return the fit's key."""
    key = fit_key(rows, answers, labels, options)
    if options.method != "auto" and hints_seen(rows, answers):
        logger.info("Only --method auto uses the classes' names and the hints.")
    labels, seeds = inputs_of(rows, answers, labels, options.method == "auto")
    origin = {"fit": key, "novelty": True}
    destination = Destination(_table_of(rows, key), None, SOLUTION, restart, origin)
    job = Labelling(labels, replace(seeds, measures_views=False), rows.ids, options, destination)
    if isinstance(job.settings, AutoSettings) and not labels.multilabel:
        job.settings = replace(job.settings, score_novelty=True)  # `predict` and `export` need it
    try:
        job.attach(rows.store)
    except StoreError:  # the checkpoint is of another release
        job.checkpoint.remove()
        job.attach(rows.store)
    with connect() as client:
        report = job.finish(
            client, {"fit": key, "last_entry": answers.last, "store": rows.store.root.url}
        )
    note_trials(rows, answers, key, destination.table, labels, report)
    return key


def _table_of(rows: Rows, key: str) -> str:
    return (rows.storage / f"fit-{key}.parquet").url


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
