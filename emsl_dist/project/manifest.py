"""`project.json`: what a project was made from, and which files hold its rows."""

import hashlib
import os
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from emsl_dist.embedding.embedder import Embedder
from emsl_dist.errors import InputError, StoreError
from emsl_dist.graph.build import GraphSettings
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.tables import TableFormat
from emsl_dist.store.location import Location
from emsl_dist.version import __version__

FORMAT_VERSION = 1
FILE_NAME = "project.json"
TEXTS, IMAGES, FEATURES = "texts", "images", "features"
NODES = "nodes"  # the kind of a project that has edges and no features
_FEATURE_OPTIONS = ("feature_columns", "impute")
_EMBEDDER_OPTIONS = ("model", "text_columns", "prefix", "size", "key", "network", "precision")
_LABEL_OPTIONS = (
    *("label_column", "group_column", "no_groups", "case_sensitive", "unlabelled", "keep_labels"),
    "separator",
)


@dataclass(frozen=True)
class Setup:
    """The options that the user gave for reading the data and building its graph."""

    given: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, options: dict[str, Any]) -> Self:
        """Check the names, and put the values in the form that JSON gives back."""
        known = {"id_column", *_FEATURE_OPTIONS, *_EMBEDDER_OPTIONS, *_LABEL_OPTIONS}
        known.update(_names(GraphSettings), _names(TableFormat))
        if unknown := sorted(set(options) - known):
            raise InputError(f"A project has no option {unknown[0]!r}. It has {sorted(known)}.")
        given = {}
        for name, value in options.items():
            if value is None and name != "n_components":
                continue
            if name in ("text_columns", "feature_columns", "unlabelled", "keep_labels"):
                value = [value] if isinstance(value, str) else [str(item) for item in value]
            given[name] = value.item() if hasattr(value, "item") else value
        if "model" in given and Path(given["model"]).is_dir():
            given["model"] = str(Path(given["model"]).absolute())
        return cls(given)

    def get(self, name: str, default: Any = None) -> Any:
        return self.given.get(name, default)

    def graph_settings(self) -> GraphSettings:
        return GraphSettings(**self._among(_names(GraphSettings)))

    def table_format(self) -> TableFormat:
        """How the first data is written, unless the caller's own options say otherwise."""
        return TableFormat(**self._among(_names(TableFormat)) | given_format())

    def label_options(self) -> LabelOptions:
        """How to read the data's own column of labels."""
        return LabelOptions(**self._among(_LABEL_OPTIONS))

    def embedder_options(self) -> dict[str, Any]:
        return self._among(_EMBEDDER_OPTIONS)

    def feature_options(self) -> dict[str, Any]:
        return self._among(_FEATURE_OPTIONS)

    def _among(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: value for name, value in self.given.items() if name in names}


@dataclass(frozen=True)
class Origin:
    """Some data that the user gave: where it was, and a checksum of its content."""

    paths: list[str]  # absolute, or URLs; empty if it was given in memory
    relative: list[str]  # the same from the project's folder, for when both are moved together
    checksum: str
    copy: str | None = None  # the file in the storage that holds data given in memory
    table_format: dict[str, str] = field(default_factory=dict)  # as it was given for this data


@dataclass(frozen=True)
class Part:
    """The rows that one `init` or `add` brought. Names are of files in the storage."""

    n_rows: int
    origin: int  # its place in `origins`, or one past them for nodes that only the edges name
    features: str | None  # if they were embedded
    columns: str | None  # if the data is a table


@dataclass(frozen=True)
class Contents:
    """One version of a project's rows."""

    kind: str
    setup: Setup
    embedder: Embedder | None = None
    id_column: str | None = None
    origins: tuple[Origin, ...] = ()
    parts: tuple[Part, ...] = ()
    graph: str | None = None  # the fingerprint of the graph of these rows
    edges: Origin | None = None  # if the user gave them

    @property
    def n_rows(self) -> int:
        return sum(part.n_rows for part in self.parts)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        typed: dict[str, Any] = {
            "setup": Setup(**saved["setup"]),
            "embedder": saved["embedder"] and Embedder(**saved["embedder"]),
            "origins": tuple(Origin(**origin) for origin in saved["origins"]),
            "parts": tuple(Part(**part) for part in saved["parts"]),
            "edges": saved.get("edges") and Origin(**saved["edges"]),
        }
        return cls(**saved | typed)


@dataclass(frozen=True)
class Manifest:
    """The content of `project.json`. `contents` is None until the first graph is built.

    `pending` is written before the graph changes, and becomes `contents` once it has. So a command
    that is killed between the two commits leaves enough for the next one to finish its work.
    """

    token: str
    storage: str | None = None  # None: the project's own folder
    contents: Contents | None = None
    pending: Contents | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        file = Location(str(folder / FILE_NAME))
        if not is_project(folder):
            cause = "is not a project" if folder.exists() else "does not exist"
            raise StoreError(f"{folder} {cause}. Make one with `emsl init PROJECT DATA`.")
        saved = file.read_json()
        try:
            if saved["format"] > FORMAT_VERSION:
                raise StoreError(
                    f"{folder} has format {saved['format']}, and emsl_dist {__version__} reads "
                    f"projects up to format {FORMAT_VERSION}. Upgrade emsl_dist."
                )
            versions = (saved["contents"], saved["pending"])
            return cls(
                saved["token"], saved["storage"], *(v and Contents.from_json(v) for v in versions)
            )
        except (KeyError, TypeError) as error:
            raise StoreError(f"{file} is damaged, or is not a project's ({error!r}).") from error

    def write(self, folder: Path) -> None:
        saved = {"format": FORMAT_VERSION, "written_by": __version__} | asdict(self)
        Location(str(folder / FILE_NAME)).write_json(saved)


def given_format() -> dict[str, str]:
    """Return the options for reading tables that hold for the present call."""
    return {name: value for name, value in asdict(TableFormat.current()).items() if value}


def is_project(path: str | Path) -> bool:
    """Return whether `path` is a project's folder."""
    # Path.expanduser would raise for a name such as ~$labels.xlsx.
    return os.path.isfile(os.path.join(os.path.expanduser(path), FILE_NAME))


def short_digest(value: Any) -> str:
    """Return 16 hexadecimal digits that identify a value by its `repr`, to name a file or a fit."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _names(settings: type) -> tuple[str, ...]:
    return tuple(field.name for field in fields(settings))
