"""Put a review together from one fit."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from distributed import Client

from emsl_dist.checking.evaluation.intervals import Estimate, effective_size, share_bounds
from emsl_dist.checking.review.doubts import doubtful_labels, label_cell
from emsl_dist.checking.review.figures import (
    ACCURACY,
    MEAN_AUC,
    ClassReview,
    HintReview,
    NovelGroup,
    Review,
)
from emsl_dist.checking.review.held_out import Judgement, trace_curve
from emsl_dist.checking.review.sampling import Census, signs_of_choice, take_census
from emsl_dist.errors import InputError
from emsl_dist.estimators.alignment import aligned, is_indexed
from emsl_dist.estimators.targets import with_gaps
from emsl_dist.graph.graph import Graph
from emsl_dist.solvers.auto import AutoSettings, learning_curve
from emsl_dist.solvers.novelty import Group, survey_novelty
from emsl_dist.solvers.seeds import UNLABELLED, Seeds
from emsl_dist.solvers.stacking.folds import N_FOLDS
from emsl_dist.steps.solve import Fit, fit
from emsl_dist.store.graph_store import IDS_PER_PART, GraphStore


def review(
    graph: Graph,
    y: Any,
    classes: Sequence[str] | None = None,
    *,
    groups: Any = None,
    client: Client | None = None,
    curve: bool = True,
    novelty: bool = True,
) -> Review:
    """Fit the default method, and say how far its result can be trusted.

    `y` has each row's class as a whole number, or -1 for none. With several labels a row it has
    a column for each finding, of 1, 0 and -1 for unknown. `classes` names those numbers or
    columns, and `groups` has each row's patient or the like. A Series is matched by its ids.
    """
    n_rows = graph.n_samples
    ids = graph.ids if is_indexed(y) or is_indexed(groups) else None
    y = _as_codes(aligned(y, ids, n_rows))
    if y.dtype.kind not in "iub" or y.ndim not in (1, 2) or len(y) != n_rows or y.min() < -1:
        raise InputError(
            f"y must hold whole numbers of -1 or more for each of the graph's {n_rows:,} rows; "
            f"got {y.dtype} of shape {y.shape}."
        )
    n_named = y.shape[1] if y.ndim == 2 else int(y.max()) + 1
    if classes is not None and len(classes) < n_named:
        raise InputError(f"classes must have {n_named:,} names; got {len(classes):,}.")
    if groups is not None:
        groups = np.asarray(aligned(groups, ids, n_rows, name="groups"))
        if groups.shape != (n_rows,):
            raise InputError(f"groups must have shape ({n_rows},); got {groups.shape}.")
        if pd.isna(groups).any():
            raise InputError(f"groups must have a value for each of the {n_rows:,} rows.")
        groups = np.unique(groups, return_inverse=True)[1]
    seeds, used = Seeds.from_codes(y, n_named, groups), np.arange(n_named)
    if not seeds.multilabel:
        used, codes = np.unique(seeds.values, return_inverse=True)
        seeds = Seeds(seeds.rows, codes.astype(np.int32), len(used), groups)
    names = [str(code if classes is None else classes[code]) for code in used]
    with fit(graph.store, seeds, AutoSettings(), client) as result:
        return review_fit(result, seeds, names, curve, novelty)


def _as_codes(y: Any) -> np.ndarray:
    """Return `y` with -1 for each way of leaving a label out, as integers if it holds only such."""
    values = np.asarray(with_gaps(y))
    if values.dtype.kind != "f":
        return values
    values = np.where(np.isnan(values), UNLABELLED, values)
    return values.astype(np.int64) if (values % 1 == 0).all() else values


def review_fit(
    result: Fit, seeds: Seeds, classes: Sequence[str], curve: bool = True, novelty: bool = True
) -> Review:
    """The review of an open fit of the default method, whose labels and scores it leaves alone."""
    session, report = result.session, result.report
    held_out, n_rows = report.held_out, session.store.n_rows
    classes = list(map(str, classes))
    judgement = Judgement(held_out, seeds.groups) if held_out and held_out.judged.any() else None
    curve &= seeds.hints is None  # fits without the hints could not be compared with this one
    if seeds.hints and not seeds.counts.all():
        novelty = False  # a class that only names or hints give would count as novel
    seeds = replace(seeds, hints=None)
    census = session.run(take_census, seeds)
    signs = signs_of_choice(census, seeds, n_rows, judgement) if len(seeds.rows) else []
    figures = (_findings if seeds.multilabel else _classes)(
        result, seeds, classes, census, judgement
    )

    doubtful, fits = [], []
    if held_out and judgement:
        given = held_out.values[np.isin(held_out.rows, judgement.rows)]
        doubtful = doubtful_labels(judgement, given, classes, partial(ids_of, session.store))
        if curve:
            smaller = session.run(learning_curve, seeds)
            fits = [(count, Judgement(each, seeds.groups)) for count, each in smaller]
            share_used = 1 - len(judgement.rows) / len(held_out.rows) / N_FOLDS
            fits.append((round(share_used * len(seeds.rows)), judgement))
    points, more_labels_pay, advice = trace_curve(fits) if curve else ([], None, "")
    n_novel, groups = session.run(survey_novelty, seeds) if novelty else (None, [])
    return Review(
        n_samples=n_rows,
        n_labels=len(seeds.rows),
        **figures,
        looks_random=not signs,
        warnings=_warnings(result, seeds, judgement, signs, n_novel),
        reliability=judgement.reliability() if judgement else [],
        curve=points,
        more_labels_pay=more_labels_pay,
        advice=advice,
        doubtful=doubtful,
        n_novel=n_novel,
        hints=[HintReview(**hint) for hint in report.hints],
        novel_groups=_describe_groups(result, groups, classes),
    )


def _classes(
    result: Fit, seeds: Seeds, names: list[str], census: Census, judgement: Judgement | None
) -> dict[str, Any]:
    estimate, shares = Estimate(None), seeds.counts / max(len(seeds.rows), 1)
    if judgement and (value := result.report.accuracy) is not None:
        size = effective_size(judgement.correct, judgement.groups)
        estimate = Estimate(value, *share_bounds(value, size).tolist())
    classes = [
        ClassReview(
            name,
            int(count),
            judgement.accuracy(code) if judgement else Estimate(None),
            float(shares[code]),
            int(census.n_predicted[code]),
        )
        for code, (name, count) in enumerate(zip(names, seeds.counts, strict=True))
    ]
    return {
        "measure": ACCURACY,
        "estimate": estimate,
        "baseline": float(shares.max()),
        "mean_average_precision": None,
        "mean_prevalence": None,
        "classes": classes,
    }


def _findings(
    result: Fit, seeds: Seeds, names: list[str], census: Census, judgement: Judgement | None
) -> dict[str, Any]:
    metrics, unknown = judgement and judgement.ranking(), Estimate(None)
    counts, n_known = seeds.counts, (seeds.values != UNLABELLED).sum(axis=0)
    thresholds = result.report.thresholds
    classes = [
        ClassReview(
            name,
            int(counts[code]),
            metrics.classes[code].auc if metrics else unknown,
            float(counts[code] / n_known[code]) if n_known[code] else None,
            int(census.n_predicted[code]),
            metrics.classes[code].average_precision if metrics else unknown,
            thresholds[code] if thresholds else None,
        )
        for code, name in enumerate(names)
    ]
    return {
        "measure": MEAN_AUC,
        "estimate": metrics.mean_auc if metrics else unknown,
        "baseline": 0.5,
        "mean_average_precision": metrics.mean_average_precision if metrics else None,
        "mean_prevalence": metrics.mean_prevalence if metrics else None,
        "classes": classes,
    }


def _describe_groups(result: Fit, groups: list[Group], classes: list[str]) -> list[NovelGroup]:
    if not groups:
        return []
    rows = np.concatenate([group.typical for group in groups])
    (labels,) = result.session.take(["label"], rows)
    cells = dict(zip(rows.tolist(), (label_cell(each, classes) for each in labels), strict=True))
    ids = dict(zip(rows.tolist(), ids_of(result.session.store, rows), strict=True))
    described = []
    for size, typical in groups:
        taken_for = [cells[row] for row in typical]
        names = [ids[row] for row in typical]
        described.append(NovelGroup(size, typical, names, max(taken_for, key=taken_for.count)))
    return described


def _warnings(
    result: Fit, seeds: Seeds, judgement: Judgement | None, signs: list[str], n_novel: int | None
) -> list[str]:
    report, n_unlabelled = result.report, result.session.store.n_rows - len(seeds.rows)
    lines = [report.caution] if report.caution else []
    if report.hints and not seeds.multilabel and report.accuracy is None:
        lines.append("Too few classes have labels for an estimate. `emsl audit` gives one.")
    elif not judgement or (report.accuracy is None and not seeds.multilabel):
        lines.append("Too few labels can be held out for an estimate. Give each class two.")
    if signs:
        lines.append(
            f"The labels do not look like a random sample: {'; '.join(signs)}. So the estimates "
            "may be far off. `emsl audit` draws a sample that tells the true accuracy."
        )
    if report.n_unreached:
        lines.append(f"{report.n_unreached:,} samples have no path to any label, and get none.")
    if n_novel and n_novel > max(report.n_unreached, n_unlabelled / 100):
        lines.append(
            f"{n_novel / n_unlabelled:.0%} of the unlabelled samples seem to belong to no labelled "
            "class. Held-out labels cannot show mistakes on those, so the estimate may be too good."
        )
    return lines


def ids_of(store: GraphStore, rows: np.ndarray) -> list[str]:
    """Return the ids of a few rows, read a part at a time."""
    ids, parts = np.empty(len(rows), object), rows // IDS_PER_PART
    for part in np.unique(parts).tolist():
        start = part * IDS_PER_PART
        found = store.read_ids(start, min(start + IDS_PER_PART, store.n_rows))
        ids[parts == part] = found[rows[parts == part] - start].tolist()
    return list(map(str, ids))
