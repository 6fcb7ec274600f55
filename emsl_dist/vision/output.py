"""The features array that embedding writes, and the finished batches kept beside it meanwhile."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from emsl_dist.errors import InputError
from emsl_dist.store.location import Location
from emsl_dist.vision.source import Unreadable

CHUNK_BYTES = 16_000_000
_CODECS = (ZstdCodec(level=1), Crc32cCodec())


class Batch(NamedTuple):
    """The features of a batch's readable images, in order, and the images left out."""

    features: np.ndarray
    skipped: list[Unreadable]


class FeaturesOutput:
    """Batches gather in `<path>.partial`; the array appears at the path only once it is whole.

    A batch's key is a digest of its images and the model. A finished array lists the rows of
    each key, so mending one image costs one batch.
    """

    def __init__(self, path: str) -> None:
        self.location = Location.of(path)
        self.partial = Location(f"{self.location}.partial")
        if path.lower().endswith((".npy", ".npz", ".csv", ".parquet")):
            raise InputError(f"{path}: features are written as zarr. Name it features.zarr.")
        try:
            occupied = bool(self.location.names())
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error}.") from error
        if occupied and not (self.location / "batches.json").exists():
            raise InputError(
                f"{path} exists and was not written by `emsl embed`. Move it away, or choose "
                "another output."
            )
        self._finished: dict[str, list[int]] = {}

    def start(self) -> None:
        """Check that the output can be written, and find what a finished array can lend."""
        try:
            (self.partial / "probe").write(b"")
        except OSError as error:
            raise InputError(f"Cannot write {self.location}: {error}.") from error
        (self.partial / "probe").remove()
        if not self.partial.names():
            self.partial.remove()
        try:
            self._finished = (self.location / "batches.json").read_json()
            array = zarr.open_array(self.location.url, mode="r")
        except (OSError, ValueError):
            self._finished = {}
            return
        self._chunk_rows = rows = array.chunks[0]
        self._chunk = functools.lru_cache(2)(lambda i: array[i * rows : (i + 1) * rows])

    def save(self, key: str, batch: Batch) -> None:
        arrays = {"features": batch.features, "skipped": np.array(batch.skipped, dtype=str)}
        (self.partial / f"{key}.npz").write_arrays(arrays)

    def load(self, key: str) -> Batch | None:
        """None if the batch was never saved, or its checksums show damage."""
        try:
            saved = (self.partial / f"{key}.npz").read_arrays()
        except InputError:
            return self._load_finished(key)
        return Batch(saved["features"], [Unreadable(*x) for x in saved["skipped"].tolist()])

    def holds(self, keys: Sequence[str], ids: list[str]) -> bool:
        """Whether the finished array is already the one that these batches make."""
        if list(self._finished) != list(keys) or self.partial.names():
            return False
        try:
            return list(zarr.open_array(f"{self.location}/ids", mode="r")[:]) == ids  # type: ignore[arg-type]
        except (OSError, ValueError):
            return False

    def finish(
        self, keys: Sequence[str], ids: list[str], width: int, attributes: dict[str, Any]
    ) -> None:
        """Join the batches into one array, a chunk at a time, and move it into place."""
        staged = self.partial / "features"
        rows = min(len(ids), max(CHUNK_BYTES // (4 * width), 1))
        array = zarr.create_array(
            staged.url,
            shape=(len(ids), width),
            chunks=(rows, width),
            dtype="float32",
            fill_value=np.nan,  # A lost chunk must not pass for features.
            compressors=_CODECS,
            attributes={**attributes, "ids": "ids"},
            overwrite=True,
        )
        start, whole_batches = 0, {}
        waiting: list[np.ndarray] = []
        for key in keys:
            if (batch := self.load(key)) is None:
                raise OSError(f"{self.partial}/{key}.npz was lost. Run the same command again.")
            if not batch.skipped:
                first = start + len(waiting)
                whole_batches[key] = [first, first + len(batch.features)]
            waiting += list(batch.features)
            while len(waiting) >= rows or (waiting and key == keys[-1]):
                chunk, waiting = waiting[:rows], waiting[rows:]
                array[start : start + len(chunk)] = np.stack(chunk)
                start += len(chunk)
        zarr.create_array(
            f"{staged}/ids",
            data=np.array(ids, dtype=np.dtypes.StringDType()),
            chunks=(min(len(ids), 100_000),),
            compressors=_CODECS,
        )
        (staged / "batches.json").write_json(whole_batches)
        self._replace_with(staged)

    def discard_batches(self) -> None:
        self.partial.remove()

    def _replace_with(self, staged: Location) -> None:
        self.location.remove()
        filesystem = self.location.filesystem
        if self.location.is_local:
            filesystem.mv(staged.url, self.location.url, recursive=True)
            return
        # An object store cannot rename a folder. Without its zarr.json, the copy is not an array.
        for file in sorted(filesystem.find(staged.url)):  # which sorts last
            name = file.rpartition(".partial/features/")[2]
            filesystem.cp_file(file, (self.location / name).url)

    def _load_finished(self, key: str) -> Batch | None:
        if key not in self._finished:
            return None
        places = (divmod(row, self._chunk_rows) for row in range(*self._finished[key]))
        try:
            features = np.stack([np.asarray(self._chunk(chunk))[row] for chunk, row in places])
        except ValueError:
            return None
        return Batch(features, []) if np.isfinite(features).all() else None
