"""Labels as the page sends and receives them, and the names that a class may have."""

import unicodedata
from collections.abc import Collection
from typing import Any, TypeAlias

from emsl_dist.errors import InputError
from emsl_dist.io.findings import SEPARATOR, UNKNOWN_MARK, Findings, is_no_finding
from emsl_dist.project.answers import Label

Json: TypeAlias = dict[str, Any]
MAX_NAME_LENGTH = 200


class Conflict(InputError):
    """The browser's view is out of date."""


def as_findings(label: Label) -> Findings:
    """Return a label's findings. A job may have become multi-label after the label was given."""
    return Findings.parse(label) if isinstance(label, str) else label


def as_json(label: Label | None, multilabel: bool, classes: Collection[str]) -> Json | None:
    """Return the label's class, or its findings, as the lists `present` and `unknown`."""
    if label is None:
        return None
    if not multilabel:
        return {"present": [label], "unknown": []}
    findings = as_findings(label)
    unnamed = () if findings.rest_absent else {*classes} - {*findings.names}
    return {"present": list(findings.present), "unknown": sorted([*findings.unknown, *unnamed])}


def checked_name(name: str, multilabel: bool) -> str:
    """Return a new class's name with its spaces tidied, or refuse one that no table could hold."""
    name = " ".join(name.split())
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InputError(f"A name must have 1 to {MAX_NAME_LENGTH} characters.")
    if SEPARATOR in name or any(unicodedata.category(c) in ("Cc", "Cs") for c in name):
        raise InputError(f"A name cannot hold {SEPARATOR} or a control character.")
    if multilabel and (name.endswith(UNKNOWN_MARK) or is_no_finding(name)):
        raise InputError(
            f"{name!r} cannot name a finding. Mark a finding as unknown, or leave all absent."
        )
    return name


def field(request: Any, name: str, kind: type, default: object = None) -> Any:
    """Return a field of a request, or its default if it is missing or null."""
    if not isinstance(request, dict):
        raise InputError("The request must be a JSON object.")
    value = default if request.get(name) is None else request[name]
    value = float(value) if kind is float and type(value) is int else value
    if type(value) is not kind:
        raise InputError(f"The request needs {name!r}, as {kind.__name__}.")
    if isinstance(value, str) and any(unicodedata.category(c) == "Cs" for c in value):
        raise InputError(f"{name!r} holds half a character.")
    return value
