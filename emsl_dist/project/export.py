"""Turn a project's current fit into a model that needs neither the project nor its graph."""

import logging
from collections import Counter
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from emsl_dist.embedding.vision.models import PIXELS
from emsl_dist.errors import InputError
from emsl_dist.graph.reduction import Reduction
from emsl_dist.io.files import PathLike, check_writable
from emsl_dist.io.records import read_record
from emsl_dist.portable.card import summary
from emsl_dist.portable.folder import check_target, write_model
from emsl_dist.portable.model import Model
from emsl_dist.portable.teaching import Lesson, teach
from emsl_dist.portable.view import View
from emsl_dist.project.answers import Answers
from emsl_dist.project.connection import Connect
from emsl_dist.project.export_audit import Evidence
from emsl_dist.project.export_lesson import lesson_of, shortened
from emsl_dist.project.folder import Rows
from emsl_dist.project.logged_fit import SOLUTION, Fit, current_fit
from emsl_dist.store.location import Location
from emsl_dist.store.solution import Solution

logger = logging.getLogger("emsl_dist")


@dataclass(frozen=True)
class Taught:
    """A model, the fit that taught it, and that fit's certified audit if it has one."""

    model: Model
    solution: Solution
    evidence: Evidence | None


def export(rows: Rows, output: PathLike, bundle: bool, connect: Connect) -> dict[str, Any]:
    """Write the model of the current fit, and return its figures. The caller has the turn."""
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
    """Return the model of the current fit, which is made if it must be. The caller has the turn."""
    if not rows.store.has("features"):
        raise InputError("This project's graph holds no features, so it cannot label new samples.")
    fit = current_fit(rows, None, connect, for_new_samples=True)
    solution, answers = Solution.open(rows.store, SOLUTION), rows.folder.answers()
    evidence, view = Evidence.of(rows, answers, solution.classes), _view(rows)
    given = rows.rows_of(read_record(fit.path)["given_ids"])
    audited, n_kept = evidence.rows if evidence else np.empty(0, int), view.reduction.n_kept
    lesson = lesson_of(rows.store, solution, n_kept, given, audited)
    thresholds = _thresholds(solution, lesson)
    model = teach(lesson, view, solution.classes, thresholds, fit.options.reject_novel)
    model = replace(model, facts=_facts(fit, answers, solution.classes) | model.facts)
    if evidence:
        verdicts = model.judge_reduced(rows.store.read_rows("features", audited)[:, :n_kept])
        model = replace(model, certificate=evidence.certificate(verdicts))
    return Taught(model, solution, evidence)


def _view(rows: Rows) -> View:
    """How the project read its data, without the paths of this machine."""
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
    if not solution.multilabel:
        return None
    thresholds = solution.model.get("thresholds", np.full(len(solution.classes), 0.5))
    guessed = lesson.labels[lesson.is_known & ~lesson.is_given]
    is_undecided = 2 * (guessed < 0).sum(axis=0) > len(guessed)
    return np.where(is_undecided, np.nan, thresholds)


def _facts(fit: Fit, answers: Answers, classes: list[str]) -> dict[str, Any]:
    """Counts only: no sample's id, and no annotator's name."""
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
