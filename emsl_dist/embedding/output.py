"""The features array that embedding writes, and the finished batches kept beside it meanwhile."""

import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import IO, Any

import locket
import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from emsl_dist.embedding.batches import APPROXIMATE, KEY, Batch
from emsl_dist.errors import InputError
from emsl_dist.store.location import Location
from emsl_dist.version import __version__

CHUNK_BYTES = 16_000_000
ROW_KEYS = "keys.npz"
BATCH_KEYS = "batches.json"  # what version 0.1.0 wrote in its place
_LOCK = "lock"
_CODECS = (ZstdCodec(level=1), Crc32cCodec())
_DAMAGE = (FileNotFoundError, ValueError, KeyError, RuntimeError)


class FeaturesOutput:
    """Batches gather in `<path>.partial`; the array appears at the path only once it is whole.

    Batches and arrays both list the key of each row, so a row that either holds is never embedded
    again, wherever its sample now stands.
    """

    def __init__(self, path: str) -> None:
        self.location = Location.of(path)
        self.partial = Location(f"{self.location}.partial")
        if path.lower().endswith((".npy", ".npz", ".csv", ".parquet")):
            raise InputError(f"{path}: features are written as zarr. Name it features.zarr.")
        try:
            names = self.location.names()
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error}.") from error
        if names and not {ROW_KEYS, BATCH_KEYS} & set(names):
            raise InputError(
                f"{path} exists and was not written by `emsl embed`. Move it away, or choose "
                "another output."
            )
        self._staged = self.partial / "features"
        self._kept = _KeptRows(exact=False)

    def start(self, exact: bool = False) -> None:
        """Check that the output can be written, and find the rows that are there and undamaged.

        With `exact`, approximate rows do not count.
        """
        try:
            (self.partial / "probe").write(b"")
        except OSError as error:
            raise InputError(f"Cannot write {self.location}: {error}.") from error
        (self.partial / "probe").remove()
        self.partial.remove_if_empty()
        self._kept = self._find_rows(exact)

    def has(self, keys: np.ndarray) -> np.ndarray:
        return self._kept.find(keys) >= 0

    def flags(self, keys: np.ndarray) -> np.ndarray:
        return np.concatenate(self._kept.flags)[self._kept.find(keys)]

    def save(self, batch: Batch) -> None:
        if len(batch.keys):
            file = self.partial / f"{uuid.uuid4().hex}.npz"
            file.write_arrays(batch._asdict())
            self._kept.add(batch, partial(_read_batch, file))

    def finish(self, keys: np.ndarray, ids: np.ndarray, attributes: dict[str, Any]) -> int:
        """Make the array of these rows, unless it is there already, and return its width."""
        with self._last_turn():
            # Another command may have replaced the array, or taken the batches, since the start.
            self._kept = self._find_rows(self._kept.exact)
            if not self.has(keys).all():
                raise OSError(
                    "The input changed while it was embedded, or another command wrote "
                    f"{self.location} meanwhile. Run the same command again."
                )
            flags = self.flags(keys)
            precision = "auto" if (flags & APPROXIMATE).any() else "float32"
            attributes = {**attributes, "precision": precision, "ids": "ids"}
            if (width := self._width_if_current(keys, ids, attributes)) is None:
                width = self._stage(keys, ids, flags, attributes)
                self._move_into_place()
        return width

    def discard_batches(self) -> None:
        with self._last_turn():
            pass

    @contextmanager
    def _last_turn(self) -> Iterator[None]:
        """Keep other commands from finishing meanwhile, and clear up if the block succeeds."""
        if not self.partial.is_local:
            yield
            self.partial.remove()
            return
        lock = self.partial / _LOCK
        os.makedirs(self.partial.url, exist_ok=True)
        with ExitStack() as stack:
            with suppress(OSError):  # some cluster file systems have no locks
                stack.enter_context(locket.lock_file(lock.url))
            yield
            for name in self._unfinished():
                (self.partial / name).remove()
        with suppress(OSError):  # Windows keeps a file that another command has open
            lock.remove()
        self.partial.remove_if_empty()

    def _unfinished(self) -> list[str]:
        return [name for name in self.partial.names() if name != _LOCK]

    def _find_rows(self, exact: bool) -> "_KeptRows":
        kept, batches = _KeptRows(exact), [x for x in self._unfinished() if x.endswith(".npz")]
        readers = [*_chunk_readers(self.location), *_chunk_readers(self._staged)]
        for read in readers + [partial(_read_batch, self.partial / name) for name in batches]:
            with suppress(*_DAMAGE):
                kept.add(read(), read)
        return kept

    def _stage(
        self, keys: np.ndarray, ids: np.ndarray, flags: np.ndarray, attributes: dict[str, Any]
    ) -> int:
        # Rows may be wanted in any order, so each source is read once, into one plain file.
        folder = self.partial.url if self.partial.is_local else None
        with tempfile.TemporaryFile(dir=folder) as file:
            places, width = self._kept.copy(keys, file)
            self._write_features(file, places, width, attributes)
        chunks = (min(len(ids), 100_000),)
        zarr.create_array(f"{self._staged}/ids", data=ids, chunks=chunks, compressors=_CODECS)
        (self._staged / ROW_KEYS).write_arrays({"keys": keys, "flags": flags})
        return width

    def _width_if_current(
        self, keys: np.ndarray, ids: np.ndarray, attributes: dict[str, Any]
    ) -> int | None:
        if self._unfinished():
            return None
        with suppress(*_DAMAGE):
            array = zarr.open_array(self.location.url, mode="r")
            if (
                all(array.attrs[name] == value for name, value in attributes.items())
                and np.array_equal((self.location / ROW_KEYS).read_arrays()["keys"], keys)
                and self._kept.n_rows == len(keys)  # or a chunk is damaged
                and np.array_equal(zarr.open_array(f"{self.location}/ids", mode="r")[:], ids)
            ):
                return array.shape[1]
        return None

    def _write_features(
        self, file: IO[bytes], places: np.ndarray, width: int, attributes: dict[str, Any]
    ) -> None:
        step = min(len(places), max(CHUNK_BYTES // (4 * width), 1))
        array = zarr.create_array(
            self._staged.url,
            shape=(len(places), width),
            chunks=(step, width),
            dtype="float32",
            fill_value=np.nan,  # A lost chunk must not pass for features.
            compressors=_CODECS,
            attributes={"embedded_by": f"emsl {__version__}", **attributes},
            overwrite=True,
        )
        for start in range(0, len(places), step):
            # Mapped anew for each chunk, so that its pages do not pile up in this process.
            rows = np.memmap(file, np.float32, "r").reshape(-1, width)
            array[start : start + step] = rows[places[start : start + step]]

    def _move_into_place(self) -> None:
        self.location.remove()
        filesystem = self.location.filesystem
        if self.location.is_local:
            filesystem.mv(self._staged.url, self.location.url, recursive=True)
            return
        # An object store cannot rename a folder. The keys mark the copy as ours from the start,
        # and without its zarr.json it is not an array.
        files = {
            f.rpartition(".partial/features/")[2]: f for f in filesystem.find(self._staged.url)
        }
        for name in sorted(files, key=lambda name: (name != ROW_KEYS, name == "zarr.json")):
            filesystem.cp_file(files[name], (self.location / name).url)


class _KeptRows:
    """The keys and flags of the rows that are stored somewhere, and the way to their features."""

    def __init__(self, exact: bool) -> None:
        self.exact = exact
        self.keys, self.flags = [np.empty(0, KEY)], [np.empty(0, np.uint8)]
        self.sources: list[tuple[Callable[[], Batch], range]] = []
        self.n_rows = 0

    def add(self, batch: Batch, read: Callable[[], Batch]) -> None:
        self.keys.append(batch.keys)
        self.flags.append(batch.flags)
        self.sources.append((read, range(self.n_rows, self.n_rows + len(batch.keys))))
        self.n_rows += len(batch.keys)

    def find(self, wanted: np.ndarray) -> np.ndarray:
        """The number of a row that has each key, or -1."""
        usable = np.flatnonzero((np.concatenate(self.flags) & (APPROXIMATE * self.exact)) == 0)
        if not len(usable):
            return np.full(len(wanted), -1)
        keys, first = np.unique(np.concatenate(self.keys)[usable], return_index=True)
        at = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        return np.where(keys[at] == wanted, usable[first[at]], -1)

    def copy(self, wanted: np.ndarray, file: IO[bytes]) -> tuple[np.ndarray, int]:
        """Write the wanted rows' features to a file. Returns each one's place, and the width."""
        needed, places = np.unique(self.find(wanted), return_inverse=True)
        for read, rows in self.sources:
            first, last = np.searchsorted(needed, [rows.start, rows.stop])
            if first < last:
                try:
                    features = read().features[needed[first:last] - rows.start]
                except _DAMAGE as error:
                    raise OSError(f"A batch was lost ({error}) Run the command again.") from error
                file.write(features.astype(np.float32, copy=False).tobytes())
        file.flush()
        return places, features.shape[1]


def _read_batch(file: Location) -> Batch:
    arrays = file.read_arrays()
    return Batch(*(arrays[name] for name in Batch._fields))


def _chunk_readers(location: Location) -> Iterator[Callable[[], Batch]]:
    try:
        saved = (location / ROW_KEYS).read_arrays()
        array = zarr.open_array(location.url, mode="r")
    except _DAMAGE:
        return

    def read(rows: slice) -> Batch:
        if not np.isfinite(features := np.asarray(array[rows])).all():
            raise ValueError(f"{location} lacks a chunk.")
        return Batch(saved["keys"][rows], features, saved["flags"][rows])

    if len(saved["keys"]) == array.shape[0]:
        for start in range(0, array.shape[0], array.chunks[0]):
            yield partial(read, slice(start, start + array.chunks[0]))
