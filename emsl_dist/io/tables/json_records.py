"""JSON as a table: records in a list, under a key or one a line; columns; or a value by id."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from emsl_dist.errors import InputError
from emsl_dist.io.cells import as_text, value_text
from emsl_dist.io.files import PathLike, file_name
from emsl_dist.io.tables.base import HEAD_ROWS, NamedTable, reading
from emsl_dist.io.tables.header import ID_NAMES, LABEL_NAMES, TEXT_NAMES, Header, some
from emsl_dist.io.tables.text_file import TextFile

_BATCH_RECORDS = 4096
_SPACE = re.compile(r"\s*")


def is_json(path: PathLike, sample: str) -> bool:
    is_named = re.search(r"\.(json|jsonl|ndjson)(\.\w{2,4})?$", file_name(path))
    if is_named:  # unless it is the CSV that `write_table` writes under any name
        return sample.lstrip()[:1] in "[{"
    return bool(re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:(?![^\n]*\}\t)', sample))


class JsonTable(NamedTable):
    """A JSON file as a table, in which a list in a cell stays JSON text.

    `document` is the file's one value, or None if it holds several.
    """

    def __init__(self, file: TextFile, sample: str) -> None:
        self.file, self.path = file, file.path
        self.document: Any = None
        self._records: list[Any] | None = None
        if not re.match(r"\s*\{[^\n]*\}\s*\n\s*\{", sample):  # not one record a line
            self.line_word = "record"
            with file.open() as text, reading(self.path, RecursionError):
                self._records = list(_values(text.read()))
            if len(self._records) == 1:
                self.document = self._records[0]
                self._records = _records(self.document, self.path)
        names = list({name: None for _, record in self.records() for name in record})
        self.names = [value_text(name) for name in names]
        self._keys = names
        first = self._frame(dict(itertools.islice(self.records(), HEAD_ROWS)), range(len(names)))
        self.head = pd.concat([pd.DataFrame([self.names], dtype="string[pyarrow]"), first])

    def records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield each record with its line, or with its number from 1."""
        numbered = self._lines() if self._records is None else enumerate(self._records, start=1)
        for line, record in numbered:
            if not isinstance(record, dict):
                raise InputError(
                    f'{self.place(line)}: not a record such as {{"id": 1, "label": "cat"}}. '
                    "Give one for each sample."
                )
            yield line, record

    def samples(self, header: Header, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        records = self.records()
        while batch := dict(itertools.islice(records, _BATCH_RECORDS)):
            yield self._frame(batch, columns)

    def _frame(self, records: dict[int, dict[str, Any]], columns: Iterable[int]) -> pd.DataFrame:
        cells = {}
        for column in columns:
            texts = [value_text(record.get(self._keys[column])) for record in records.values()]
            cells[column] = as_text(pa.array(texts, pa.large_string())).array
        return pd.DataFrame(cells, index=list(records))

    def _lines(self) -> Iterator[tuple[int, Any]]:
        with self.file.open() as text:
            for line, value in enumerate(text, start=1):
                if value.strip():
                    with reading(self.place(line), RecursionError):
                        record = json.loads(value.removeprefix("\ufeff"))
                    yield line, record


def _values(text: str) -> Iterator[Any]:
    """Yield the JSON values in a text: one, or several in a row as jq prints them."""
    decoder, end = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        value, end = decoder.raw_decode(text, space.end())
        yield value


def _records(document: Any, path: PathLike) -> list[Any]:
    """Return the records of a document, whichever way it lays them out."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    if {"columns", "data"} <= document.keys() and _are(document["data"], list):
        rows = [dict(zip(map(str, document["columns"]), r, strict=False)) for r in document["data"]]
        return _indexed(document.get("index"), rows)
    if _are(values, list) and _are_columns(document):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if _is_record(document):
        return [document]
    if lists := dict(_lists_of_records(document)):
        if len(lists) > 1:
            raise InputError(
                f"{path}: has lists of records under {some(lists)}. Save the samples' list alone."
            )
        return next(iter(lists.values()))
    if _are(values, dict) and any(values):
        return _crossed(document, path)
    if file_name(path).endswith(("jsonl", "ndjson")) or "text" in document:
        return [document]
    return [{"id": name, "value": value} for name, value in document.items()]


def _are(values: Any, kind: type) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(v, kind) for v in values)


def _name_columns(keys: Iterable[str]) -> bool:
    return Header(0, list(keys)).find(*ID_NAMES, *TEXT_NAMES, *LABEL_NAMES) is not None


def _is_record(document: dict[str, Any]) -> bool:
    """Return whether it is one sample, or one of Label Studio's tasks."""
    id_at = Header(0, list(document)).find("id")
    has_id = id_at is not None and not isinstance(list(document.values())[id_at], list | dict)
    is_task = "data" in document and not document.keys().isdisjoint(("annotations", "predictions"))
    return is_task or (has_id and not any(len(v) > 1 for _, v in _lists_of_records(document)))


def _are_columns(lists: dict[str, list[Any]]) -> bool:
    """Return whether a dict of lists holds columns, rather than a vector or labels for each id."""
    first = next(iter(lists.values()))
    if any(len(cells) != len(first) for cells in lists.values()) or _are(first, dict):
        return False
    has_texts = any(_are(cells, str) for cells in lists.values())
    return _name_columns(lists) or (has_texts and len(first) > max(len(lists), 10))


def _lists_of_records(document: dict[str, Any], depth: int = 3) -> Iterator[tuple[str, list[Any]]]:
    for key, value in document.items():
        if _are(value, dict) and key not in ("errors", "fields"):
            yield key, value
        elif isinstance(value, dict) and depth and not any(map(str.isdecimal, value)):
            yield from _lists_of_records(value, depth - 1)


def _crossed(document: dict[str, dict[str, Any]], path: PathLike) -> list[Any]:
    """Return the records of a dict of dicts, whose keys are columns (pandas' default) or rows."""
    inner = list({key: None for value in document.values() for key in value})
    if _name_columns(document) or all(map(str.isdecimal, inner)):
        rows = [{name: cells.get(key) for name, cells in document.items()} for key in inner]
        return _indexed(inner, rows)
    if _name_columns(inner) or all(map(str.isdecimal, document)):
        return _indexed(list(document), list(document.values()))
    raise InputError(
        f"{path}: the keys {some(document, 3)} may name columns or samples. Save a list of "
        'records, as DataFrame.to_json(orient="records") does.'
    )


def _indexed(index: Any, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the rows with the index as their ids, unless they have ids of their own."""
    if not isinstance(index, list) or Header(0, list(rows[0])).find(*ID_NAMES) is not None:
        return rows
    is_default = [str(key) for key in index] == [str(row) for row in range(len(rows))]
    return rows if is_default else [{"id": k} | row for k, row in zip(index, rows, strict=False)]
