"""When the data is read again, an answer must stay with the sample that it was given for."""

import logging

import numpy as np

from emsl_dist.errors import InputError, StoreError, counted
from emsl_dist.graph.copies import row_digests
from emsl_dist.graph.source import Source, table_of
from emsl_dist.io.tables import some
from emsl_dist.project.answers import rows_of
from emsl_dist.project.folder import Rows
from emsl_dist.project.hints import hinted_ids
from emsl_dist.project.manifest import NODES, Contents

logger = logging.getLogger("emsl_dist")


def check_answered_rows(
    old: Rows, new: Contents, source: Source | None, ids: np.ndarray | None
) -> None:
    """Refuse data in which a row number that was asked about now stands for another sample.

    A sample with a name keeps its answers, also if its content was edited.
    """
    read = [([o.checksum for o in each.origins], each.id_column) for each in (old.contents, new)]
    if read[0] == read[1]:
        return
    answers = old.folder.answers()
    is_named = old.contents.id_column and old.contents.id_column == new.id_column
    hinted = dict.fromkeys(() if is_named else hinted_ids(old))  # only row numbers can shift
    samples = np.array(list({**answers.votes, **answers.asked, **hinted}), object)
    if not len(samples):
        return
    try:
        before = old.rows_of(samples.tolist())
    except StoreError as error:
        raise StoreError(
            f"{error} Do so with the data as it was, since only then can the answers be placed."
        ) from error
    after = rows_of(samples, ids, new.n_rows)
    is_kept = (before >= 0) & (after >= 0)
    is_same = is_kept.copy()
    if source and old.store.has("digests") and is_kept.any():
        distinct, places = np.unique(before[is_kept], return_inverse=True)
        stored = old.store.read_rows("digests", distinct)[places]
        is_same[is_kept] = stored == _digests(source, after[is_kept])
    moved = samples[(before >= 0) & ~is_same]
    if old.contents.id_column != new.id_column and len(moved):
        raise InputError(
            f"The project's answers go by other ids than this data has, such as {some(moved, 3)}. "
            f"Write them out with `emsl labels {old.folder.name}`, and begin a new project."
        )
    has_ids = old.contents.id_column or (old.contents.kind == NODES and old.ids is not None)
    numbered = [name for name in moved if name.isdecimal() and not has_ids]
    if numbered:
        raise InputError(
            f"The data has no ids, and the rows {some(numbered, 3)}, with answers or hints, are "
            "no longer the same. Put the rows back as they were, with any new ones last. Or write "
            f"the answers out with `emsl labels {old.folder.name}`, and begin a new project."
        )
    has_answer = np.array([sample in answers.votes for sample in samples]) & (before >= 0)
    edited, gone = samples[has_answer & is_kept & ~is_same], samples[has_answer & ~is_kept]
    if len(edited):
        count = counted(len(edited), "edited sample")
        logger.info("Kept the answers of %s: %s", count, some(edited, 3))
    if len(gone):
        count = counted(len(gone), "answered sample")
        logger.info("The data no longer has %s: %s", count, some(gone, 3))


def _digests(source: Source, rows: np.ndarray) -> np.ndarray:
    digests = np.empty(len(rows), np.uint64)
    for chunk, start in source.chunks():
        inside = np.flatnonzero((start <= rows) & (rows < start + chunk.shape[0]))
        if len(inside):
            values = chunk.compute(scheduler="synchronous") if source.is_lazy else chunk
            digests[inside] = row_digests(table_of(values))[rows[inside] - start]
    return digests
