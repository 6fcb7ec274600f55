"""What a project's fit is given: labels, groups, class names, hints and views."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from emsl_dist.errors import InputError
from emsl_dist.io.cells import as_text
from emsl_dist.io.classes import class_key, natural_order
from emsl_dist.io.fingerprints import hash_texts
from emsl_dist.io.labels import Labels
from emsl_dist.io.lists import group_codes
from emsl_dist.io.tables.header import GROUP_NAMES, name_key
from emsl_dist.project.answers import Answers
from emsl_dist.project.folder import Rows
from emsl_dist.project.hints import classes_in, hint_names, layers_of, read_guesses
from emsl_dist.project.labelling import FitOptions
from emsl_dist.project.manifest import short_digest
from emsl_dist.project.names import name_vectors, usable_names
from emsl_dist.project.views import views_of
from emsl_dist.solvers.hints import Hints
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.views import COLUMNS
from emsl_dist.steps.solve import check_class_count
from emsl_dist.steps.write import labels_digest


def inputs_of(
    rows: Rows, answers: Answers, labels: Labels, takes_hints: bool = True
) -> tuple[Labels, Seeds]:
    """Return the labels with all the fit's classes, and seeds with all that the fit consults.

    That is the groups and, if the method `takes_hints`, the names, the hints and the views.
    """
    labels, hints = with_hints(rows, answers, labels) if takes_hints else (labels, None)
    if hints is None or len(labels.classes) < (1 if labels.multilabel else 2):
        _check_labels(rows, labels)
    seeds = Seeds(labels.rows, labels.values, len(labels.classes), groups_of(rows, answers))
    return labels, replace(seeds, hints=hints, views=views_of(rows) if takes_hints else ())


def fit_key(rows: Rows, answers: Answers, labels: Labels, options: FitOptions) -> str:
    """Return a digest of all that a fit's result depends on."""
    columns = [part.columns for part in rows.contents.parts] if _group_column(rows) else []
    # The graph's fingerprint stands for the texts, but not for the columns beside them.
    columns += side_column_keys(rows)
    settings = asdict(options) | {"class_prior": sorted((options.class_prior or {}).items())}
    facts = rows.contents.graph, labels_digest(labels), settings, columns, answers.memberships
    seen = hints_seen(rows, answers) if options.method == "auto" else None
    return short_digest((facts, seen) if seen else facts)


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


def hints_seen(rows: Rows, answers: Answers) -> dict[str, Any]:
    """Return what identifies the project's hints and names, as JSON. It is empty with none."""
    seen = {
        "hints": [layer.identity for layer in layers_of(rows.folder)],
        "names": usable_names(rows, answers),
    }
    return {kind: each for kind, each in seen.items() if each}


def with_hints(rows: Rows, answers: Answers, labels: Labels) -> tuple[Labels, Hints | None]:
    """Return the labels with the classes that only names or hints give, and those hints."""
    layers, phrases = layers_of(rows.folder), usable_names(rows, answers)
    vectors = name_vectors(rows, phrases)
    if not layers and vectors is None:
        return labels, None
    added = [*(() if vectors is None else phrases), *classes_in(layers)]
    own = labels.classes.tolist()
    spelled = {class_key(name, answers.case_sensitive): name for name in [*added[::-1], *own]}
    classes = [spelled[key] for key in sorted(spelled, key=natural_order)]
    code_of = {name: code for code, name in enumerate(classes)}
    codes = np.array([code_of[name] for name in own], np.int32)
    if labels.multilabel:
        # An answer that leaves no finding open has none of those that it does not name.
        is_open = (labels.values == -1).any(axis=1, keepdims=True)
        values = np.repeat(-is_open.astype(np.int8), len(classes), axis=1)
        values[:, codes] = labels.values
    else:
        values = codes[labels.values]
    by_class = None
    if vectors is not None:
        by_class = np.zeros((len(classes), vectors.shape[1]), np.float32)
        keys = (class_key(name, answers.case_sensitive) for name in phrases)
        by_class[[code_of[spelled[key]] for key in keys]] = vectors
    guesses = read_guesses(rows, layers, classes, answers.case_sensitive)
    hints = Hints.of(hint_names(layers), guesses, by_class)
    if vectors is None and not len(hints.guesses.rows):
        return labels, None
    return replace(labels, values=values, classes=np.array(classes, str)), hints


def side_column_keys(rows: Rows) -> list[str]:
    """Return the key of the view of the columns beside a text or an image, if there is one."""
    if not rows.contents.setup.get("feature_columns"):
        return []
    return [view.key for view in views_of(rows) if view.name == COLUMNS]


def _check_labels(rows: Rows, labels: Labels) -> None:
    """Refuse labels that no fit can be made from, and say how a project gets more."""
    check_class_count(len(labels.classes), "The project", labels.multilabel)
    if not len(labels.rows) or len(labels.classes) < (1 if labels.multilabel else 2):
        name, found = rows.folder.name, "labels of one class" if len(labels.rows) else "no labels"
        raise InputError(
            f"The project has {found}, and a fit needs two classes. Give some with `emsl annotate "
            f"{name}` or `emsl import {name} TABLE`; `emsl suggest` says which samples to label."
            " Descriptive class names (`emsl init --classes`) or hints (`emsl import --hints`) can "
            "stand in for labels."
        )


def _group_column(rows: Rows) -> str | None:
    options = rows.contents.setup.label_options()
    names = {name_key(name): name for name in reversed(rows.columns.schema.names)}
    wanted = map(name_key, [options.group_column] if options.group_column else GROUP_NAMES)
    column = next((names[key] for key in wanted if key in names), None)
    if options.group_column and column is None:
        raise InputError(f"The data has no column {options.group_column!r} of groups.")
    return None if options.no_groups or column == rows.contents.id_column else column
