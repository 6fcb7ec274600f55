"""The record of how samples were embedded, so that more can be embedded in the same way."""

from dataclasses import dataclass

from emsl_dist.embedding import Compute
from emsl_dist.embedding.vision import ImageShape
from emsl_dist.errors import InputError


@dataclass(frozen=True)
class Embedder:
    """A model and its settings. `dataclasses.asdict` gives JSON, which the constructor takes back.

    Parameters
    ----------
    kind : "texts" or "images".
    model : a Hugging Face name, a model's folder or "pixels". None is the kind's default.
    revision : the hub's commit, or a checksum of the folder. None takes the model as it is now.
    text_columns, id_column, prefix, size, key, network, precision : as for `emsl embed`.
    image_shape : the height, width and channels that "pixels" chose from the first images.
    """

    kind: str
    model: str | None = None
    revision: str | None = None
    text_columns: tuple[str, ...] = ()
    id_column: str | None = None
    prefix: str | None = None
    size: int | None = None
    key: str | None = None
    network: str | None = None
    precision: str = "auto"
    image_shape: ImageShape | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "text_columns", tuple(self.text_columns))
        if self.image_shape is not None:
            object.__setattr__(self, "image_shape", tuple(self.image_shape))
        Compute(precision=self.precision)
        if self.kind == "texts":
            for option in ("size", "key", "network"):
                if getattr(self, option) is not None:
                    raise InputError(f"--{option} is for images, and --text-column for texts.")
        elif self.kind != "images":
            raise InputError(f"kind must be texts or images, not {self.kind!r}.")
        elif self.prefix is not None or self.text_columns:
            raise InputError("--prefix is for a table of texts: add --text-column.")
