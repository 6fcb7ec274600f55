"""scikit-learn's handwritten digits (UCI; Alpaydin and Kaynak), as picture files."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import load_digits

PICTURES = "digits"
_NAMES = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])


def digit_tables() -> dict[str, pd.DataFrame]:
    """Return the classes and the truth by file name."""
    codes = load_digits().target
    ids = [_file_name(number) for number in range(len(codes))]
    return {
        "classes.csv": pd.DataFrame({"label": _NAMES}),
        "truth.csv": pd.DataFrame({"id": ids, "label": _NAMES[codes]}),
    }


def write_pictures(folder: Path) -> None:
    """Make the folder, with one PNG file of 8 × 8 pixels for each digit."""
    folder.mkdir()
    for number, ink in enumerate(load_digits().images):
        picture = Image.fromarray(np.uint8(255 - ink * 255 / 16))
        picture.save(folder / _file_name(number))


def _file_name(number: int) -> str:
    return f"{number:04}.png"
