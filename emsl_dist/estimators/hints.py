"""From the `hints` of `AutoLabeller.fit` to the solvers' codes."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from emsl_dist.errors import InputError
from emsl_dist.estimators.targets import distinct_classes, is_unlabelled, with_gaps
from emsl_dist.io.tables import some
from emsl_dist.solvers.hints import MAX_HINTS, NAMES, Guesses, Hints
from emsl_dist.solvers.seeds import UNLABELLED

_SCORES_AT_ONCE = 2**21


def encode_hints(
    hints: Mapping[str, Any],
    align: Callable[[Any], Any],
    y: Any,
    classes: np.ndarray,
    codes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, Hints | None]:
    """Return the classes with those that only hints give, y's `codes` in them, and the hints.

    `align` puts a hint in the samples' order.
    """
    if not isinstance(hints, Mapping) or len(hints) > MAX_HINTS or NAMES in hints:
        raise InputError(
            f"hints must map up to {MAX_HINTS:,} names, other than {NAMES!r}, to classes or scores."
        )
    read = [_read(name, align(hint), classes, codes) for name, hint in hints.items()]
    all_classes = classes
    if codes.ndim == 1:
        all_classes = _all_classes(y, classes, [own for own, _ in read])
        codes = np.append(pd.Index(all_classes).get_indexer(classes), UNLABELLED)[codes]
    parts = []
    for at, (name, (own, said)) in enumerate(zip(hints, read, strict=True)):
        places = pd.Index(all_classes).get_indexer(own)
        if (places < 0).any():
            raise InputError(f"The hint {name!r} has {some(own[places < 0])}, which y does not.")
        parts.append(Guesses.of(said.rows, at, places[said.classes], said.weights))
    encoded = Hints.of(list(map(str, hints)), parts)
    return all_classes, codes, encoded if len(encoded.guesses.rows) else None


def _read(
    name: str, hint: Any, classes: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, Guesses]:
    """Return a hint's own classes, and its guesses in them."""
    columns, hint = getattr(hint, "columns", None), with_gaps(hint)
    values = np.asarray(hint, dtype=object if isinstance(hint, list | tuple) else None)
    if values.ndim not in (codes.ndim, 2) or len(values) != len(codes):
        raise InputError(
            f"The hint {name!r} must have a {'' if codes.ndim == 2 else 'class or a '}row of "
            f"scores for each of the {len(codes)} samples; got shape {values.shape}."
        )
    if values.ndim == 1:
        rows = np.flatnonzero(~is_unlabelled(values))
        own, votes = distinct_classes(values[rows])
        return own, Guesses.of(rows, 0, votes)
    width = values.shape[1]
    if columns is None:
        columns = classes if width == len(classes) else np.arange(width)
    if width < len(classes) and getattr(hint, "columns", None) is None:
        raise InputError(f"The hint {name!r} has {width} columns, for {len(classes)} classes.")
    parts, step = [], max(_SCORES_AT_ONCE // max(width, 1), 1)
    for start in range(0, len(values), step):
        try:
            scores = values[start : start + step].astype(np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The hint {name!r} is a table, so it must hold scores, with NaN to abstain "
                f"({error}). Give guessed classes as one Series or list."
            ) from error
        scores[scores == UNLABELLED] = np.nan
        if ((scores < 0) | (scores > 1.001)).any():
            raise InputError(f"The scores of the hint {name!r} must be probabilities, or NaN.")
        said = Guesses.from_scores(scores, codes.ndim == 2)
        parts.append(said._replace(rows=said.rows + start))
    return np.asarray(columns), Guesses(*map(np.concatenate, zip(*parts, strict=True)))


def _all_classes(y: Any, classes: np.ndarray, hinted: list[np.ndarray]) -> np.ndarray:
    """Hints may add a class if y has none, lists it as a category, or leaves out its code."""
    parts = [part.astype(object) for part in (classes, *hinted)]
    try:
        union = distinct_classes(np.concatenate(parts))[0]
    except InputError as error:
        raise InputError(
            "The hints must name the classes as y does: by text or by number."
        ) from error
    if len(union) == len(classes):
        return classes
    are_codes = union.dtype.kind in "if" and np.all(np.diff(union) == 1)
    if not len(classes) or are_codes:
        return union
    categories = getattr(getattr(y, "dtype", None), "categories", [])
    return union[pd.Index(union).isin([*classes, *categories])]
