"""`emsl embed`: images or texts to features."""

import argparse
import logging

from emsl_dist.cli.options import Commands, add_cluster_options, cluster, positive_int
from emsl_dist.embedding import PRECISIONS, text, vision
from emsl_dist.embedding.embedder import Embedder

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
    parser.add_argument("-o", "--output", required=True, help="the zarr array to write")
    add_model_options(parser)
    add_cluster_options(parser)
    parser.set_defaults(handler=embed)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that make an `Embedder`, and --device."""
    parser.add_argument(
        "--model",
        metavar="NAME",
        help="a Hugging Face name or a model's folder; for images also a folder saved by "
        f"`emsl deep`, or `pixels`, which needs no torch (default: {vision.DEFAULT_MODEL}, "
        f"or for texts {text.DEFAULT_MODEL})",
    )
    parser.add_argument(
        "--device",
        default="auto",
        help="auto, cpu, cuda, cuda:N or mps (default: auto, a GPU if there is one)",
    )
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        default="auto",
        help="auto takes bfloat16 or small integers where those are quicker (default: auto)",
    )
    images = parser.add_argument_group("images")
    images.add_argument(
        "--size", type=positive_int, help="resize images to this side (default: the model's own)"
    )
    images.add_argument(
        "--key", help="the array to read from a .npz (default: images), or a Parquet column"
    )
    images.add_argument(
        "--network",
        metavar="MODULE:FACTORY",
        help="the code of a custom network that `emsl deep` trained",
    )
    texts = parser.add_argument_group("texts")
    texts.add_argument(
        "--text-column",
        action="append",
        default=[],
        metavar="NAME",
        help="the table's column of texts; repeat it to join several",
    )
    texts.add_argument(
        "--id-column", metavar="NAME", help="its column of ids (default: id, or row numbers)"
    )
    texts.add_argument(
        "--prefix",
        metavar="TEXT",
        help="put this before each text, as E5 models want 'query: ' (default: the model's own)",
    )


def embed(args: argparse.Namespace) -> None:
    from emsl_dist.embedding import entry

    embedder = Embedder(
        "texts" if args.text_column else "images",
        args.model,
        text_columns=args.text_column,
        id_column=args.id_column,
        prefix=args.prefix,
        size=args.size,
        key=args.key,
        network=args.network,
        precision=args.precision,
    )
    with cluster(args) as client:
        done = entry.embed(args.images, args.output, embedder, client, args.device)
    rows = f"{done.n_rows:,} {embedder.kind}"
    logger.info("%s holds %s x %s features.", args.output, rows, done.n_features)
    if done.skipped:
        logger.warning(
            "warning: left out %s unreadable, named above and in the array's `skipped` attribute.",
            f"{len(done.skipped):,}",
        )
