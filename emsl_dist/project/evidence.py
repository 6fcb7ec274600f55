"""All that a project's fit is given: its labels, with its class names and its hints."""

from dataclasses import replace
from typing import Any

import numpy as np

from emsl_dist.io.classes import class_key, natural_order
from emsl_dist.io.labels import Labels
from emsl_dist.project.answers import Answers
from emsl_dist.project.folder import Rows
from emsl_dist.project.hints import classes_in, layers_of, names_in, read_guesses
from emsl_dist.project.names import name_vectors, telling_names
from emsl_dist.solvers.hints import Hints


def hints_seen(rows: Rows, answers: Answers) -> dict[str, Any]:
    """Return what identifies the project's hints and names, as JSON. It is empty with none."""
    seen = {
        "hints": [layer.identity for layer in layers_of(rows.folder)],
        "names": telling_names(rows, answers),
    }
    return {kind: each for kind, each in seen.items() if each}


def with_hints(rows: Rows, answers: Answers, labels: Labels) -> tuple[Labels, Hints | None]:
    """Return the labels with the classes that only names or hints give, and those hints."""
    layers, phrases = layers_of(rows.folder), telling_names(rows, answers)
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
    hints = Hints.of(names_in(layers), guesses, by_class)
    if vectors is None and not len(hints.guesses.rows):
        return labels, None
    return replace(labels, values=values, classes=np.array(classes, str)), hints
