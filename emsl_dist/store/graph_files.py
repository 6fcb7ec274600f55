"""Which files a graph store's folder holds, and which of them no version needs any more."""

import json
import re
from collections.abc import Collection
from typing import Any

from emsl_dist.errors import StoreError
from emsl_dist.store.commit import BESIDE_POINTER, Pointer, sweep
from emsl_dist.store.location import Location
from emsl_dist.store.ownership import ZARR_ARRAY, inside

PATCHES = "patches"
_VERSION, _LOCK = r"graph-[0-9a-f]{16}-\d+", rf"zarr\.json{BESIDE_POINTER}"
OWN_ENTRY = re.compile(f"{_VERSION}|{_LOCK}")
# The patterns of the files in a solution's folder, a scratch folder, a version's and the store's.
SOLUTION_FILES = (*ZARR_ARRAY, *inside(r"classes|(model|row)_.+", ZARR_ARRAY))
_SCRATCH_FILES = (rf".+\.(arrays|npz)({BESIDE_POINTER})?", r"[\w-]+/\d+", r"[\w-]+/\w+/\d+")
VERSION_FILES = (
    r"zarr\.json",
    rf"solution-.+\.json({BESIDE_POINTER})?",
    *inside(r"\w+", ZARR_ARRAY),
    *inside(r"scores-(.+-[0-9a-f]{16}-\d+|[0-9a-f]{32})", SOLUTION_FILES),
    *inside("scratch", _SCRATCH_FILES),
)
STORE_FILES = (r"zarr\.json", _LOCK, *inside(_VERSION, VERSION_FILES))


def read_pointer(root: Location) -> Pointer:
    """Return the store's root metadata, which holds the manifest of its latest version."""
    return Pointer.read(root / "zarr.json")


def manifest_in(pointer: Pointer) -> dict[str, Any] | None:
    """Return the manifest, or None if the file is missing or belongs to another zarr store."""
    try:
        return json.loads(pointer.seen or "{}").get("attributes", {}).get("emsl_dist")
    except (ValueError, AttributeError) as error:
        raise StoreError(f"{pointer.file} is damaged: {error}") from error


def read_manifest(root: Location) -> dict[str, Any] | None:
    """Return the manifest of the latest version, or None if there is no finished store."""
    return manifest_in(read_pointer(root))


def folders_of(manifest: dict[str, Any]) -> dict[str, list[str]]:
    """Return the folder of each block, of each block's patch ("" for none) and of each part of ids.

    In format 1 they all lie in the folder that "data" names.
    """
    blocks, data = manifest["blocks"], manifest["data"]
    return {
        "blocks": [block.get("folder", data) for block in blocks],
        PATCHES: [block["patch"]["folder"] if block.get("patch") else "" for block in blocks],
        "ids": manifest.get("id_folders") or [data] * len(manifest["ids"]),
    }


def sweep_store(root: Location) -> None:
    """Delete what interrupted writers left, and the versions that are no longer kept."""
    # Listed before the manifest is read, so that no later commit's folder is among them.
    entries = [name for name in root.names() if OWN_ENTRY.fullmatch(name)]
    manifest = read_manifest(root)
    if not manifest:
        return
    versions = [folders_of(manifest), *manifest.get("earlier", ())]
    named = {name for version in versions for names in version.values() for name in names if name}
    named.add(manifest["data"])
    sweep(root, entries, named, manifest["generation"], VERSION_FILES)
    if "earlier" in manifest:  # an append may have written some blocks of a named folder anew
        arrays = manifest["blocks"][0]["receipts"]
        for name in named:
            _sweep_shards(root / name, arrays, [version["blocks"] for version in versions])
            _sweep_shards(
                root / name, [PATCHES], [version.get(PATCHES, []) for version in versions]
            )
    sweep(root / manifest["data"], ["scratch"], (), 0, _SCRATCH_FILES)  # where format 1 kept it


def _sweep_shards(folder: Location, arrays: Collection[str], homes: list[list[str]]) -> None:
    """Delete the shards of `arrays` that no version reads from this folder.

    `homes` has a list for each version, with the name of each block's folder.
    """
    used = {
        str(block) for names in homes for block, name in enumerate(names) if name == folder.name
    }
    if len(used) == len(homes[0]):
        return
    for array in set(arrays).intersection(folder.names()):
        shards = folder / array / "c"
        sweep(shards, filter(str.isdecimal, shards.names()), used, 0, [r"\d+", r"\d+/\d+"])
