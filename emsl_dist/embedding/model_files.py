"""A model's files, on Hugging Face or in a folder: pin their version, and load them quietly."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from emsl_dist.errors import InputError, MissingExtraError, require
from emsl_dist.io.files import filesystem


def version_of(info: dict[str, Any]) -> str:
    """Size and time of writing, from an fsspec listing."""
    written = info.get("ETag") or info.get("mtime") or info.get("created")
    return f"{info['size']}-{written}"


def folder_version(folder: str, *, nested: bool = False) -> str:
    """Changes when a file is written again: one in the folder itself, or with `nested` below it."""
    fs, path = filesystem(folder)
    listing = fs.find(path, detail=True).values() if nested else fs.ls(path, detail=True)
    files = sorted((x for x in listing if x["type"] != "directory"), key=lambda x: x["name"])
    return hashlib.sha256("".join(map(version_of, files)).encode()).hexdigest()


def hub_commit(name: str, extra: str, files: tuple[str, ...] = ("config.json",)) -> str:
    """The commit of a model that has one of these files."""
    hub = require("huggingface_hub", extra)
    for file in files:
        try:
            return Path(hub.hf_hub_download(name, file)).parent.name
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
    """A name and revision that transformers accepts. What goes wrong is said of the model."""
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
    """transformers cannot read a folder behind a URL."""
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
    """Every worker would draw a bar and list the classifier weights that are not used."""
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
