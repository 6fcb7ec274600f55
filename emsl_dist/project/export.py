"""Turn a project's current fit into a model that needs neither the project nor its graph."""

import json
import logging
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from emsl_dist.embedding.vision.models import PIXELS
from emsl_dist.errors import InputError, StoreError
from emsl_dist.graph.reduction import Reduction
from emsl_dist.io.files import PathLike, check_writable
from emsl_dist.io.records import read_record
from emsl_dist.portable.card import summary
from emsl_dist.portable.folder import check_target, write_model
from emsl_dist.portable.model import Model, Verdicts
from emsl_dist.portable.parts import from_parts, to_parts
from emsl_dist.portable.sides import SideRows, Sides
from emsl_dist.portable.teaching import Lesson, teach
from emsl_dist.portable.view import View
from emsl_dist.project.answers import Answers
from emsl_dist.project.columns import DataColumns
from emsl_dist.project.connection import Connect
from emsl_dist.project.export_audit import AuditedRows
from emsl_dist.project.export_lesson import lesson_of, shortened
from emsl_dist.project.fit import Fit, current_fit, solution_of
from emsl_dist.project.folder import Rows
from emsl_dist.project.manifest import short_digest
from emsl_dist.project.views import cells_of, views_of
from emsl_dist.store.location import Location
from emsl_dist.store.solution import Solution
from emsl_dist.version import __version__

_KEPT = "model.npz"  # in the storage
_LEAST_TRUST = 0.03  # of a view or of the trees, for the model to try them
logger = logging.getLogger("emsl_dist")


@dataclass(frozen=True)
class Taught:
    """A model, the fit that taught it, and that fit's certified audit if it has one."""

    model: Model
    solution: Solution
    audit: AuditedRows | None


def export(rows: Rows, output: PathLike, bundle: bool, connect: Connect) -> dict[str, Any]:
    """Write the current fit's model, and return its figures. It needs `Folder.turn`."""
    folder, embedder = Location.of(output), rows.contents.embedder
    check_target(folder)
    if not folder.exists():
        check_writable(output)
    model, files = teach_model(rows, connect).model, None
    # A folder on this machine is of no use on another, so it always goes along.
    if embedder and embedder.model != PIXELS and (bundle or "://" in str(embedder.model)):
        from emsl_dist.embedding.bundle import embedder_files

        files = partial(embedder_files, embedder)
    write_model(model, folder, files)
    for line in summary(model):
        logger.info("%s", line)
    return model.facts | {"certificate": model.certificate}


def teach_model(rows: Rows, connect: Connect) -> Taught:
    """Return the model of the current fit, which is made if it must be.

    The model is cached until its fit or that fit's audit changes. It needs
    `Folder.turn`.
    """
    if not rows.store.has("features"):
        raise InputError("This project's graph holds no features, so it cannot label new samples.")
    fit = current_fit(rows, None, connect)
    solution, answers = solution_of(fit, connect), rows.folder.answers()
    audit, view = AuditedRows.of(rows, answers, solution.classes), _view(rows)
    audited = audit and [np.asarray(part).tolist() for part in vars(audit).values()]
    made_from = __version__, fit.entry.time, fit.entry.details["key"], audited, view.reading
    key, file = short_digest(made_from), rows.storage / _KEPT
    model = _kept_model(file, key)
    if model is None:
        model = _teach(fit, answers, solution, view, audit)
        saved, arrays = to_parts(model)
        as_bytes = np.frombuffer(json.dumps(saved | {"key": key}).encode(), np.uint8)
        with suppress(OSError):  # the file only saves time
            file.write_arrays(arrays | {"json": as_bytes})
    return Taught(model, solution, audit)


def judge_own(model: Model, rows: Rows, chosen: np.ndarray) -> Verdicts:
    """Return the model's verdicts on some of the project's own rows."""
    features = rows.store.read_rows("features", chosen)[:, : model.view.reduction.n_kept]
    return model.judge_reduced(features, sides_of(model.sides, rows.columns, chosen))


def sides_of(sides: Sides, columns: DataColumns, rows: np.ndarray) -> SideRows:
    """Return what a model reads of some rows beside their features."""
    if not sides.names:
        return SideRows.none(len(rows))
    return sides.read(cells_of(columns, list(dict.fromkeys(sides.names)), rows))


def _kept_model(file: Location, key: str) -> Model | None:
    with suppress(StoreError):
        arrays = file.read_arrays()
        saved = json.loads(arrays["json"].tobytes())
        if saved["key"] == key:
            return from_parts(saved, arrays)
    return None


def _teach(
    fit: Fit, answers: Answers, solution: Solution, view: View, audit: AuditedRows | None
) -> Model:
    rows, record, classes = fit.rows, read_record(fit.path), solution.classes
    trusted = [name for name, trust in record["trust"].items() if trust > _LEAST_TRUST]
    views = [each for each in views_of(rows) if any(each.name in name for name in trusted)]
    given = rows.rows_of(record["given_ids"])
    audited = audit.rows if audit else np.empty(0, int)
    lesson, sides = lesson_of(rows.store, solution, view.reduction.n_kept, given, audited, views)
    thresholds, rejects_novel = _thresholds(solution, lesson), fit.options.reject_novel
    model = teach(lesson, view, classes, thresholds, rejects_novel, sides, "trees" in trusted)

    def certified(model: Model) -> Model:
        certificate = audit.certificate(judge_own(model, rows, audited)) if audit else None
        return replace(model, certificate=certificate)

    fallback = model.fallback and certified(model.fallback)
    facts = _facts(fit, answers, classes) | model.facts
    return replace(certified(model), fallback=fallback, facts=facts)


def _view(rows: Rows) -> View:
    """Return how the project read its data, without the paths of this machine."""
    settings, contents = rows.store.manifest["settings"], rows.contents
    noted = settings.get("reading", {})
    origin, embedder = dict(noted.get("origin", {})), contents.embedder
    if "model" in origin:
        origin["model"] = _without_path(origin["model"])
    if embedder:
        embedder = replace(embedder, model=_without_path(str(embedder.model)))
    table_format = {k: v for k, v in asdict(contents.setup.table_format()).items() if v}
    reading = {
        "id_column": contents.setup.get("id_column") or contents.id_column,
        "columns": noted.get("columns") or settings["column_names"],
        "fill": noted.get("fill"),
        "encoder": noted.get("encoder"),
        "origin": origin,
        "format": table_format,
    }
    reduction = shortened(Reduction.from_arrays(rows.store.read_model()), rows.count)
    return View(embedder, {name: value for name, value in reading.items() if value}, reduction)


def _without_path(model: str) -> str:
    return model.rstrip("/").rpartition("/")[2] if "://" in model else model


def _thresholds(solution: Solution, lesson: Lesson) -> np.ndarray | None:
    """Return each finding's threshold, or NaN for one that the fit mostly leaves unknown."""
    if not solution.multilabel:
        return None
    thresholds = solution.model.get("thresholds", np.full(len(solution.classes), 0.5))
    guessed = lesson.labels[lesson.is_known & ~lesson.is_given]
    is_undecided = 2 * (guessed < 0).sum(axis=0) > len(guessed)
    return np.where(is_undecided, np.nan, thresholds)


def _facts(fit: Fit, answers: Answers, classes: list[str]) -> dict[str, Any]:
    """Return the model card's counts. They hold no sample's id and no annotator's name."""
    rows, drawn = fit.rows, set(answers.drawn)
    labels = answers.labels(rows.ids, rows.count, without=drawn)
    if labels.multilabel:
        counts = (labels.values == 1).sum(axis=0)
    else:
        counts = np.bincount(labels.values, minlength=len(labels.classes))
    by_class = dict(zip(labels.classes.tolist(), counts.tolist(), strict=True))
    cast = (votes for sample, votes in answers.votes.items() if sample not in drawn)
    used = (entry for votes in cast for entry in votes.values())
    return {
        "fitted": fit.entry.time,
        "method": fit.options.method,
        "n_rows": rows.count,
        "n_labels": [by_class.get(name, 0) for name in classes],
        "answers_by_choice": dict(Counter(str(entry.how) for entry in used)),
    }
