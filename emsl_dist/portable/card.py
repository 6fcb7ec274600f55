"""The model card: what a model reads, what it was taught from, and how far it has been checked."""

import re
from typing import Any

from emsl_dist.errors import counted
from emsl_dist.portable.model import Model
from emsl_dist.portable.refinement import Refinement

_MOST_LISTED = 500


def model_card(model: Model, arrays: str, is_bundled: bool) -> str:
    """Return the card as Markdown."""
    facts, counts = model.facts, model.usual.classes
    task = "any number of" if model.multilabel else "one of"
    origins = ", ".join(f"{count:,} {how}" for how, count in facts["answers_by_choice"].items())
    classes = [
        f"| {_plain(name)} | {n_labels:,} | {count / max(counts[-1], 1):.1%} |"
        for name, n_labels, count in zip(model.classes, facts["n_labels"], counts, strict=False)
    ]
    if len(classes) > _MOST_LISTED:
        classes[_MOST_LISTED:] = ["", "`model.json` lists the other classes."]
    lines = [
        "# Model card",
        "",
        f"This model gives each sample {task} {counted(len(model.classes), 'class')}. Use it with "
        "`emsl predict MODEL DATA -o OUT`, or `emsl_dist.Predictor.load(MODEL)`.",
        *("", "## Input", "", _input(model, is_bundled) + _side_columns(model)),
        *("", "## Training", ""),
        f"It was taught by the fit of {facts['fitted']} ({facts['method']}), on a project of "
        f"{facts['n_rows']:,} samples. That fit's answers, by how their samples were chosen: "
        f"{origins or 'none'}. The model's numbers are in `{arrays}`.",
        *("", "| Class | Labels | Share of the predictions |", "| --- | ---: | ---: |", *classes),
        *("", "## Checks", "", *(f"- {line}" for line in summary(model))),
        *("", "## Limits", ""),
        "These figures hold for data like the project's. A model repeats its fit's mistakes, and "
        "only an audit measures them. `emsl predict` reports when a batch has drifted.",
    ]
    return "\n".join(lines) + "\n"


def summary(model: Model) -> list[str]:
    """Return sentences on the agreement with the fit, on novelty and on the audit."""
    facts, novel = model.facts, model.usual.novel
    lines = ["The project has too few rows to hold any out, so the model is unchecked."]
    if facts["n_held_out"]:
        head = "A linear head is enough."
        if facts["n_prototypes"]:
            head = (
                f"It keeps {counted(facts['n_prototypes'], 'prototype')}, as a linear head alone "
                f"agrees on {facts['linear_agreement']:.1%}."
            )
        if model.refinement:
            head = (
                f"It uses {' and '.join(_refinements(model.refinement))}, without which it agrees "
                f"on {facts['head_agreement']:.1%}."
            )
        lines = [
            f"The model agrees with the fit on {facts['agreement']:.1%} of "
            f"{counted(facts['n_held_out'], 'held-out row')}. {head}",
            f"It finds {novel[0] / novel[-1]:.1%} of the project's held-out rows novel.",
        ]
    return [*lines, _audit(model.certificate)]


def _refinements(refinement: Refinement) -> list[str]:
    sides, has_trees = refinement.sides, refinement.forest
    parts = {"words": sides.vocabulary, "side columns": sides.encoder, "trees": has_trees}
    return [name for name, part in parts.items() if part]


def _audit(certificate: dict[str, Any] | None) -> str:
    if certificate is None:
        return "Its fit has no certified audit, so its predictions have no column 'accepted'."
    accuracy, target = certificate["accuracy"], f"{100 * certificate['precision']:g}%"
    found = (
        f"On {certificate['n_answers']:,} audited rows that did not teach it, it is right on "
        f"{accuracy['value']:.1%} (95 % interval {accuracy['low']:.1%} to {accuracy['high']:.1%})."
    )
    if certificate["threshold"] is None:
        return f"{found} That cannot vouch for a precision of {target}, so it accepts no rows."
    return (
        f"{found} It accepts rows that are not novel and have a confidence of "
        f"{certificate['threshold']:.6g} or more, about {certificate['share_accepted']:.0%} of "
        f"all. With 95 % confidence, at least {target} of them are right."
    )


def _input(model: Model, is_bundled: bool) -> str:
    view, embedder = model.view, model.view.embedder
    names = embedder.text_columns if embedder else view.reading.get("columns", ())
    more = ", ..." * (len(names) > 20)
    columns = f", from the columns {', '.join(map(_plain, names[:20]))}{more}" if names else ""
    if embedder is None:
        return f"{counted(view.reduction.n_columns, 'feature')}{columns}."
    if embedder.image_shape:
        return f"Images, as {' × '.join(map(str, embedder.image_shape))} pixel values."
    place = "included" if is_bundled else "fetched from Hugging Face on first use"
    return (
        f"{view.kind.capitalize()}{columns}, embedded by {_plain(str(embedder.model))} at revision "
        f"{embedder.revision}. The embedder has a licence of its own, and is {place}."
    )


def _side_columns(model: Model) -> str:
    names = ", ".join(map(_plain, model.sides.column_names))
    return f" It also needs the columns {names}." if names else ""


def _plain(text: str) -> str:
    """Return a user's words, with all that Markdown would act on escaped."""
    return re.sub(r"([\\`*_\[\]<>|&!~$])", r"\\\1", " ".join(text.split()))
