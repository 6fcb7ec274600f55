"""`emsl embed`: images or texts to features."""

import argparse
import logging

from emsl_dist.cli.options import (
    Commands,
    add_cluster_options,
    add_device_option,
    cluster,
    given,
    positive_int,
)
from emsl_dist.embedding import PRECISIONS, text, vision
from emsl_dist.embedding.embedder import Embedder
from emsl_dist.errors import counted

MODEL_OPTIONS = (
    "model",
    "precision",
    "id_column",
    "size",
    "key",
    "network",
    "text_columns",
    "prefix",
)
logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "embed",
        help="turn images or texts into features with a pretrained model",
        description="Turn images, or a table's texts, into features. An unreadable image is named "
        "and left out. Run again, the same command embeds only what is new or unfinished.",
    )
    parser.add_argument(
        "images",
        nargs="+",
        metavar="IMAGES|TABLE",
        help="folder trees or zip and tar archives of PNG, JPEG, TIFF or DICOM files; one "
        ".npy, .npz or zarr array or Parquet table of images; or, with --text-column, one table",
    )
    parser.add_argument(
        "-o", "--output", required=True, metavar="FEATURES", help="the zarr array to write"
    )
    add_model_options(parser)
    add_cluster_options(parser)
    parser.set_defaults(handler=_embed)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add --device and the `MODEL_OPTIONS`, which are keywords of `Embedder`."""
    parser.add_argument(
        "--model",
        metavar="NAME",
        help="a Hugging Face name or a model's folder; for images also a folder saved by "
        f"`emsl deep`, or `pixels`, which needs no torch (default: {vision.DEFAULT_MODEL}, "
        f"or for texts {text.DEFAULT_MODEL})",
    )
    add_device_option(parser)
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        help="the model's arithmetic (default: auto, which uses bfloat16 or integers where they "
        "are faster and give nearly the same features)",
    )
    parser.add_argument(
        "--id-column",
        metavar="NAME",
        help="a table's column of ids, or none for row numbers (default: id, if there is one)",
    )
    images = parser.add_argument_group("images")
    images.add_argument(
        "--size",
        type=positive_int,
        metavar="N",
        help="resize images to this many pixels a side (default: the model's own size)",
    )
    images.add_argument(
        "--key",
        metavar="NAME",
        help="the array of images in a .npz (default: images), or their column in Parquet",
    )
    images.add_argument(
        "--network",
        metavar="MODULE:FACTORY",
        help="the code of a custom network that `emsl deep` trained",
    )
    texts = parser.add_argument_group("texts")
    texts.add_argument(
        "--text-column",
        dest="text_columns",
        action="append",
        metavar="NAME",
        help="the table's column of texts; repeat it to join several",
    )
    texts.add_argument(
        "--prefix",
        metavar="TEXT",
        help="put this before each text, as E5 models want 'query: ' (default: the model's own)",
    )


def _embed(args: argparse.Namespace) -> None:
    from emsl_dist.embedding import entry

    embedder = Embedder("texts" if args.text_columns else "images", **given(args, MODEL_OPTIONS))
    with cluster(args) as client:
        done = entry.embed(args.images, args.output, embedder, client, args.device)
    rows, width = counted(done.n_rows, embedder.kind[:-1]), counted(done.n_features, "feature")
    logger.info("%s holds %s, with %s each.", args.output, rows, width)
    if done.skipped:
        logger.warning(
            "warning: left out %s, named above and in the array's `skipped` attribute.",
            counted(len(done.skipped), "unreadable image"),
        )
