"""`emsl embed`: images or texts to features."""

import argparse
import logging

from emsl_dist.cli.options import Commands, add_cluster_options, cluster, positive_int
from emsl_dist.embedding import PRECISIONS, text, vision
from emsl_dist.errors import InputError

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
        help="folder trees or zip and tar archives of PNG, JPEG, TIFF or DICOM files; "
        "one .npy, .npz or zarr array of images; or, with --text-column, one table",
    )
    parser.add_argument("-o", "--output", required=True, help="the zarr array to write")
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
    images.add_argument("--key", help="the array to read from a .npz (default: images)")
    images.add_argument(
        "--network",
        metavar="MODULE:FACTORY",
        help="the code of a custom network that `emsl deep` trained",
    )
    texts = parser.add_argument_group("texts")
    texts.add_argument("--text-column", metavar="NAME", help="the table's column of texts")
    texts.add_argument(
        "--id-column", metavar="NAME", help="its column of ids (default: id, or row numbers)"
    )
    texts.add_argument(
        "--prefix",
        metavar="TEXT",
        help="put this before each text, as E5 models want 'query: ' (default: the model's own)",
    )
    add_cluster_options(parser)
    parser.set_defaults(handler=embed)


def embed(args: argparse.Namespace) -> None:
    if args.text_column is None:
        _refuse(args, ("id_column", "prefix"), "is for a table of texts: add --text-column.")
        _embed_images(args)
    else:
        _refuse(args, ("size", "key", "network"), "is for images, and --text-column for texts.")
        _embed_texts(args)


def _refuse(args: argparse.Namespace, options: tuple[str, ...], reason: str) -> None:
    for option in options:
        if getattr(args, option) is not None:
            raise InputError(f"--{option.replace('_', '-')} {reason}")


def _embed_images(args: argparse.Namespace) -> None:
    from emsl_dist.vision.embed import EmbedJob

    job = EmbedJob(
        args.images,
        args.output,
        args.model or vision.DEFAULT_MODEL,
        size=args.size,
        key=args.key,
        network=args.network,
        device=args.device,
        precision=args.precision,
    )
    with cluster(args) as client:
        n_images, n_features, skipped = job.run(client)
    logger.info("%s holds %s images x %s features.", args.output, f"{n_images:,}", n_features)
    if skipped:
        logger.warning(
            "warning: left out %s unreadable, named above and in the array's `skipped` attribute.",
            f"{len(skipped):,}",
        )


def _embed_texts(args: argparse.Namespace) -> None:
    if len(args.images) > 1:
        raise InputError("Give one table of texts. Several Parquet parts go as their folder.")
    from emsl_dist.text.embed import TextEmbedJob

    job = TextEmbedJob(
        args.images[0],
        args.output,
        args.model or text.DEFAULT_MODEL,
        text_column=args.text_column,
        id_column=args.id_column,
        prefix=args.prefix,
        device=args.device,
        precision=args.precision,
    )
    with cluster(args) as client:
        done = job.run(client)
    logger.info(
        "%s holds %s texts x %s features.", args.output, f"{done.n_texts:,}", done.n_features
    )
