"""A model as plain JSON and plain arrays, and back."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from emsl_dist.embedding.embedder import Embedder
from emsl_dist.graph.reduction import Reduction
from emsl_dist.io.features.encoder import Encoder
from emsl_dist.io.words import Vocabulary
from emsl_dist.portable.drift import Tally
from emsl_dist.portable.forest import Forest
from emsl_dist.portable.head import Head
from emsl_dist.portable.model import Model
from emsl_dist.portable.novelty import Novelty
from emsl_dist.portable.refinement import Joint, Refinement
from emsl_dist.portable.sides import Sides
from emsl_dist.portable.view import View
from emsl_dist.solvers.linear import Space

Arrays = Mapping[str, np.ndarray]
_PARTS: dict[str, Any] = {"space": Space, "head": Head, "novelty": Novelty, "usual": Tally}
_SETTINGS = ("rejects_novel", "certificate", "facts")


def to_parts(model: Model) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the model's JSON and its arrays by name."""
    view, sides, refinement, fallback = model.view, model.sides, model.refinement, model.fallback
    embedder = view.embedder and asdict(view.embedder)
    views: list[dict[str, Any]] = [
        {"kind": view.kind, "embedder": embedder, "bundle": None, "reading": view.reading}
    ]
    if sides.vocabulary:
        views.append({"kind": "words", "columns": list(sides.text_columns)})
    if sides.encoder:
        views.append({"kind": "columns", "encoder": sides.encoder.to_json()})
    saved = {"classes": model.classes, "views": views}
    saved |= {name: getattr(model, name) for name in _SETTINGS}
    arrays = _prefixed("views/0", view.reduction.to_arrays())
    tuples = {name: getattr(model, name) for name in _PARTS}
    if model.thresholds is not None:
        arrays["thresholds"] = model.thresholds
    if refinement:
        arrays["trust"] = refinement.trust
        tuples |= {
            "words": sides.vocabulary,
            "joint": refinement.joint,
            "forest": refinement.forest,
        }
    if fallback:
        saved["fallback"] = {"certificate": fallback.certificate}
        tuples["fallback"] = fallback.usual
    for name, part in tuples.items():
        arrays |= _prefixed(name, part._asdict()) if part else {}
    return saved, arrays


def from_parts(saved: Mapping[str, Any], arrays: Arrays) -> Model:
    """Undo `to_parts`. Parts that do not fit raise KeyError, TypeError or ValueError."""

    def part(name: str, kind: Any) -> Any:
        found = _within(name, arrays)
        return kind(**found) if found else None

    first, *others = saved["views"]
    embedder = first["embedder"] and Embedder(**first["embedder"])
    view = View(embedder, first["reading"], Reduction.from_arrays(_within("views/0", arrays)))
    fields = {name: kind(**_within(name, arrays)) for name, kind in _PARTS.items()}
    fields |= {name: saved[name] for name in _SETTINGS}
    model = Model(view, saved["classes"], thresholds=arrays.get("thresholds"), **fields)
    if "trust" not in arrays:
        return model
    by_kind = {other["kind"]: other for other in others}
    sides = Sides(
        by_kind["words"]["columns"] if "words" in by_kind else (),
        part("words", Vocabulary),
        Encoder.from_json(by_kind["columns"]["encoder"]) if "columns" in by_kind else None,
    )
    refinement = Refinement(sides, arrays["trust"], part("joint", Joint), part("forest", Forest))
    fallback = None
    if "fallback" in saved:
        fallback = replace(model, usual=part("fallback", Tally), **saved["fallback"])
    return replace(model, refinement=refinement, fallback=fallback)


def _prefixed(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {f"{prefix}/{name}": values for name, values in arrays.items()}


def _within(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    start = f"{prefix}/"
    return {name.removeprefix(start): a for name, a in arrays.items() if name.startswith(start)}
