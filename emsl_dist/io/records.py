"""The record beside a table of predictions: what was run, on what, and with which versions."""

import importlib.metadata
import json
import platform
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import numpy as np

from emsl_dist.io import receipts
from emsl_dist.io.files import (
    PathLike,
    atomic_update,
    check_output,
    check_writable,
    filesystem,
    open_input,
    output_target,
)
from emsl_dist.io.fingerprints import Fingerprint
from emsl_dist.io.prediction_table import PredictionTable
from emsl_dist.io.tables import reading
from emsl_dist.io.unreceipted import adopt
from emsl_dist.store.location import Location
from emsl_dist.version import __version__


def record_path(predictions: PathLike) -> str:
    return f"{predictions}{receipts.RECORD_SUFFIX}"


def check_predictions_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Apply `check_output` to a table of predictions and to its record."""
    inputs = list(inputs)
    check_writable(path, inputs)
    adopt(path)
    check_output(path, inputs)
    check_output(record_path(path), inputs)


def write_record(
    predictions: PathLike,
    facts: Mapping[str, Any],
    given_ids: np.ndarray,
    libraries: Iterable[str],
    fingerprint: Fingerprint | None = None,
) -> None:
    """Record a table's origin. `given_ids` are the samples whose labels the run was given.

    The `fingerprint` ties the record to the table's content. Without it, the table is read again.
    """
    table, path = output_target(predictions), record_path(predictions)
    # Behind a link, the table is not beside its record, and keeps its receipt.
    is_beside = output_target(path).url == record_path(table.url)
    proofs = receipts.receipts_of(table) if is_beside else []
    record = {
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        **facts,
        "versions": {"emsl_dist": __version__, "python": platform.python_version()}
        | facts.get("versions", {})
        | {name: importlib.metadata.version(name) for name in libraries},
        "fingerprint": asdict(fingerprint or PredictionTable(predictions).fingerprint),
        "receipts": [proof.name for proof in proofs],
        "given_ids": [str(name) for name in given_ids.tolist()],
    }
    record["seal"] = receipts.seal(json.loads(json.dumps(record)))
    with atomic_update(path) as file:
        file.write(json.dumps(record, indent=1).encode())
        receipts.check_replaceable(output_target(path), path)
    receipts.withdraw([*proofs, *receipts.receipts_of(output_target(path))])


def read_record(predictions: PathLike) -> dict[str, Any]:
    """Return the record beside a table, or {} if there is none. It may describe another table."""
    path = record_path(predictions)
    fs, inner = filesystem(path)
    if not fs.exists(inner) or not fs.size(inner):
        return {}
    with reading(path, TypeError), open_input(path) as file:
        return dict(json.load(file))


def neighbours_with(path: PathLike, suffix: str) -> list[str]:
    """Return the other files in the folder of `path` for which a side file with `suffix` exists.

    A table that was renamed or converted has left its side file under its old name.
    """
    place = Location.of(path)
    try:
        names = [] if place.is_web else place.parent.names()
    except OSError:  # a bucket may allow reading and not listing
        return []
    others = (name.removesuffix(suffix) for name in names if name.endswith(suffix))
    return [(place.parent / name).url for name in others if name != place.name]
