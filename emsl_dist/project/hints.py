"""A project's hints. Each import is one file in the storage, by id, and one entry in the log."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from emsl_dist.errors import InputError, StoreError, counted
from emsl_dist.io.classes import class_key
from emsl_dist.io.files import open_input
from emsl_dist.io.fingerprints import hash_texts
from emsl_dist.io.ids import to_arrow
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.tables import some
from emsl_dist.project.answers import rows_of
from emsl_dist.project.class_changes import ClassChanges
from emsl_dist.project.folder import Folder, Rows
from emsl_dist.project.hint_reader import ABSTAINS, HintTable, read_hint_table
from emsl_dist.project.importing import options_for_project, source_name
from emsl_dist.project.log import Entry, Transaction
from emsl_dist.solvers.hints import MAX_HINTS, Guesses

HINTS = "hints"  # the kind of entry
_OWN_FILE = re.compile(r"hints-[0-9a-f]{16}\.parquet")


@dataclass(frozen=True)
class Layer:
    """One import, and those of its hints that no later import has replaced."""

    entry: Entry
    standing: list[str]
    classes: list[str | None]  # its classes by their current names; None for a removed one

    @property
    def identity(self) -> list[Any]:
        """What a fit that saw this import must find unchanged, as JSON."""
        is_renamed = self.classes != self.entry.details["classes"]
        return [self.file, self.standing, *[self.classes] * is_renamed]

    @property
    def file(self) -> str:
        return str(self.entry.details["file"])


@dataclass
class ImportedHints:
    """Counts of the guesses in some tables, and the `names` of their hints."""

    n_guesses: int = 0
    n_known: int = 0  # guesses of tables that were imported before
    names: tuple[str, ...] = ()

    def __str__(self) -> str:
        known = f" and {self.n_known:,} imported before" * bool(self.n_known)
        return f"Read {counted(self.n_guesses, 'new guess')}{known}, by {some(self.names)}."


def layers_of(folder: Folder) -> list[Layer]:
    """Return the imports that still count, oldest first.

    A file that is imported again replaces all that it said before.
    """
    with folder.log.reading() as log:
        return layers_in(log)


def layers_in(log: Transaction) -> list[Layer]:
    """Return the same as `layers_of`, from a view of the log."""
    entries, changes = list(log.entries(HINTS)), ClassChanges(log)
    layers, sources, replaced = [], set(), set[str]()
    for entry in reversed(entries):
        standing = [name for name in entry.details["names"] if name not in replaced]
        origin = entry.source, entry.annotator, entry.details["column"]
        if standing and origin not in sources:
            classes = [changes.name_now(name, entry.number) for name in entry.details["classes"]]
            layers.append(Layer(entry, standing, classes))
        if entry.source:
            sources.add(origin)
        if entry.details["replaces"]:
            replaced.update(entry.details["names"])
    return layers[::-1]


def hint_names(layers: Sequence[Layer]) -> list[str]:
    """Return the names of the rules and models that these imports have guesses of, in order."""
    return sorted({name for layer in layers for name in layer.standing})


def classes_in(layers: Sequence[Layer]) -> list[str]:
    """Return the classes that these imports guess, by their current names."""
    return list(dict.fromkeys(name for layer in layers for name in layer.classes if name))


def import_hints(
    rows: Rows, sources: Sequence[Any], name: str | None, replaces: bool, options: LabelOptions
) -> ImportedHints:
    """Import all the tables or, if one is refused, none, and return the counts.

    It needs `Folder.turn`.

    A guess corrects the same hint's earlier one for its sample. With `replaces`, all earlier
    guesses of the tables' hints go.
    """
    folder, answers, layers = rows.folder, rows.folder.answers(), layers_of(rows.folder)
    options = options_for_project(answers, options)
    known = list(dict.fromkeys([*answers.classes, *classes_in(layers)]))
    tables = []
    for source in sources:
        tables.append(read_hint_table(rows, source, name, known, bool(answers.classes), options))
        known = list(dict.fromkeys([*known, *tables[-1].classes]))
    names = sorted({name for table in tables for name in table.names})
    if len({*names, *hint_names(layers)}) > MAX_HINTS:
        raise InputError(f"A project takes up to {MAX_HINTS:,} hints. Give some the same name.")
    counts, entries, met = ImportedHints(names=tuple(names)), [], set[str]()
    for source, table in zip(sources, tables, strict=True):
        file = _write(rows, table)
        origin = source_name(folder, source)
        details: dict[str, Any] = {"file": file, "names": table.names, "classes": table.classes}
        details |= {"column": options.label_column}
        details |= {"replaces": replaces and met.isdisjoint(table.names)}
        met.update(table.names)
        n_guesses = int(np.count_nonzero(table.guesses.classes != ABSTAINS))
        own = [layer for layer in layers if not set(layer.standing).isdisjoint(table.names)]
        # A file is taken once, so that importing it again undoes no correction.
        repeated = [layer.file for layer in (own if origin else own[-1:])]
        if file in repeated and (not replaces or len(own) == len(tables) == 1):
            counts.n_known += n_guesses
        else:
            counts.n_guesses += n_guesses
            entries.append(Entry(HINTS, annotator=name, source=origin, details=details))
    folder.log.append(*entries)
    _tidy(rows)
    return counts


def read_guesses(
    rows: Rows, layers: Sequence[Layer], classes: Sequence[str], case_sensitive: bool
) -> list[Guesses]:
    """Return each layer's guesses that still hold. Their hints index `hint_names(layers)`."""
    names, parts = pd.Index(hint_names(layers)), []
    keys = pd.Index([class_key(name, case_sensitive) for name in classes])
    settled = np.empty(0, np.int64)  # the pairs of a row and a hint that a later import speaks of
    for at, layer in reversed(list(enumerate(layers))):
        details, said = layer.entry.details, _read(rows, layer)
        own = [name if name in layer.standing else None for name in details["names"]]
        hints = names.get_indexer(own)[said.hints]
        codes = keys.get_indexer([class_key(name or "", case_sensitive) for name in layer.classes])
        codes = np.append(codes, ABSTAINS)[said.classes]
        is_kept = (said.rows >= 0) & (hints >= 0)
        if any(set(layer.standing) & set(other.standing) for other in layers if other is not layer):
            pairs = said.rows.astype(np.int64) * MAX_HINTS + hints
            is_kept &= ~np.isin(pairs, settled)
            settled = np.append(settled, pairs[is_kept]) if at else settled
        parts.append(Guesses.of(said.rows, hints, codes, said.weights).take(is_kept & (codes >= 0)))
    return parts


def hinted_ids(rows: Rows) -> list[str]:
    """Return the ids of the samples that have a hint."""
    tables = [_table(rows, layer, ["id"]) for layer in layers_of(rows.folder)]
    return pa.concat_tables(tables)["id"].unique().to_pylist() if tables else []


def _write(rows: Rows, table: HintTable) -> str:
    """Write a table of hints to the storage, and return its name, which hashes its content."""
    guesses, ids = table.guesses, rows.ids
    present, places = np.unique(guesses.rows, return_inverse=True)
    samples = pa.array(present).cast(pa.string()) if ids is None else to_arrow(ids).take(present)
    digest = hashlib.sha256(repr((table.names, table.classes)).encode())
    for part in hash_texts(pd.Series(pd.array(samples, "string[pyarrow]"))), places, *guesses[1:]:
        digest.update(np.asarray(part).tobytes())
    file = rows.storage / f"hints-{digest.hexdigest()[:16]}.parquet"
    columns = {"id": samples.take(places), **guesses._asdict()}
    with file.replacing() as stream:
        content = pa.table(columns, metadata={"graph": rows.contents.graph})
        pq.write_table(content, stream, compression="zstd", write_page_checksum=True)
    return file.name


def _read(rows: Rows, layer: Layer) -> Guesses:
    """Return a layer's guesses, with rows looked up by id again if the graph has changed since."""
    table = _table(rows, layer, list(Guesses._fields))
    guesses = Guesses(*(table[name].to_numpy() for name in Guesses._fields))
    if table.schema.metadata[b"graph"].decode() == rows.contents.graph:
        return guesses
    samples = pd.Series(pd.array(_table(rows, layer, ["id"])["id"], "string[pyarrow]"))
    return guesses._replace(rows=rows_of(samples, rows.ids, rows.count))


def _table(rows: Rows, layer: Layer, columns: list[str]) -> pa.Table:
    file = rows.storage / layer.file
    try:
        with open_input(file.url) as stream:
            return pq.ParquetFile(stream, page_checksum_verification=True).read(columns)
    except (OSError, InputError, pa.ArrowException) as error:
        raise StoreError(
            f"{file}, which held the hints {some(layer.standing)}, is missing or damaged. Restore "
            f"it, or run `emsl import {rows.folder.name} TABLE --hints --replace` with them."
        ) from error


def _tidy(rows: Rows) -> None:
    """Delete the files of imports that no longer count."""
    kept = {layer.file for layer in layers_of(rows.folder)}
    with suppress(OSError):
        for name in set(filter(_OWN_FILE.fullmatch, rows.storage.names())) - kept:
            (rows.storage / name).remove()
