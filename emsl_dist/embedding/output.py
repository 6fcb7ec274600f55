"""Write the array of features, keeping finished batches beside it until it is complete."""

import json
import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import IO, Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from emsl_dist.embedding.batches import APPROXIMATE, Batch
from emsl_dist.embedding.kept_rows import DAMAGE, KeptRows, chunk_readers, crc_of, read_batch
from emsl_dist.embedding.samples import ROW_KEYS, Samples
from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike
from emsl_dist.store.commit import BESIDE_POINTER, Pointer, sweep
from emsl_dist.store.disk import locked
from emsl_dist.store.location import Location
from emsl_dist.store.ownership import foreign_files, inside, remove_own
from emsl_dist.version import __version__

CHUNK_BYTES = 16_000_000
POINTER = "emsl-commit.json"
_METADATA = "zarr.json"
_ARRAY_FILES = (r"zarr\.json", r"keys\.npz", r"c/\d+/0", *inside("ids", (r"zarr\.json", r"c/\d+")))
_BATCH = r"emsl-batch-[0-9a-f]{32}\.npz"
_STAGED = r"emsl-array-[0-9a-f]{32}-\d+"
_LOCK = "emsl-turn.lock"
_CODECS = (ZstdCodec(level=1), Crc32cCodec())


class FeaturesOutput:
    """A resumable output. Batches gather in `<path>.partial` until the array can be written.

    Batches and arrays both list the key of each row, so a row that either holds is never embedded
    again, even if its sample has moved. Other files in the two folders are left alone.

    The array is staged beside the batches, committed by the rule of `store.commit`, and then copied
    into place. A commit first deletes earlier staged arrays, which stops whoever is copying them.
    """

    def __init__(self, path: str) -> None:
        self.location = Location.of(path)
        self.partial = Location(f"{self.location.url}.partial")
        if path.lower().endswith((".npy", ".npz", ".csv", ".parquet")):
            raise InputError(f"{path}: features are written as zarr. Name it features.zarr.")
        self._check_owner()
        self._kept = KeptRows(exact=False)

    def start(self, exact: bool = False) -> None:
        """Check that the output can be written, and find the rows that are there and undamaged.

        With `exact`, approximate rows do not count.
        """
        probe = self._new_batch()
        try:
            probe.write(b"")
        except OSError as error:
            raise InputError(f"Cannot write {self.location}: {error}.") from error
        probe.remove()
        self.partial.remove_if_empty()
        self._kept = self._find_rows(exact)

    def has(self, keys: np.ndarray) -> np.ndarray:
        return self._kept.find(keys) >= 0

    def flags(self, keys: np.ndarray) -> np.ndarray:
        """Return the flags of the rows with these keys, or 0 where there is no such row."""
        return np.concatenate([*self._kept.flags, np.zeros(1, np.uint8)])[self._kept.find(keys)]

    def save(self, batch: Batch) -> None:
        if len(batch.keys):
            file = self._new_batch()
            with file.replacing(clear_drafts=False) as stream:
                np.savez(stream, **batch._asdict())
            self._kept.add(batch, partial(read_batch, file))

    def finish(self, keys: np.ndarray, samples: Samples, attributes: dict[str, Any]) -> int:
        """Write the array of these rows, unless it is up to date, and return its width."""
        with self._turn():
            self._check_owner()
            pointer = Pointer.read(self.location / POINTER)
            # Another command may have replaced the array, or taken the batches, since the start.
            self._kept = self._find_rows(self._kept.exact)
            if not self.has(keys).all():
                raise OSError(
                    "The input changed while it was embedded, or another command wrote "
                    f"{self.location} meanwhile. Run the same command again."
                )
            precision = "auto" if (self.flags(keys) & APPROXIMATE).any() else "float32"
            attributes = {**attributes, "precision": precision, "ids": "ids"}
            if (width := self._width_if_current(keys, samples, attributes)) is None:
                generation = _generation(pointer) + 1
                staged = self.partial / f"emsl-array-{uuid.uuid4().hex}-{generation}"
                width = self._stage(staged, keys, samples, attributes)
                self._commit(pointer, staged, generation)
        return width

    def discard_batches(self) -> None:
        remove_own(self.partial, [_BATCH])

    def _check_owner(self) -> None:
        try:
            names = self.location.names()
        except OSError as error:
            raise InputError(f"Cannot write {self.location}: {error}.") from error
        if _METADATA in names:
            with suppress(ValueError, AttributeError):  # If it is damaged, the other files decide.
                attributes = (self.location / _METADATA).read_json().get("attributes", {})
                if str(attributes.get("embedded_by")).startswith("emsl "):
                    return
                names = [_METADATA]
        is_started = any(name.startswith(POINTER) for name in names)
        if names and not is_started:
            raise InputError(
                f"{self.location} exists and was not written by `emsl embed`. Move it away, or "
                "choose another output."
            )

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Hold a lock if the output is on a disk, so that commands commit one after another."""
        if not self.partial.is_local:
            yield
            return
        with ExitStack() as stack:
            try:
                stack.enter_context(locked((self.partial / _LOCK).url))
            except FileNotFoundError:  # The lock's last holder has just removed the folder.
                stack.enter_context(locked((self.partial / _LOCK).url))
            yield
        with suppress(OSError):  # Windows keeps a file that another command has open
            remove_own(self.partial, [re.escape(_LOCK)])

    def _new_batch(self) -> Location:
        return self.partial / f"emsl-batch-{uuid.uuid4().hex}.npz"

    def _unfinished(self, pattern: str) -> list[str]:
        return [name for name in self.partial.names() if re.fullmatch(pattern, name)]

    def _find_rows(self, exact: bool) -> KeptRows:
        arrays = [self.location, *(self.partial / name for name in self._unfinished(_STAGED))]
        readers = [read for array in arrays for read in chunk_readers(array)]
        readers += [partial(read_batch, self.partial / name) for name in self._unfinished(_BATCH)]
        kept = KeptRows(exact)
        for read in readers:
            with suppress(*DAMAGE):
                kept.add(read(), read)
        return kept

    def _width_if_current(
        self, keys: np.ndarray, samples: Samples, attributes: dict[str, Any]
    ) -> int | None:
        if self._unfinished(f"{_BATCH}|{_STAGED}"):
            return None
        with suppress(*DAMAGE):
            array = zarr.open_array(self.location.url, mode="r")
            saved = vars(Samples.read(self.location.url))
            if (
                all(array.attrs[name] == value for name, value in attributes.items())
                and np.array_equal((self.location / ROW_KEYS).read_arrays()["keys"], keys)
                and self._kept.n_rows == len(keys)  # fewer means that a chunk is damaged
                and all(np.array_equal(saved[name], x) for name, x in vars(samples).items())
            ):
                return array.shape[1]
        return None

    def _stage(
        self, staged: Location, keys: np.ndarray, samples: Samples, attributes: dict[str, Any]
    ) -> int:
        # Rows may be wanted in any order, so each source is read once, into one plain file.
        folder = self.partial.url if self.partial.is_local else None
        with tempfile.TemporaryFile(dir=folder) as file:
            places, width = self._kept.copy(keys, file)
            crcs = _write_features(staged, file, places, width, attributes)
        chunks = (min(len(samples), 100_000),)
        zarr.create_array(f"{staged.url}/ids", data=samples.ids, chunks=chunks, compressors=_CODECS)
        rows = {"flags": self.flags(keys), "positions": samples.positions, "marks": samples.marks}
        (staged / ROW_KEYS).write_arrays({"keys": keys, "crcs": crcs, **rows})
        return width

    def _commit(self, pointer: Pointer, staged: Location, generation: int) -> None:
        # The metadata goes last: until then the folder is not an array.
        files = sorted(foreign_files(staged, ()), key=lambda name: name == _METADATA)
        content = json.dumps({"generation": generation, "array": staged.name}).encode()
        pointer.advance(content, generation)
        sweep(self.partial, self._unfinished(_STAGED), [staged.name], generation, _ARRAY_FILES)
        committed = Pointer(pointer.file, content)
        committed.check()
        self._remove_array()
        try:
            for name in files:
                _copy(staged / name, self.location / name)
        finally:
            committed.check()
        remove_own(staged, _ARRAY_FILES)
        self.discard_batches()
        locks = [x for x in self.location.names() if re.fullmatch(POINTER + BESIDE_POINTER, x)]
        sweep(self.location, locks, (), generation, ())

    def _remove_array(self) -> None:
        names = self.location.names()
        if _METADATA in names:
            if ROW_KEYS not in names:  # The first release kept its keys under another name.
                (self.location / "batches.json").remove()
            (self.location / _METADATA).remove()
        remove_own(self.location, _ARRAY_FILES)


def remove_features(path: PathLike | Location) -> None:
    """Delete an array that `embed` wrote, and its unfinished work. Other files stay."""
    output = FeaturesOutput(path.url if isinstance(path, Location) else os.fspath(path))
    pointer = re.escape(POINTER)
    remove_own(output.partial, [_BATCH, re.escape(_LOCK), *inside(_STAGED, _ARRAY_FILES)])
    remove_own(output.location, _ARRAY_FILES)
    remove_own(output.location, [pointer, pointer + BESIDE_POINTER])


def _generation(pointer: Pointer) -> int:
    with suppress(TypeError, ValueError, KeyError):
        return int(json.loads(pointer.seen or b"")["generation"])
    return 0


def _write_features(
    staged: Location, file: IO[bytes], places: np.ndarray, width: int, attributes: dict[str, Any]
) -> np.ndarray:
    """Write the file's rows in the order of `places`, and return each chunk's checksum."""
    step = min(len(places), max(CHUNK_BYTES // (4 * width), 1))
    array = zarr.create_array(
        staged.url,
        shape=(len(places), width),
        chunks=(step, width),
        dtype="float32",
        fill_value=np.nan,  # A lost chunk must not pass for features.
        compressors=_CODECS,
        attributes={"embedded_by": f"emsl {__version__}", **attributes},
    )
    crcs = []
    for start in range(0, len(places), step):
        # Mapped anew for each chunk, so that its pages do not pile up in this process.
        rows = np.memmap(file, np.float32, "r").reshape(-1, width)[places[start : start + step]]
        array[start : start + step] = rows
        crcs.append(crc_of(rows))
    return np.array(crcs)


def _copy(source: Location, target: Location) -> None:
    filesystem = target.filesystem
    if filesystem.async_impl:  # An object store copies without a download.
        filesystem.cp_file(source.path, target.path)
    else:
        target.write(source.read(), clear_drafts=False)
