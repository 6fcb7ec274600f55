"""What the embedding of images and of texts share: resuming, the output, devices and precision."""

import re
from dataclasses import dataclass

from emsl_dist.errors import InputError

PRECISIONS = ("auto", "float32")


@dataclass(frozen=True)
class Compute:
    """Where and how exactly a model runs. Each worker settles an "auto" for itself."""

    device: str = "auto"
    precision: str = "auto"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", self.device):
            raise InputError(f"device must be auto, cpu, cuda, cuda:N or mps, not {self.device!r}.")
        if self.precision not in PRECISIONS:
            raise InputError(f"precision must be auto or float32, not {self.precision!r}.")
