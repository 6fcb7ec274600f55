"""Code that image and text embedding share: resuming, the output, devices and precision."""

import re
from dataclasses import dataclass

from emsl_dist.errors import InputError

PRECISIONS = ("auto", "float32")


@dataclass(frozen=True)
class Compute:
    """The device and precision in which a model runs. Each worker resolves "auto" for itself."""

    device: str = "auto"
    precision: str = "auto"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", self.device):
            raise InputError(f"device must be auto, cpu, cuda, cuda:N or mps, not {self.device!r}.")
        if self.precision not in PRECISIONS:
            raise InputError(f"precision must be auto or float32, not {self.precision!r}.")
