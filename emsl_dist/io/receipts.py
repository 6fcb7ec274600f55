"""The rule of ownership: a command replaces only a file that emsl wrote and nobody has changed.

Each output has a receipt, an empty file in a hidden folder beside it, which is named after the
output's name and content. So receipts travel with their folder, and writers share no file. A table
of predictions has a record, which takes over its receipt and is sealed with a hash of its own.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from emsl_dist.errors import InputError
from emsl_dist.store.location import Location

RECEIPTS = ".emsl-receipts"
RECORD_SUFFIX = ".run.json"


def content_hash(file: Any) -> str:
    """Return the SHA-256 of an open binary file, in hexadecimal."""
    return hashlib.file_digest(file, "sha256").hexdigest()


def hash_of(target: Location) -> str | None:
    """Return the hash of a file's content, or None if it is absent or empty."""
    files = target.filesystem
    with suppress(FileNotFoundError):
        if files.size(target.path):
            with files.open(target.path, "rb") as file:
                return content_hash(file)
    return None


def receipt(target: Location, content: str) -> Location:
    """Return the place of the receipt for this file with content of this hash."""
    return target.parent / RECEIPTS / f"{_prefix(target)}{content[:32]}"


def receipts_of(target: Location) -> list[Location]:
    """Return the receipts in the hidden folder for all that was written under this name."""
    folder, prefix = target.parent / RECEIPTS, _prefix(target)
    return [folder / name for name in folder.names() if name.startswith(prefix)]


def issue(proof: Location) -> None:
    """Write a receipt."""
    try:
        proof.touch()
    except OSError:  # another command may just have removed the folder, which was empty
        proof.touch()


def withdraw(proofs: list[Location]) -> None:
    """Delete receipts, and their folder if they were its last."""
    for proof in proofs:
        proof.remove()
        proof.parent.remove_if_empty()


def seal(record: Mapping[str, Any]) -> str:
    """Return a hash of all that a record says, by which it shows that nobody has changed it."""
    facts = {name: value for name, value in record.items() if name != "seal"}
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def is_replaceable(target: Location, supersedes: str | None = None) -> bool:
    """Return whether the file is absent, empty, an untouched output, or has the given hash."""
    content = hash_of(target)
    if content is None or content == supersedes or receipt(target, content).exists():
        return True
    record = _record_for(target)
    if target.name.endswith(RECORD_SUFFIX):
        return bool(record.get("seal") == seal(record))
    return receipt(target, content).name in record.get("receipts", ())


def check_replaceable(target: Location, name: object, supersedes: str | None = None) -> None:
    """Refuse a file that `is_replaceable` does not allow. `name` is what the user called it."""
    if is_replaceable(target, supersedes):
        return
    if receipts_of(target) or "seal" in _record_for(target):
        cause = "was changed after emsl wrote it, so it may hold your work"
    else:
        cause = "exists, and nothing shows that it is an untouched output of emsl"
    raise InputError(
        f"{name} {cause}. Choose another output, or move or delete this file if it is not needed."
    )


def _prefix(target: Location) -> str:
    return f"{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}-"


def _record_for(target: Location) -> dict[str, Any]:
    """Return the record that the file has or is; empty if there is none."""
    path = target.url.removesuffix(RECORD_SUFFIX) + RECORD_SUFFIX
    try:
        return dict(json.loads(Location(path).read()))
    except (OSError, ValueError, TypeError):
        return {}
