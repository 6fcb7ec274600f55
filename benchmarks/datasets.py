"""The data sets of the benchmarks, and the drawing of labels from them.

docs/accuracy.md says where each file comes from. To write the augmented set used for scale:

    python -m benchmarks.datasets --data DIR --rows 112120 shifted.npy
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn.datasets
from sklearn.feature_extraction.text import CountVectorizer

_BUNDLED = {
    "digits": sklearn.datasets.load_digits,
    "iris": sklearn.datasets.load_iris,
    "wine": sklearn.datasets.load_wine,
    "cancer": sklearn.datasets.load_breast_cancer,
}
_ARCHIVES = {"usps": "usps.npz", "mnist": "mnist.npz", "pneumonia": "pneumoniamnist.npz"}
# The stem of a set's files: STEM.features.npy, with STEM.csv.gz or STEM.npz for the classes.
_TEXTS = ("banking77", "clinc150", "trec", "wordnet")
_PICTURES = {"cifar10": "cifar10-test", "fashion-embedded": "fashion-test"}
# Tables of R's mlbench package: the name there, and the column of classes.
_TABLES = {
    "shuttle": ("Shuttle", "Class"),
    "glass": ("Glass", "Type"),
    "sonar": ("Sonar", "Class"),
    "pima": ("PimaIndiansDiabetes", "diabetes"),
    "vowel": ("Vowel", "Class"),
    "letter": ("LetterRecognition", "lettr"),
    "satellite": ("Satellite", "classes"),
    "vehicle": ("Vehicle", "Class"),
    "dna": ("DNA", "Class"),
    "ionosphere": ("Ionosphere", "Class"),
}
_DERIVED = ("words", "blobs", "rare")
NAMES = (*_TEXTS, *_PICTURES, *_BUNDLED, *_ARCHIVES, "fashion", *_DERIVED, *_TABLES)
REPORTED = ("banking77", "clinc150", *_PICTURES, *_ARCHIVES, *_BUNDLED)

# (down, right) in pixels; the unshifted images come first.
_SHIFTS = (
    *((0, 0), (0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1)),
    *((0, 2), (2, 0), (0, -2), (-2, 0), (2, 2), (2, -2), (-2, 2)),
)


def load(name: str, data_dir: str | Path | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return a set's raw, unscaled float32 features and its class codes from 0.

    The sets that come with scikit-learn (digits, iris, wine, cancer) need no ``data_dir``.
    """
    if name not in NAMES:
        raise ValueError(f"name must be one of {', '.join(NAMES)}; got {name!r}")
    if name in _BUNDLED:
        X, y = _BUNDLED[name](return_X_y=True)
    elif name == "blobs":  # generated: unequal clusters that just touch
        X, y = sklearn.datasets.make_blobs([60, 200, 600], centers=np.eye(3, 2) * 5, random_state=0)
    elif name == "rare":  # generated: two rare classes that overlap two common ones
        X, y = sklearn.datasets.make_blobs([1500, 800, 30, 12], 5, cluster_std=3, random_state=0)
    elif data_dir is None:
        raise ValueError(f"{name} is read from a folder: pass --data DIR")
    elif name in _TEXTS:
        intents = pd.read_csv(Path(data_dir) / f"{name}.csv.gz")["label"]
        in_scope = (intents != "oos").to_numpy()
        X = np.load(Path(data_dir) / f"{name}.features.npy")[in_scope]
        y = pd.factorize(intents[in_scope], sort=True)[0]
    elif name == "words":
        table = pd.read_csv(Path(data_dir) / "banking77.csv.gz")
        table = table[table["label"].isin(sorted(set(table["label"]))[:16])]
        X = CountVectorizer(min_df=3).fit_transform(table["text"]).toarray()
        y = pd.factorize(table["label"], sort=True)[0]
    elif name in _PICTURES:
        X = np.load(Path(data_dir) / f"{_PICTURES[name]}.features.npy")
        with np.load(Path(data_dir) / f"{_PICTURES[name]}.npz") as archive:
            y = archive["labels"]
    elif name in _TABLES:
        X, y = _read_table(Path(data_dir) / "mlbench", *_TABLES[name])
    elif name == "fashion":
        folder = Path(data_dir) / "fashion-mnist"
        parts = ("train", "t10k")
        X = np.concatenate([_read_idx(folder / f"{p}-images-idx3-ubyte.gz") for p in parts])
        y = np.concatenate([_read_idx(folder / f"{p}-labels-idx1-ubyte.gz") for p in parts])
    else:
        with np.load(Path(data_dir) / _ARCHIVES[name]) as archive:
            X, y = archive["images"], archive["labels"]
    return X.reshape(len(X), -1).astype(np.float32), y.ravel().astype(np.int64)


def draw_labels(y: np.ndarray, amount: float, seed: int, wrong: float = 0.0) -> np.ndarray:
    """Return a copy of ``y`` with -1 in all but a random few rows.

    An ``amount`` of 1 or more is a count for each class. Below 1 it is a share of all rows, drawn
    without regard to class except that each class gets at least one. A share ``wrong`` of the
    labels is then moved to another class; each class's first label stays true.
    """
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(y))
    by_class = [order[y[order] == code] for code in range(y.max() + 1)]
    firsts = np.array([rows[0] for rows in by_class])
    if amount >= 1:
        others = np.concatenate([rows[1 : int(amount)] for rows in by_class])
    else:
        others = order[~np.isin(order, firsts)][: max(round(amount * len(y)) - len(firsts), 0)]
    rows = np.concatenate([firsts, others])
    labels = np.full(len(y), -1)
    labels[rows] = y[rows]
    spoiled = rng.choice(others, min(round(wrong * len(rows)), len(others)), replace=False)
    labels[spoiled] = (y[spoiled] + rng.integers(1, len(firsts), len(spoiled))) % len(firsts)
    return labels


def shifted_mnist(data_dir: str | Path, path: str | Path, n_rows: int = 1_120_000) -> np.ndarray:
    """Write the first rows of shifted MNIST to a float32 .npy file and return their class codes.

    This is augmented data: all of MNIST, moved by each of 16 offsets of up to two pixels in turn.
    """
    X, y = load("mnist", data_dir)
    if not 0 < n_rows <= len(X) * len(_SHIFTS):
        raise ValueError(f"n_rows must be from 1 to {len(X) * len(_SHIFTS)}; got {n_rows}")
    padded = np.pad(X.reshape(-1, 28, 28), ((0, 0), (2, 2), (2, 2)))
    out = np.lib.format.open_memmap(path, "w+", np.float32, (n_rows, X.shape[1]))
    for start, (down, right) in zip(range(0, n_rows, len(X)), _SHIFTS, strict=False):
        moved = padded[: n_rows - start, 2 - down : 30 - down, 2 - right : 30 - right]
        out[start : start + len(moved)] = moved.reshape(len(moved), -1)
    out.flush()
    return np.resize(y, n_rows)


def _read_table(folder: Path, name: str, target: str) -> tuple[np.ndarray, np.ndarray]:
    import rdata

    table = rdata.read_rda(folder / f"{name}.rda", default_encoding="ascii")[name]
    classes = pd.factorize(table.pop(target).astype(str), sort=True)[0]
    return table.astype(float).to_numpy(), classes


def _read_idx(path: Path) -> np.ndarray:
    raw = gzip.decompress(path.read_bytes())
    n_axes = raw[3]
    shape = np.frombuffer(raw, ">u4", n_axes, offset=4)
    return np.frombuffer(raw, np.uint8, offset=4 + 4 * n_axes).reshape(shape)


def main() -> None:
    parser = argparse.ArgumentParser(description="Write shifted MNIST and its true classes.")
    parser.add_argument("output", type=Path, help="an .npy file; the classes go to NAME.truth.npy")
    parser.add_argument("--data", type=Path, required=True, help="the folder with mnist.npz")
    parser.add_argument("--rows", type=int, default=1_120_000)
    args = parser.parse_args()
    np.save(args.output.with_suffix(".truth.npy"), shifted_mnist(args.data, args.output, args.rows))


if __name__ == "__main__":
    main()
