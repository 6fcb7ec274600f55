"""The speed of `emsl embed` beside another version of it, and beside sentence-transformers.

    python -m benchmarks.embedding images IMAGES --baseline CHECKOUT [--count 256] [--nih-tar]
    python -m benchmarks.embedding texts TABLE [--count 4000] [--model NAME]
    python -m benchmarks.embedding profile IMAGES [--count 32]
    python -m benchmarks.embedding models TABLE NAME...

Rates leave out imports and the loading of the model. TABLE has the columns `text` and `label`.
"""

import argparse
import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import zarr
from PIL import Image

from benchmarks.report import print_table
from emsl_dist import text, vision
from emsl_dist.embedding import Compute
from emsl_dist.vision.decode import decode, resize
from emsl_dist.vision.images import open_images

ROOT = Path(__file__).parents[1]
# Uses only what every version has. The first job loads the model.
TIMED_JOB = """
import sys, time
from emsl_dist.vision.embed import EmbedJob
first, images, output = sys.argv[1:]
EmbedJob(first, output + ".first").run()
wall, cpu = time.perf_counter(), time.process_time()
EmbedJob(images, output).run()
print(time.perf_counter() - wall, time.process_time() - cpu)
"""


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


def least_cosine(a: np.ndarray, b: np.ndarray) -> str:
    a, b = a.astype(float), b.astype(float)
    return f"{np.min(np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b))):.6f}"


def timed(work: Callable[[], object]) -> list[float]:
    """Seconds by the clock, and of CPU time."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return [time.perf_counter() - wall, time.process_time() - cpu]


def compare(peer: str, count: int, seconds: list[list[float]], features: list[np.ndarray]) -> None:
    """On a busy machine only the CPU times can be compared."""
    rows = [
        [unit, f"{count / theirs:.1f}", f"{count / ours:.1f}", f"{theirs / ours:.2f}"]
        for unit, theirs, ours in zip(["second", "CPU second"], *seconds, strict=True)
    ]
    print_table(["Samples a", peer, "emsl embed", "Ratio"], rows)
    print("Least cosine between the two:", least_cosine(*features))


def images(args: argparse.Namespace, folder: Path) -> None:
    first, archive = folder / "first.tar.gz", folder / "images.tar.gz"
    write_tar(args.images, 1, first, args.nih_tar)
    write_tar(args.images, args.count, archive, args.nih_tar)
    seconds, features = [], []
    for number, checkout in enumerate([args.baseline.resolve(), ROOT]):
        command = [sys.executable, "-c", TIMED_JOB, first, archive, folder / f"{number}.zarr"]
        environment = os.environ | {"PYTHONPATH": str(checkout)}
        printed = subprocess.check_output(command, cwd=checkout, env=environment)
        seconds.append(list(map(float, printed.split())))
        features.append(zarr.open_array(folder / f"{number}.zarr", mode="r")[:])
    print(f"{args.count} images of {archive.stat().st_size / args.count / 1e3:.0f} kB")
    compare("Baseline", args.count, seconds, features)


def profile(args: argparse.Namespace, folder: Path) -> None:
    """One core's time for an image of NIH's kind."""
    from emsl_dist.vision.files import _read_bytes
    from emsl_dist.vision.models import find_model, load_encoder

    write_tar(args.images, args.count, folder / "images.tar.gz", as_nih=True)
    rows = []

    def step(name: str, work: Callable[[], object]) -> object:
        start = time.process_time()
        result = work()
        rows.append([name, f"{1e3 * (time.process_time() - start) / args.count:.1f}"])
        return result

    source = step("List", lambda: open_images(folder / "images.tar.gz", checksums=True))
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

    def ours(name: str) -> None:
        output = folder / f"{name}.zarr"
        TextEmbedJob(folder / f"{name}.csv", output, args.model, text_column="text").run()

    model, features = SentenceTransformer(args.model), []
    model.encode(table["text"][:8].tolist())
    ours("first")
    theirs = timed(lambda: features.append(model.encode(table["text"].tolist())))
    seconds = [theirs, timed(lambda: ours("texts"))]
    features.append(zarr.open_array(folder / "texts.zarr", mode="r")[:])
    compare("sentence-transformers", args.count, seconds, features)


def models(args: argparse.Namespace, folder: Path) -> None:
    """How often a text's nearest neighbour has another label, and what each model costs."""
    from emsl_dist.text.models import find_text_model, load_text_encoder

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
        (profile, "images", 32),
        (texts, "table", 4000),
        (models, "table", 1500),
    ]:
        parsers[run] = commands.add_parser(run.__name__)
        parsers[run].add_argument(source)
        parsers[run].add_argument("--count", type=int, default=count)
        parsers[run].set_defaults(run=run)
    parsers[images].add_argument("--baseline", type=Path, required=True, metavar="CHECKOUT")
    parsers[images].add_argument("--nih-tar", action="store_true", help="as 1,024-pixel PNGs")
    parsers[texts].add_argument("--model", default=text.DEFAULT_MODEL)
    parsers[models].add_argument("names", nargs="+")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        args.run(args, Path(folder))


if __name__ == "__main__":
    main()
