"""The record beside a table of predictions: what was run, on what, and with which versions."""

import importlib.metadata
import json
import platform
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np

from emsl_dist.io.files import atomic_output, filesystem, open_input
from emsl_dist.io.tables import reading
from emsl_dist.version import __version__


def record_path(predictions: str) -> str:
    return f"{predictions}.run.json"


def write_record(
    predictions: str, facts: Mapping[str, Any], given_ids: np.ndarray, libraries: Iterable[str]
) -> None:
    """`emsl evaluate` leaves out the samples of `given_ids`, whose labels the run was given."""
    record = {
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        **facts,
        "versions": {"emsl_dist": __version__, "python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in libraries},
        "given_ids": [str(name) for name in given_ids.tolist()],
    }
    with atomic_output(record_path(predictions)) as file:
        file.write(json.dumps(record, indent=1).encode())


def read_record(predictions: str) -> dict[str, Any]:
    """Empty for predictions that have none."""
    fs, inner = filesystem(path := record_path(predictions))
    if not fs.exists(inner):
        return {}
    with reading(path, TypeError), open_input(path) as file:
        return dict(json.load(file))
