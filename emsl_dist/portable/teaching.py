"""Teach a head from a fit's scores, and see on held-out rows how well it has learnt them."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from emsl_dist.errors import InputError
from emsl_dist.portable.drift import Tally
from emsl_dist.portable.head import Head, bumps
from emsl_dist.portable.model import Model
from emsl_dist.portable.novelty import Novelty
from emsl_dist.portable.prototypes import find_prototypes, squared_gaps
from emsl_dist.portable.refinement import Inputs, Refinement
from emsl_dist.portable.regression import chances, regress, weigh
from emsl_dist.portable.sides import SideRows, Sides
from emsl_dist.portable.view import View
from emsl_dist.solvers.linear import Linear, Space, fit_discriminant, fit_logistic

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 5000
_MOST_ITERATED_CLASSES = 300  # more get Fisher's discriminant, which has a closed form
_MOST_REFINED_CLASSES = 300
_MOST_CALIBRATED_VALUES = 2**23
_PROTOTYPES, _RIDGE = 1024, 0.03
_WIDTH, _NEAR_PROTOTYPES = 1.5, 8  # a bump is so many times as wide as the gap to so many of them
_LEAST_GAIN = 0.01  # in agreement, for prototypes to be worth their size and time
_INVERSE_PENALTY, _SHRINKAGE = 100.0, 0.1
_TILE_ROWS = 4096


@dataclass(frozen=True)
class Lesson:
    """Some rows of a fit. Each array has a row for each."""

    features: np.ndarray  # reduced
    scores: sp.csr_array
    labels: np.ndarray  # as in `Verdicts`
    is_known: np.ndarray  # whether it has a label and the fit does not find it novel
    is_given: np.ndarray  # whether a person labelled it
    is_random: np.ndarray  # whether it is of a uniform sample, and not added for a rare class
    originals: np.ndarray  # the same number for rows that are copies of each other
    words: sp.csr_array  # as in `SideRows`
    columns: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> "Lesson":
        return Lesson(*(part[rows] for part in vars(self).values()))

    @property
    def sides(self) -> SideRows:
        return SideRows(self.words, self.columns)

    def targets(self) -> np.ndarray:
        """Return the scores as a dense table of probabilities."""
        scores = self.scores.toarray()
        # A shortlist's scores may sum to less than 1.
        return scores if self.multilabel else scores / scores.sum(axis=1, keepdims=True)

    @property
    def multilabel(self) -> bool:
        return self.labels.ndim == 2

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the first of each set of copies, and the class that its prototype will have."""
        rows = np.unique(self.originals, return_index=True)[1]
        rows = rows[np.sort(np.unique(self.features[rows], axis=0, return_index=True)[1])]
        return rows, np.zeros(len(rows), int) if self.multilabel else self.labels[rows]


def teach(
    lesson: Lesson,
    view: View,
    classes: list[str],
    thresholds: np.ndarray | None = None,
    rejects_novel: bool = False,
    sides: Sides = Sides(),  # noqa: B008
    has_trees: bool = False,
) -> Model:
    """Return the model of a fit. Its `facts` say how it agrees with the fit on held-out rows.

    `sides` has read the lesson's words and columns. `has_trees` says that the fit trusts its trees.
    """
    is_held_out = _held_out(lesson)
    taught, judged = (lesson[lesson.is_known & part] for part in (~is_held_out, is_held_out))
    if not len(taught.labels):
        raise InputError("The fit has labelled too few rows to teach a model. Give more labels.")
    judged = judged if len(judged.labels) else taught
    components = view.reduction.components
    gains = np.linalg.norm(components, axis=0) if components.size else None
    space = Space.fit(taught.features, gains)
    rows, (distinct, kinds) = space.transform(taught.features), taught.distinct()
    novelty = Novelty.fit(rows[distinct], kinds, gains is not None)
    nothing = Tally(*np.zeros((3, 1), int))
    linear = _linear_head(taught, rows)
    model = Model(view, classes, space, linear, novelty, nothing, thresholds)
    model = replace(model, head=_blend([linear], judged, space))
    agreement = linear_agreement = _agreement(model, judged)
    if lesson.multilabel or len(classes) <= _MOST_ITERATED_CLASSES:
        points = taught.features[distinct, : view.reduction.n_searched]
        kernel = _kernel_head(taught, rows, find_prototypes(points, kinds, _PROTOTYPES).means)
        rival = replace(model, head=_blend([linear, kernel], judged, space))
        rival_agreement = _agreement(rival, judged)
        if rival_agreement - agreement >= max(_LEAST_GAIN, 1.5 / len(judged.labels)):
            model, agreement = rival, rival_agreement
    facts = {
        "n_taught": len(taught.labels),
        "n_held_out": len(judged.labels) * (judged is not taught),
        "agreement": agreement,
        "linear_agreement": linear_agreement,
        "n_prototypes": len(model.head.prototypes),
    }
    novelty = novelty.calibrated(_signs(model, judged), lesson.multilabel)
    model = replace(model, novelty=novelty, rejects_novel=rejects_novel, facts=facts)
    model = _with_usual(model, lesson, is_held_out)
    if not (sides.names or has_trees) or len(classes) > _MOST_REFINED_CLASSES or judged is taught:
        return model
    first, second = ((_inputs(model, part), part.targets()) for part in (taught, judged))
    refinement = Refinement.fit(sides, has_trees, first, second, lesson.multilabel)
    if refinement is None:
        return model
    fallback = model if sides.vocabulary and not sides.encoder else None
    refined = replace(model, refinement=refinement, fallback=fallback)
    facts = facts | {"agreement": _agreement(replace(refined, rejects_novel=False), judged)}
    refined = replace(refined, facts=facts | {"head_agreement": agreement})
    return _with_usual(refined, lesson, is_held_out)


def _with_usual(model: Model, lesson: Lesson, is_held_out: np.ndarray) -> Model:
    """Return the model with its counts on the project's rows, against which drift is judged.

    Novelty is counted on held-out rows, since those that taught the model look less novel.
    """
    usual, unseen = (
        model.tally(model.judge_reduced(part.features, part.sides))
        for part in (lesson[lesson.is_random], lesson[is_held_out])
    )
    return replace(model, usual=usual._replace(novel=unseen.novel))


def _inputs(model: Model, lesson: Lesson) -> Inputs:
    tiles = (lesson[tile] for tile in model.tiles(len(lesson.labels)))
    parts = [model.inputs(tile.features, tile.sides)[1:3] for tile in tiles]
    rows, logits = map(np.concatenate, zip(*parts, strict=True))
    return Inputs(lesson.features, rows, logits, lesson.sides)


def _held_out(lesson: Lesson) -> np.ndarray:
    """Return a mask of random rows, which has labelled ones only if most rows are labelled."""
    is_free = lesson.is_random & ~lesson.is_given
    if 2 * is_free.sum() < lesson.is_random.sum():
        is_free = lesson.is_random.copy()
    kinds = lesson.labels.argmax(axis=1) if lesson.multilabel else lesson.labels
    is_free[np.unique(kinds, return_index=True)[1]] = False  # each class keeps a row to learn from
    free = np.random.default_rng(0).permutation(np.flatnonzero(is_free))
    is_held_out = np.zeros(len(is_free), bool)
    is_held_out[free[: min(round(_HELD_OUT_SHARE * len(free)), _MOST_HELD_OUT)]] = True
    return is_held_out


def _linear_head(lesson: Lesson, rows: np.ndarray) -> Head:
    """Return the linear model of the fit's labels, with no prototypes."""
    n_classes = lesson.scores.shape[1]
    if lesson.multilabel:
        linear = Linear(*regress([rows], lesson.targets(), True, _INVERSE_PENALTY, 100))
    elif n_classes <= _MOST_ITERATED_CLASSES:
        confidence = lesson.scores.max(axis=1).toarray().ravel()
        linear = fit_logistic(rows, lesson.labels, confidence, n_classes)
    else:
        places = lesson.labels, np.arange(len(rows))
        members = sp.csr_array((np.ones(len(rows)), places), (n_classes, len(rows)))
        counts, products = members.sum(axis=1), (rows.T @ rows).astype(float)
        linear = fit_discriminant(products, members @ rows, counts, _SHRINKAGE)
        linear.intercept[counts == 0] = -1e4
    none = np.empty((0, 0), np.float32), np.empty((0, n_classes), np.float32), np.array(1.0)
    return Head(*linear, *none)


def _kernel_head(lesson: Lesson, rows: np.ndarray, prototypes: np.ndarray) -> Head:
    """Return a ridge regression of the scores on the rows and on bumps at the prototypes."""
    tiles = [slice(start, start + _TILE_ROWS) for start in range(0, len(rows), _TILE_ROWS)]
    points = lesson.features[:: len(tiles), : prototypes.shape[1]]
    ranked = np.sort(squared_gaps(points, prototypes, 1))
    gaps = ranked[:, min(_NEAR_PROTOTYPES, len(prototypes)) - 1]
    width = _WIDTH * max(float(np.median(gaps)), 0.1 * float(gaps.mean()), 1e-12)
    size = rows.shape[1] + 1 + len(prototypes)
    products, moments = _RIDGE * np.eye(size), np.zeros((size, lesson.scores.shape[1]))
    for tile in tiles:
        near = bumps(lesson.features[tile], prototypes, width)
        table = np.column_stack([rows[tile], np.ones(len(near)), near])
        products += table.T @ table
        moments += table.T @ (lesson.scores[tile].toarray() - 0.5)
    parameters = np.linalg.solve(products, moments).astype(np.float32)
    coefficients, (intercept,), weights = np.split(parameters, rows.shape[1] + np.arange(2))
    return Head(coefficients, intercept, prototypes, weights, np.array(width))


def _blend(heads: list[Head], lesson: Lesson, space: Space) -> Head:
    """Return the weighted sum of the heads that best fits the scores. Only the last has bumps."""
    lesson = lesson[: _MOST_CALIBRATED_VALUES // lesson.scores.shape[1]]
    rows = space.transform(lesson.features)
    logits = np.stack([head.logits(lesson.features, rows) for head in heads], axis=2)
    bounds = [(0.02, 4.0), (0.0, 30.0)][: len(heads)]
    trust = weigh(logits, lesson.targets(), lesson.multilabel, bounds)[0]
    return heads[-1]._replace(
        coefficients=np.tensordot(trust, [head.coefficients for head in heads], 1),
        intercept=trust @ np.array([head.intercept for head in heads]),
        weights=trust[-1] * heads[-1].weights,
    )


def _agreement(model: Model, lesson: Lesson) -> float:
    """Return the share of rows that get the fit's label, or all of the findings that it knows."""
    labels = model.judge_reduced(lesson.features, lesson.sides).labels
    is_same = (labels == lesson.labels) | (lesson.labels < 0)
    return float(is_same.reshape(len(is_same), -1).all(axis=1).mean())


def _signs(model: Model, lesson: Lesson) -> np.ndarray:
    """Return the (rows, 3) signs of novelty."""
    signs = []
    for tile in map(lesson.__getitem__, model.tiles(len(lesson.labels))):
        _, rows, logits, _ = model.inputs(tile.features, tile.sides)
        signs.append(model.novelty.signs(rows, logits, chances(logits, lesson.multilabel)))
    return np.concatenate(signs)
