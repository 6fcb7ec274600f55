"""Keys that identify samples, batches of features, and the splitting of work into tasks."""

from __future__ import annotations

import hashlib
import logging
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from emsl_dist.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger("emsl_dist")

KEY = np.dtype("S16")
# The bits of a row's flags.
APPROXIMATE = 1  # made with less than float32, or from a picture decoded at reduced size
OUTDATED = 2  # a long text of which an earlier release read only the start; never reused
UNREADABLE = 4  # a text in a script that the model has no tokens for
STRETCHED = 8  # a picture of more than 8 bits that was stretched to its own range
CHUNKED = 16  # a text over the model's limit, which was read in chunks
EXCERPTED = 32  # a text so long that only stretches of it were read


class Batch(NamedTuple):
    """The result of one task: a key, a row of features and a byte of flags for each sample."""

    keys: np.ndarray
    features: np.ndarray
    flags: np.ndarray


def digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[: KEY.itemsize]


def make_keys(model: str, contents: np.ndarray) -> np.ndarray:
    """Return a digest of the model and each sample's digest. Equal keys mean equal features."""
    salt = digest(model.encode())
    return np.fromiter((digest(salt + content) for content in contents), KEY)


def rows_to_embed(keys: np.ndarray, is_done: np.ndarray, what: str) -> np.ndarray:
    """Return the sorted rows that are not done, keeping only the first of those with equal keys."""
    if done := int(is_done.sum()):
        logger.info("%s of %s %s are done already.", f"{done:,}", f"{len(keys):,}", what)
    missing = np.flatnonzero(~is_done)
    return missing[np.sort(np.unique(keys[missing], return_index=True)[1])]


def count_threads(client: Client | None) -> int:
    from emsl_dist.runtime.cluster import local_threads  # an exported model has no Dask

    return max(sum(client.nthreads().values()), 1) if client else local_threads()


def split_evenly(rows: np.ndarray, most: int, threads: int) -> list[np.ndarray]:
    """Return parts of at most `most` rows, in a number that keeps the threads equally busy."""
    n_parts = min(-(-len(rows) // (most * threads)) * threads, len(rows))
    return np.array_split(rows, n_parts) if n_parts else []


def check_finite(features: np.ndarray, model: str) -> np.ndarray:
    if not np.isfinite(features).all():
        raise InputError(f"The model {model} gives NaN: its weights are damaged.")
    return features
