"""Tables that are saved as a folder of parts, and the columns that lie outside a Parquet file."""

import os
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike, filesystem, is_folder, open_input

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
UNNAMED_INDEX = "__index_level_0__"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def files_below(folder: PathLike) -> list[str]:
    """Return the files at any depth that are not hidden, in natural order of their names."""
    from dask.utils import natural_sort_key  # which an exported model does without

    fs, inner = filesystem(folder)
    names = [name.removeprefix(inner.rstrip("/")) for name in fs.find(inner)]
    names = [name for name in names if "/." not in name and "/_" not in name]
    return [os.fspath(folder).rstrip("/") + name for name in sorted(names, key=natural_sort_key)]


def parquet_among(files: list[str]) -> list[str]:
    if named := [name for name in files if name.lower().endswith(PARQUET_SUFFIXES)]:
        return named
    if not files:
        return []
    with open_input(files[0]) as file:  # Hive and Athena give their parts no extension
        return files if file.read(4) == b"PAR1" else []


def parquet_parts(path: PathLike) -> list[str]:
    parts = parquet_among(files_below(path)) if is_folder(path) else [os.fspath(path)]
    if not parts:
        raise InputError(f"{path}: a folder with no Parquet files in it. Give the table's file.")
    return parts


def partition_keys(path: PathLike, part: str) -> dict[str, str]:
    """Return the cells that a Hive partition keeps in its path: `label=cat/part-0.parquet`."""
    folders = part.removeprefix(os.fspath(path).rstrip("/")).split("/")[:-1]
    pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
    return {key: "" if value == _HIVE_NULL else value for key, value in pairs}


def index_names(schema: pa.Schema) -> list[str]:
    """Return the names under which pandas saved its index."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    return [i if isinstance(i, str) else str(i["name"] or UNNAMED_INDEX) for i in indexes]


def range_index(parquet: pq.ParquetFile) -> dict[str, pa.Array]:
    """Return a RangeIndex as a column, by name. pandas saves it only in the file's metadata."""
    for index in (parquet.schema_arrow.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict):
            ends = index["start"], index["stop"], index["step"]
            name = str(index["name"] or UNNAMED_INDEX)
            is_own = len(range(*ends)) == parquet.metadata.num_rows
            if is_own and name not in parquet.schema_arrow.names:
                return {name: pa.array(np.arange(*ends))}
    return {}
