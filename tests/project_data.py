"""Small generated jobs for the tests of projects."""

import numpy as np
import pandas as pd
from PIL import Image

from emsl_dist.cli.main import main

CLASSES = np.array(["billing", "login", "refund"])


def emsl(line, status=0):
    assert main(line.split()) == status, line


def table(n=400, start=0, seed=0, spread=3.0):
    """A table of features with ids and a note, and the truth by id."""
    codes = np.arange(start, start + n) % 3
    centres = np.random.default_rng(0).normal(size=(3, 6)) * spread
    values = centres[codes] + np.random.default_rng(seed + 1).normal(size=(n, 6))
    ids = [f"t{row}" for row in range(start, start + n)]
    frame = pd.DataFrame(values.round(4), columns=list("abcdef"))
    frame.insert(0, "id", ids)
    return frame.assign(note=[f"=note,{name}" for name in ids]), pd.Series(CLASSES[codes], ids)


def answers(truth, ids):
    return pd.DataFrame({"id": list(ids), "label": truth[list(ids)].to_numpy()})


def fill_in(path, truth):
    frame = pd.read_csv(path, dtype=str)
    frame.assign(label=truth[frame["id"]].to_numpy()).to_csv(path, index=False)


def pictures(folder, n, start=0):
    """Dark and light pictures in turn. Returns the truth by file name."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(start, start + n):
        noise = np.random.default_rng(number).integers(60, size=(8, 8))
        noise[: 4 + 4 * (number % 2)] += 150
        Image.fromarray(noise.astype(np.uint8)).save(folder / f"{number}.png")
    return pd.Series({f"{n}.png": ["dark", "light"][n % 2] for n in range(start, start + n)})


def snapshot(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != "stamps.json"}
