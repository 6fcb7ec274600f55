"""Give receipts to the predictions of release 0.2, which wrote none, if they are untouched."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np

from emsl_dist.io import receipts
from emsl_dist.io.files import PathLike, output_target
from emsl_dist.io.prediction_table import PredictionTable
from emsl_dist.store.location import Location

_SLACK_SECONDS = 2  # a record's time is cut to whole seconds, and so are those of some disks
_LONGEST_GAP_SECONDS = 60  # between a table and its record


def adopt(path: PathLike) -> None:
    """Issue receipts for a table and its record, as far as these show that nobody changed them."""
    table, record = output_target(path), output_target(f"{path}{receipts.RECORD_SUFFIX}")
    # What cannot be read as such is left to be refused.
    with suppress(OSError, NotImplementedError, ValueError, KeyError, TypeError):
        content = record.read()
        facts = dict(json.loads(content))
        if "seal" in facts or "emsl_dist" not in facts["versions"]:
            return
        if json.dumps(facts, indent=1).encode() != content:
            return
        _issue(record)
        if _bears_its_time(table, facts) or _follows_its_scores(path, facts):
            _issue(table)


def _issue(file: Location) -> None:
    if content := receipts.hash_of(file):
        receipts.issue(receipts.receipt(file, content))


def _bears_its_time(table: Location, facts: Mapping[str, Any]) -> bool:
    finished = datetime.fromisoformat(facts["finished"]).timestamp()
    modified = table.filesystem.modified(table.path).timestamp()
    return bool(-_LONGEST_GAP_SECONDS <= modified - finished <= _SLACK_SECONDS)


def _follows_its_scores(path: PathLike, facts: Mapping[str, Any]) -> bool:
    """Return whether each label is still its row's best score, and no column was added.

    This recognises an untouched table whose modification time was lost in copying.
    """
    if facts["multilabel"] or os.fspath(path).lower().endswith(".xlsx"):
        return False
    table, n_empty = PredictionTable(path), 0
    if table.top or table.classes != facts["classes"]:
        return False
    for batch in table.batches():
        scores = np.column_stack([batch[name] for name in table.score_names])
        codes = batch["label"].map({name: code for code, name in enumerate(table.classes)})
        rows = np.flatnonzero(codes.notna())
        is_best = scores[rows, codes.iloc[rows].astype(int)] == scores[rows].max(axis=1)
        is_whole = len(batch) == 3 + len(table.classes)
        if not (is_whole and is_best.all() and len(rows) == batch["label"].notna().sum()):
            return False
        n_empty += len(scores) - len(rows)
    return bool(n_empty == facts.get("n_unreached", 0) + facts.get("n_rejected", 0))
