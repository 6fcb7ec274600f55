"""Read Label Studio's exports, in JSON or CSV, as tables of labels."""

import base64
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import pandas as pd

from emsl_dist.errors import InputError
from emsl_dist.io.cells import value_text
from emsl_dist.io.findings import SEPARATOR
from emsl_dist.io.ids import find_exact_rows, take_ids
from emsl_dist.io.label_sources import CellTable, Samples
from emsl_dist.io.label_studio.tasks import BUCKET, OWN_ID, WIDE_DOLLAR
from emsl_dist.io.tables import (
    GROUP_NAMES,
    ID_NAMES,
    LABEL_NAMES,
    TEXT_NAMES,
    Header,
    JsonTable,
    Table,
    reading,
    some,
)

_BOOKKEEPING = (
    "annotation_id",
    "annotator",
    "lead_time",
    "created_at",
    "updated_at",
    "was_cancelled",
    "agreement",
    "history",
)
_TASK_PARTS = {"annotations", "completions", "predictions"}
_USUAL_CONTROLS = (*LABEL_NAMES, "choice", "sentiment", "taxonomy")
_ADDRESS = r"(/data/|/tasks/|/storage-data/|upload/\d+/|[\w-]+://)"
_UPLOAD = re.compile(r"(?:^|[/=])upload/(?:\d+/)?(?:[0-9a-f]{8}-)?([^/]+)$")


class Export(CellTable):
    """A Label Studio export, with a row for each annotation that was not cancelled."""

    def __init__(self, source: Table, cells: pd.DataFrame) -> None:
        self.tasks = cells.index.tolist()
        super().__init__(source.path, source.line_word, cells.reset_index(drop=True))

    def place(self, line: int) -> str:
        return super().place(self.tasks[line])


def as_labels(
    table: Table, samples: Samples, id_column: str | None, label_column: str | None
) -> Table:
    """Return an export as a table of the samples' own ids, labels and annotators.

    Any other table is returned as it is.
    """
    export = _read_export(table)
    if export is None:
        return table
    cells, controls, annotators = export
    id_name, names = _find_ids(table, cells, samples, id_column, controls)
    control = _find_control(table, cells.drop(columns=id_name), controls, label_column)
    labels = [_label(cell) for cell in cells[control]] if control else ""
    columns = {id_column or "id": names, label_column or "label": labels, "annotator": annotators}
    return Export(table, pd.DataFrame(columns, cells.index))


def with_own_ids(table: Table, samples: Samples, id_column: str | None) -> Table:
    """Return an export as a table of its tasks' data, by the samples' own ids; else `table`."""
    export = _read_export(table)
    if export is None:
        return table
    cells, controls, _ = export
    names = _find_ids(table, cells, samples, id_column, controls)[1]
    return Export(table, cells.assign(**{id_column or "id": names}))


def _read_export(table: Table) -> tuple[pd.DataFrame, list[str] | None, list[str]] | None:
    """Return an export's cells, its answer columns if known, and its annotators, or else None."""
    if isinstance(table, JsonTable) and "data" in table.names and {*table.names} & _TASK_PARTS:
        return _read_tasks(table)
    for header in table.headers():
        own = {header.find(name): name for name in ("id", *_BOOKKEEPING)}
        if all(header.find(name) is not None for name in _BOOKKEEPING[:3]):
            names = {column: own.get(column, header.names[column]) for column in header.named()}
            cells = table.read(header, list(names)).rename(columns=names)
            if "was_cancelled" in cells:
                cells = cells[cells["was_cancelled"].str.lower() != "true"]
            is_kept = ~cells.columns.isin(_BOOKKEEPING) & ~cells.columns.duplicated()
            return cells.loc[:, is_kept], None, cells["annotator"].tolist()
    return None


def _read_tasks(table: JsonTable) -> tuple[pd.DataFrame, list[str], list[str]]:
    rows, lines, annotators, controls = [], [], [], dict[str, None]()
    for line, task in table.records():
        with reading(table.place(line), KeyError, TypeError, AttributeError):
            data = {name: value_text(value).strip() for name, value in task["data"].items()}
            done = task.get("annotations") or task.get("completions") or []
            done = [a for a in done if not (a.get("was_cancelled") or a.get("skipped"))]
            done = [a for a in done if not _is_rejected(a)]
            for annotation in [a for a in done if a.get("ground_truth")] or done or [{}]:
                answers: dict[str, list[Any]] = {}
                for result in annotation.get("result") or []:
                    if _class_names(result.get("value")):
                        answers.setdefault(result["from_name"], []).append(result["value"])
                controls |= dict.fromkeys(answers)
                rows.append((data, answers))
                lines.append(line)
                who = annotation.get("completed_by")
                who = who.get("email") or who.get("id") if isinstance(who, dict) else who
                annotators.append(value_text(who))
    # The data may have a field of an answer's name, which is no answer.
    cells = [
        data | {name: value_text(given.get(name)) for name in controls} for data, given in rows
    ]
    return pd.DataFrame(cells, lines).fillna(""), list(controls), annotators


def _is_rejected(annotation: dict[str, Any]) -> bool:
    """Return whether the last reviewer turned it down, in the editions that have reviews."""
    reviews = sorted(annotation.get("reviews") or [], key=lambda r: str(r.get("created_at")))
    is_refused = bool(reviews) and reviews[-1].get("accepted") is False
    return is_refused or annotation.get("last_action") == "rejected"


def _class_names(value: Any) -> list[str]:
    """Return the classes in an answer: of choices, of a taxonomy, or of drawn regions."""
    if isinstance(value, list):
        return [name for item in value for name in _class_names(item)]
    if not isinstance(value, dict):
        return [value] if isinstance(value, str) else []
    chosen = [v for key, v in value.items() if key == "choices" or key.endswith("labels")]
    return _class_names([*chosen, *(branch[-1:] for branch in value.get("taxonomy", []))])


def _label(cell: str) -> str:
    """Return an answer as `A|B`. One choice is exported as its name, and all else as JSON."""
    names = [cell]
    if cell.startswith(("{", "[")):
        with suppress(ValueError, TypeError):
            names = list(dict.fromkeys(_class_names(json.loads(cell))))
    return SEPARATOR.join(names).replace(WIDE_DOLLAR, "$")


def _find_control(
    table: Table, cells: pd.DataFrame, controls: list[str] | None, label_column: str | None
) -> str | None:
    """Return the column of answers, which Label Studio calls a control, or None."""
    header = Header(0, list(cells))
    if label_column:
        at = header.find(label_column)
        if at is None and controls != []:
            raise InputError(
                f"{table.path}: this Label Studio export has no {label_column!r} "
                f"(found {some(controls or header.names, 10)}). Correct --label-column."
            )
        return None if at is None else header.names[at]
    if controls is None:
        data = {header.find(name) for name in (*ID_NAMES, *TEXT_NAMES, *GROUP_NAMES)}
        controls = [
            name
            for at, name in enumerate(header.names)
            if at not in data and not cells[name].str.match(_ADDRESS).any()
        ]
        # Where the data has a field of an answer's name, the export renames the data's.
        renamed = [name for name in controls if f"_data_{name}" in cells]
        controls = renamed or [c for c in controls if c.lower() in _USUAL_CONTROLS] or controls
    if len(controls) > 1:
        raise InputError(
            f"{table.path}: the labels of this Label Studio export may be in any of "
            f"{some(controls, 10)}. Name one with --label-column."
        )
    return controls[0] if controls else None


def _find_ids(
    table: Table,
    cells: pd.DataFrame,
    samples: Samples,
    id_column: str | None,
    controls: list[str] | None,
) -> tuple[str, list[str]]:
    """Return the column that names the samples, and its cells as their ids."""
    header = Header(0, list(cells))
    named = [header.find(name) for name in ([id_column] if id_column else [OWN_ID, *ID_NAMES])]
    columns = [header.names[at] for at in named if at is not None]
    if not id_column:
        columns += [name for name in cells if cells[name].str.match(_ADDRESS).any()]
        if controls is None and "id" in columns and cells["id"].str.isdecimal().all():
            columns.remove("id")
    if not columns:
        raise InputError(
            f"{table.path}: no column of this Label Studio export names the samples (found "
            f"{some(header.names, 10)}). Name it with --id-column. `id` is Label Studio's own "
            "number for a task, unless the tasks that you imported had an id."
        )
    first = None
    for column in dict.fromkeys(columns):
        with reading(table.path):
            names = _own_ids(table, cells[column].tolist(), samples)
        if (samples.rows(table.path, names) >= 0).any():
            return column, names
        first = first or (column, names)
    assert first is not None
    return first


def _own_ids(table: Table, addresses: list[str], samples: Samples) -> list[str]:
    names = np.array([_file_name(address) for address in addresses], object)
    if samples.ids is None:
        return names.tolist()
    is_id = find_exact_rows(addresses, samples.ids) >= 0
    names[is_id] = np.array(addresses, object)[is_id]
    is_upload = np.array([bool(_UPLOAD.search(unquote(address))) for address in addresses], bool)
    uploads = np.flatnonzero(is_upload & ~is_id)
    # Every sample is compared as it would be uploaded, so `a b.png` cannot pass for `a_b.png`.
    uploaded = Samples(_Uploaded(samples.ids, samples.count), samples.count)
    rows = uploaded.rows(table.path, names[uploads])
    names[uploads[rows >= 0]] = take_ids(samples.ids, rows[rows >= 0])
    return names.tolist()


@dataclass(frozen=True)
class _Uploaded:
    """The ids as Label Studio renames files: spaces become underscores, and most signs go."""

    ids: Any
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, rows: slice) -> list[str]:
        names = np.asarray(self.ids[rows]).tolist()
        return [re.sub(r"[^-\w./]", "", normalize("NFC", str(n)).replace(" ", "_")) for n in names]


def _file_name(address: str) -> str:
    """Return the name that a file had before Label Studio gave it an address."""
    if not re.match(_ADDRESS, address):
        return address
    if re.match(BUCKET, address):
        upload = re.search(r"/upload/\d+/[0-9a-f]{8}-([^/]+)$", address)
        return upload[1] if upload else address.split("://", 1)[1]
    url = urlsplit(address)
    query = parse_qs(url.query.replace("+", "%2B"))
    if "fileuri" in query:
        inner = query["fileuri"][0]
        return _file_name(inner if "://" in inner else base64.urlsafe_b64decode(inner).decode())
    if "local-files" in url.path and "d" in query:
        return query["d"][0]
    path = query["filepath"][0] if "filepath" in query else unquote(url.path)
    upload = _UPLOAD.search(path)
    return upload[1] if upload else path.lstrip("/")
