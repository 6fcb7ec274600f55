"""The speed of `emsl embed` on images, and on texts beside sentence-transformers.

    python -m benchmarks.embedding images IMAGES
    python -m benchmarks.embedding archives IMAGES   # as NIH's tars of PNGs
    python -m benchmarks.embedding profile IMAGES
    python -m benchmarks.embedding auc IMAGES --data DIR --exact FEATURES
    python -m benchmarks.embedding texts TABLE [--model NAME]
    python -m benchmarks.embedding models TABLE NAME...

Each writes benchmarks/results/embedding-PART.md. Rates leave out imports and the loading of the
model. TABLE has the columns `text` and `label`.
"""

import argparse
import io
import random
import shutil
import tarfile
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from timeit import timeit
from unittest import mock

import numpy as np
import pandas as pd
import zarr
from PIL import Image

from benchmarks.report import print_table, results
from emsl_dist.embedding import Compute, text, vision
from emsl_dist.embedding.vision.decode import decode, resize
from emsl_dist.embedding.vision.images import open_images
from emsl_dist.vision.embed import EmbedJob

N_RUNS = 3
N_ADDED = 100


def write_tar(location: str, count: int, path: Path, as_nih: bool) -> None:
    """Evenly spaced images, as JPEG or, as NIH ships them, as grey PNGs of 1,024 pixels.

    Enlarged pictures get a little noise, which brings the files to NIH's size of about 400 kB.
    """
    source, rng = open_images(location), np.random.default_rng(0)
    chosen = source.select(np.linspace(0, len(source) - 1, count).astype(int))
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for row, image in enumerate(chosen.read()):
            if as_nih:
                large = resize(image, (1024, 1024, 1))[..., 0] + rng.normal(0, 0.9, (1024, 1024))
                image = Image.fromarray(large.round().clip(0, 255).astype(np.uint8))
            options = {"compress_type": 3} if as_nih else {"quality": 95}  # run lengths: quick
            image.save(file := io.BytesIO(), "PNG" if as_nih else "JPEG", **options)
            member = tarfile.TarInfo(f"{row:06}.{'png' if as_nih else 'jpg'}")
            member.size = file.tell()
            archive.addfile(member, io.BytesIO(file.getvalue()))


def print_cosines(a: np.ndarray, b: np.ndarray) -> None:
    a, b = a.astype(float), b.astype(float)
    cosines = np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b))
    print(f"Cosine between the two: mean {cosines.mean():.5f}, least {cosines.min():.5f}.\n")


def read(path: Path | str) -> np.ndarray:
    return zarr.open_array(path, mode="r")[:]


def take_turns(peer: str, count: int, theirs: Callable, ours: Callable) -> None:
    """Each is called with the number of its turn."""
    seconds = np.array(
        [[timeit(partial(run, turn), number=1) for run in (theirs, ours)] for turn in range(N_RUNS)]
    )
    table = np.column_stack([count / seconds, seconds[:, 0] / seconds[:, 1]])
    names = [*range(1, N_RUNS + 1), "Median"]
    rows = zip(names, [*table, np.median(table, axis=0)], strict=True)
    header = ["Pair", f"{peer}, a second", "emsl embed, a second", "Ratio"]
    print_table(header, ([name, *(f"{x:.2f}" for x in row)] for name, row in rows))


def images(args: argparse.Namespace, folder: Path, as_nih: bool = False) -> None:
    first, archive = folder / "first.tar.gz", folder / "images.tar.gz"
    write_tar(args.images, 1, first, as_nih)
    write_tar(args.images, args.count, archive, as_nih)
    print(f"{args.count} images of {archive.stat().st_size / args.count / 1e3:.0f} kB.\n")
    EmbedJob(first, folder / "first.zarr").run()  # loads the model

    def embed(turn: int) -> None:
        EmbedJob(archive, folder / f"{turn}.zarr").run()

    rates = [args.count / timeit(partial(embed, turn), number=1) for turn in range(N_RUNS)]
    rows = zip([*range(1, N_RUNS + 1), "Median"], [*rates, np.median(rates)], strict=True)
    print_table(["Run", "emsl embed, a second"], ([name, f"{rate:.2f}"] for name, rate in rows))


def archives(args: argparse.Namespace, folder: Path) -> None:
    images(args, folder, as_nih=True)


def auc(args: argparse.Namespace, folder: Path) -> None:
    """Embed a zip of X-rays in two sittings, and classify from those features and exact ones."""
    from benchmarks import xray
    from emsl_dist.embedding.vision import job as embed

    shutil.unpack_archive(args.images, folder / "all")
    paths = sorted((folder / "all").rglob("*.jpg"))
    late = set(random.Random(0).sample(paths, N_ADDED))
    (folder / "images").mkdir()
    for sitting in (set(paths) - late, late):
        for path in sitting:
            path.rename(folder / "images" / path.name)
        with mock.patch.object(embed, "_embed", wraps=embed._embed) as task:
            EmbedJob(folder / "images", folder / "x.zarr").run()
        n_embedded = sum(len(call.args[2]) for call in task.call_args_list)
        print(f"Added {len(sitting):,} images, and {n_embedded:,} were embedded.\n")
    assert (read(folder / "x.zarr/ids") == read(f"{args.exact}/ids")).all()
    print_cosines(read(args.exact), read(folder / "x.zarr"))
    shares, tables = [5, 20], []
    for number, features in enumerate([args.exact, str(folder / "x.zarr")]):
        protocol = {"split": "random", "draws": 5, "shares": shares, "quick": True}
        settings = argparse.Namespace(data=args.data, features=features, **protocol)
        (table,) = xray.run(settings, str(folder / f"{number}.zarr")).values()
        tables.append(table.mean(axis=0))
    rows = zip(["Exact", "Default", "Difference"], [*tables, tables[1] - tables[0]], strict=True)
    header = ["Mean AUC over 5 draws", *(f"{share} % of patients labelled" for share in shares)]
    print_table(header, ([name, *(f"{x:.4f}" for x in row)] for name, row in rows))


def profile(args: argparse.Namespace, folder: Path) -> None:
    """One core's time for an image of NIH's kind."""
    from emsl_dist.embedding.vision.files import _read_bytes
    from emsl_dist.embedding.vision.models import find_model, load_encoder

    write_tar(args.images, args.count, folder / "images.tar.gz", as_nih=True)
    rows = []

    def step(name: str, work: Callable[[], object]) -> object:
        start = time.process_time()
        result = work()
        rows.append([name, f"{1e3 * (time.process_time() - start) / args.count:.1f}"])
        return result

    source = step("List", lambda: open_images(folder / "images.tar.gz"))
    files = step("Read", lambda: list(map(_read_bytes, source.files)))
    pictures = step("Decode", lambda: list(map(decode, files)))
    pixels = step("Resize", lambda: np.stack([resize(x, (224, 224, 3), 2) for x in pictures]))
    for precision in ("float32", "auto"):
        encoder = load_encoder(find_model(vision.DEFAULT_MODEL, source), Compute("cpu", precision))
        batches = np.array_split(pixels, max(args.count // encoder.batch_size(), 1))
        with encoder.at_work():
            encoder.embed(batches[0])
            step(f"Model, {precision}", lambda e=encoder, b=batches: list(map(e.embed, b)))
    print_table(["Step", "CPU ms an image"], rows)


def texts(args: argparse.Namespace, folder: Path) -> None:
    from sentence_transformers import SentenceTransformer

    from emsl_dist.text.embed import TextEmbedJob

    table = pd.read_csv(args.table).drop_duplicates("text").sample(args.count, random_state=0)
    table.to_csv(folder / "texts.csv", index=False)
    table[:8].to_csv(folder / "first.csv", index=False)

    def ours(turn: object, name: str = "texts") -> None:
        output = folder / f"{turn}.zarr"
        TextEmbedJob(folder / f"{name}.csv", output, args.model, text_column="text").run()

    model, features = SentenceTransformer(args.model), []
    model.encode(table["text"][:8].tolist())
    ours("first", "first")

    def theirs(_: int) -> None:
        features.append(model.encode(table["text"].tolist()))

    print(f"{args.count:,} texts, with `{args.model}`.\n")
    take_turns("sentence-transformers", args.count, theirs, ours)
    print_cosines(features[0], read(folder / "0.zarr"))


def models(args: argparse.Namespace, folder: Path) -> None:
    """How often a text's nearest neighbour has another label, and what each model costs."""
    from emsl_dist.embedding.text.models import find_text_model, load_text_encoder

    table = pd.read_csv(args.table).drop_duplicates("text").sample(args.count, random_state=0)
    labels, rows = table["label"].to_numpy(), []
    for name in args.names:
        model = find_text_model(name, "query: " if "/e5-" in name else None)
        encoder, start = load_text_encoder(model, Compute("cpu")), time.process_time()
        features, _ = encoder.embed(table["text"].tolist())
        cost = 1e3 * (time.process_time() - start) / args.count
        features /= np.linalg.norm(features, axis=1, keepdims=True)
        nearest = (features @ features.T - 2 * np.eye(args.count)).argmax(axis=1)
        rows.append([name, f"{100 * np.mean(labels[nearest] != labels):.1f}", f"{cost:.1f}"])
    print_table(["Model", "Error of the nearest neighbour, %", "CPU ms a text"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands, parsers = parser.add_subparsers(required=True), {}
    for run, source, count in [
        (images, "images", 256),
        (archives, "images", 256),
        (profile, "images", 32),
        (auc, "images", None),
        (texts, "table", 4000),
        (models, "table", 1500),
    ]:
        parsers[run] = commands.add_parser(run.__name__)
        parsers[run].add_argument(source)
        if count:
            parsers[run].add_argument("--count", type=int, default=count)
        parsers[run].set_defaults(run=run)
    parsers[auc].add_argument("--data", type=Path, required=True)
    parsers[auc].add_argument("--exact", required=True, help="features embedded in float32")
    parsers[texts].add_argument("--model", default=text.DEFAULT_MODEL)
    parsers[models].add_argument("names", nargs="+")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, results(f"embedding-{args.run.__name__}"):
        args.run(args, Path(folder))


if __name__ == "__main__":
    main()
