"""A model's folder. docs/export.md describes the format.

`model.json` is written last and names every other file with its checksum. Those have a digest of
their content in their names, so an export that fails leaves the earlier model whole.
"""

import hashlib
import io
import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from emsl_dist.errors import InputError, StoreError
from emsl_dist.portable.card import model_card
from emsl_dist.portable.model import Model
from emsl_dist.portable.parts import from_parts, to_parts
from emsl_dist.store.location import Location, pack_arrays
from emsl_dist.store.ownership import foreign_files, remove_own
from emsl_dist.version import __version__

FORMAT_VERSION = 1
MANIFEST, CARD = "model.json", "README.md"
_MARK = "emsl_dist model"
_ARRAYS = r"arrays-[0-9a-f]{16}\.npz"
_LISTING = r"embedder-[0-9a-f]{16}\.json"  # of the files in the folder of the same name
_CARD_SEAL = "\n<!-- Written by emsl export, which replaces it only while unedited: {} -->\n"

Files = Callable[[], Iterable[tuple[str, bytes]]]


def is_model(path: str) -> bool:
    """Return whether the folder is a model, or what is left of one."""
    folder = Location.of(path)
    if folder.is_web or (folder / "zarr.json").exists():
        return folder.is_web and (folder / MANIFEST).exists()
    return any(name == MANIFEST or re.fullmatch(_ARRAYS, name) for name in folder.names())


def check_target(folder: Location) -> None:
    """Refuse a place where an export would replace something that no export wrote."""
    if folder.filesystem.isfile(folder.path):
        raise InputError(f"{folder} is a file, and a model is a folder. Choose another output.")
    manifest, card = folder / MANIFEST, folder / CARD
    if manifest.exists():
        try:
            _read_manifest(folder)
        except StoreError as error:
            raise InputError(f"Will not replace {manifest}, so move it away: {error}") from error
    else:
        unfinished = [_ARRAYS, _LISTING, re.escape(CARD), *_bundled_patterns(folder, None)]
        if others := foreign_files(folder, unfinished):
            raise InputError(
                f"{folder} is not a model, and holds {others[0]}. Choose a new or empty folder."
            )
    if card.exists() and not _is_sealed(card):
        raise InputError(f"{card} was written or edited by hand. Move it away, and export again.")


def write_model(model: Model, folder: Location, embedder_files: Files | None = None) -> None:
    """Put the model in the place of any earlier one, whole or not at all."""
    check_target(folder)
    saved, arrays = to_parts(model)
    content = pack_arrays(arrays)
    checksum = _digest(content)
    name = f"arrays-{checksum[:16]}.npz"
    bundle = _write_bundle(folder, embedder_files) if embedder_files else None
    (folder / name).write(content)
    saved["views"][0]["bundle"] = bundle
    head = {"kind": _MARK, "format": FORMAT_VERSION, "written_by": __version__}
    saved = head | saved | {"arrays": {"file": name, "checksum": checksum}}
    card = model_card(model, name, bool(bundle))
    check_target(folder)  # copying an embedder takes long enough for a person to save a file
    (folder / CARD).write((card + _CARD_SEAL.format(_digest(card.encode()))).encode())
    (folder / MANIFEST).write_json(saved | {"seal": _seal(saved)})
    _remove_earlier(folder)


def read_model(folder: Location) -> Model:
    """Return the model in a folder, once every file has matched its checksum."""
    saved = _read_manifest(folder)
    try:
        content = _checked(folder / saved["arrays"]["file"], saved["arrays"]["checksum"])
        with np.load(io.BytesIO(content), allow_pickle=False) as file:
            arrays = dict(file)
        model = from_parts(saved, arrays)
        bundle = saved["views"][0]["bundle"]
        return _with_bundled_embedder(model, folder, bundle) if bundle else model
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise _damaged(folder / MANIFEST, repr(error)) from error


def _read_manifest(folder: Location) -> dict[str, Any]:
    file = folder / MANIFEST
    if not file.filesystem.isfile(file.path):
        cause = f"is not a model: it has no {MANIFEST}" if folder.exists() else "does not exist"
        raise StoreError(f"{folder} {cause}. Make one with `emsl export PROJECT -o MODEL`.")
    saved = file.read_json()
    if not isinstance(saved, dict) or saved.get("kind") != _MARK:
        raise StoreError(f"{file} is damaged, or was not written by `emsl export`.")
    if isinstance(saved.get("format"), int) and saved["format"] > FORMAT_VERSION:
        raise StoreError(
            f"{folder} has the newer format {saved['format']}, and emsl_dist {__version__} reads "
            f"models up to format {FORMAT_VERSION}. Upgrade emsl_dist."
        )
    if saved.pop("seal", None) != _seal(saved):
        raise _damaged(file, "it has been changed since its export")
    return saved


def _with_bundled_embedder(model: Model, folder: Location, bundle: dict[str, Any]) -> Model:
    """Return the model with the embedder in its own folder, once those files have been checked."""
    place = folder / bundle["folder"]
    for name, checksum in bundle["files"].items():
        _checked(place / name, checksum)
    assert model.view.embedder
    url = place.filesystem.unstrip_protocol(place.path)
    view = replace(model.view, embedder=replace(model.view.embedder, model=url, revision=None))
    return replace(model, view=view, fallback=model.fallback and replace(model.fallback, view=view))


def _write_bundle(folder: Location, files: Files) -> dict[str, Any]:
    """Copy the embedder's files, and return their folder and checksums.

    Their list is written first, so that what a killed export leaves is known to be an export's.
    """
    checksums = {name: _digest(content) for name, content in files()}
    bundle = f"embedder-{_seal(checksums)[:16]}"
    (folder / f"{bundle}.json").write_json(list(checksums))
    for name, content in files():
        (folder / bundle / name).write(content)
    return {"folder": bundle, "files": checksums}


def _bundled_patterns(folder: Location, but: str | None) -> list[str]:
    """Return the patterns of the files that exports have listed, but for one bundle's."""
    patterns = []
    for listing in folder.names():
        if re.fullmatch(_LISTING, listing) and listing != f"{but}.json":
            with suppress(StoreError, TypeError):
                names = (folder / listing).read_json()
                patterns += [re.escape(f"{listing.removesuffix('.json')}/{x}") for x in names]
    return patterns


def _remove_earlier(folder: Location) -> None:
    saved = _read_manifest(folder)
    bundle = (saved["views"][0]["bundle"] or {}).get("folder")
    remove_own(folder, _bundled_patterns(folder, bundle))
    kept = "|".join(map(re.escape, [saved["arrays"]["file"], f"{bundle}.json"]))
    remove_own(folder, [f"(?!{kept})(?:{_ARRAYS}|{_LISTING})"])


def _checked(file: Location, checksum: str) -> bytes:
    try:
        content = file.read()
    except FileNotFoundError as error:
        raise _damaged(file, "it is missing") from error
    if _digest(content) != checksum:
        raise _damaged(file, "its checksum is wrong")
    return content


def _damaged(file: Location, cause: str) -> StoreError:
    return StoreError(f"The model's file {file} is damaged: {cause}. Copy or export it again.")


def _is_sealed(card: Location) -> bool:
    """Return whether the card is as an export wrote it."""
    if not card.filesystem.isfile(card.path):
        return False
    content = card.read().replace(b"\r\n", b"\n")  # as git may check it out
    body = content[: -len(_CARD_SEAL.format(_digest(b"")))]
    return content == body + _CARD_SEAL.format(_digest(body)).encode()


def _seal(value: Any) -> str:
    return _digest(json.dumps(value, sort_keys=True).encode())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
