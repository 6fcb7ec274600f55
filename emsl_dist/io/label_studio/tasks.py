"""Write tasks for Label Studio that hold our guesses, and the setup that shows them."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np

from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike, atomic_output
from emsl_dist.io.findings import NO_FINDING, SEPARATOR
from emsl_dist.io.ids import IMAGE_SUFFIX
from emsl_dist.version import __version__

LOCAL_FILES = "/data/local-files/?d="
# In a CSV export, `id` is the number of the task unless the task's data has an `id` too.
OWN_ID = "sample_id"
BUCKET = r"(?!https?:)[\w-]+://"  # Label Studio takes what follows as the key, unquoted
# In a setup, `$50K` is a variable and has no escape, so a sign that looks the same stands in.
WIDE_DOLLAR = "\N{FULLWIDTH DOLLAR SIGN}"
_PLACEHOLDER = "Replace with your classes"  # Label Studio refuses a setup with no choice


def write_tasks(
    path: PathLike,
    ids: Sequence[str],
    guesses: Sequence[str | None],
    confidence: Sequence[float] | np.ndarray,
    classes: Sequence[str],
    multilabel: bool,
    texts: Sequence[str] | None = None,
    image_url: str | None = None,
) -> str:
    """Write tasks to import, and beside them the labelling setup, whose path is returned.

    A task shows its text; or else the image at `image_url` + its id; or else its id.
    """
    if texts is None and image_url is None and all(re.search(IMAGE_SUFFIX, name) for name in ids):
        image_url = LOCAL_FILES
        if not all("/" in name for name in ids):
            raise InputError(
                "Label Studio serves no image that lies directly in its document root. Say where "
                f"it finds the images: --image-url '{LOCAL_FILES}FOLDER/', or a bucket or a site."
            )
    if texts is None and image_url is not None:
        is_bucket = re.match(BUCKET, image_url)
        kind, shown = "image", [image_url + (name if is_bucket else quote(name)) for name in ids]
    else:
        kind, shown = "text", list(ids if texts is None else texts)
    tasks = []
    for name, sample, guess, score in zip(ids, shown, guesses, confidence, strict=True):
        task: dict[str, Any] = {"data": {OWN_ID: name, kind: sample}}
        if guess:
            choice = guess.replace("$", WIDE_DOLLAR)
            value = {"choices": choice.split(SEPARATOR) if multilabel else [choice]}
            result = {"from_name": "label", "to_name": "sample", "type": "choices", "value": value}
            model = {"model_version": f"emsl_dist {__version__}", "score": round(float(score), 3)}
            task["predictions"] = [model | {"result": [result]}]
        tasks.append(task)
    setup = setup_path(path)
    with atomic_output(setup) as file:
        file.write(_setup(kind, [*classes, NO_FINDING] if multilabel else classes, multilabel))
    with atomic_output(path) as file:
        file.write(json.dumps(tasks, indent=1).encode())
    return setup


def setup_path(tasks: PathLike) -> str:
    return f"{os.fspath(tasks)}.xml"


def _setup(kind: str, choices: Sequence[str], multilabel: bool) -> bytes:
    view = ElementTree.Element("View")
    zoom = {"zoom": "true"} if kind == "image" else {}
    ElementTree.SubElement(view, kind.title(), {"name": "sample", "value": f"${kind}"} | zoom)
    choice = "multiple" if multilabel else "single"
    control = ElementTree.SubElement(view, "Choices", name="label", toName="sample", choice=choice)
    for name in choices or [_PLACEHOLDER]:
        ElementTree.SubElement(control, "Choice", value=name.replace("$", WIDE_DOLLAR))
    ElementTree.indent(view)
    return ElementTree.tostring(view, "utf-8") + b"\n"
