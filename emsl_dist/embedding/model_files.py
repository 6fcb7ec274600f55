"""Pin the version of a model on Hugging Face or in a folder, and load its files quietly."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from emsl_dist.embedding.listing import walk
from emsl_dist.errors import InputError, MissingExtraError, require
from emsl_dist.io.files import filesystem

_MODEL_SUFFIXES = (".json", ".safetensors", ".bin", ".pt", ".txt", ".model", ".spm", ".jinja")


def folder_checksum(folder: str, expected: str | None = None, *, nested: bool = False) -> str:
    """Return a digest of the content of a model's files. Raises if it is not the `expected` one."""
    fs, path = filesystem(folder)
    checksum = hashlib.sha256()
    for name, info in walk(fs, path).items():
        if name.endswith(_MODEL_SUFFIXES) and (nested or "/" not in name):
            with fs.open(info["name"], "rb") as file:
                checksum.update(os.fsencode(name) + hashlib.file_digest(file, "sha256").digest())
    if expected not in (None, checksum.hexdigest()):
        raise InputError(
            f"The model in {folder} has changed since the first samples were embedded, so its "
            "features would not match theirs. Put the earlier model back, or start afresh."
        )
    return checksum.hexdigest()


def model_attributes(location: str, version: str, *, nested: bool = False) -> dict[str, str]:
    """Return the attributes by which an array of features names its model."""
    if "://" not in location:
        return {"model": location, "model_version": version}
    # Older stored graphs have no checksum, and identify a folder by its files' sizes and times.
    fs, path = filesystem(location)
    listing = fs.find(path, detail=True).values() if nested else fs.ls(path, detail=True)
    files = sorted((x for x in listing if x["type"] != "directory"), key=lambda x: x["name"])
    times = (f"{x['size']}-{x.get('ETag') or x.get('mtime') or x.get('created')}" for x in files)
    listed = hashlib.sha256("".join(times).encode()).hexdigest()
    return {"model": location, "model_version": listed, "model_checksum": version}


def hub_commit(
    name: str, revision: str | None, extra: str, files: tuple[str, ...] = ("config.json",)
) -> str:
    """Return the commit of a model on Hugging Face, which must have one of these files."""
    if "://" in name:
        raise InputError(f"The model's folder {name} is not there. Put it back, or check the name.")
    hub = require("huggingface_hub", extra)
    for file in files:
        try:
            return Path(hub.hf_hub_download(name, file, revision=revision)).parent.name
        except (OSError, ValueError) as error:
            cause = error
    raise InputError(
        f"The model {name!r} is not a folder, and Hugging Face did not serve it "
        f"({str(cause).strip().splitlines()[0]}). Check the name and the network."
    ) from cause


@contextmanager
def loading(
    location: str, revision: str | None, what: str, extra: str
) -> Iterator[tuple[str, str | None]]:
    """Yield a name and revision for transformers, and turn loading errors into `InputError`."""
    transformers, safetensors = require("transformers", extra), require("safetensors", extra)
    try:
        with _local(location, revision) as address, _quiet(transformers):
            yield address
    except MissingExtraError:
        raise
    except (OSError, ValueError, RuntimeError, ImportError, safetensors.SafetensorError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"Cannot embed {what} with the model {location}: {cause}") from error


@contextmanager
def _local(location: str, revision: str | None) -> Iterator[tuple[str, str | None]]:
    """Yield a name and revision, first downloading a remote folder, as transformers reads none."""
    fs, path = filesystem(location)
    if "://" not in location:
        yield location, revision
    elif isinstance(fs, LocalFileSystem):
        yield path, None
    else:
        with tempfile.TemporaryDirectory() as folder:
            fs.get(f"{path}/", folder, recursive=True)
            yield folder, None


@contextmanager
def _quiet(transformers: Any) -> Iterator[None]:
    """Silence transformers, or every worker would draw a bar and list the unused weights."""
    log = transformers.utils.logging
    level, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(level)
        if bars:
            log.enable_progress_bar()
