"""`emsl embed`: images to features."""

import argparse
import logging

from emsl_dist.cli.options import Commands, add_cluster_options, cluster, positive_int
from emsl_dist.vision import DEFAULT_MODEL

logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "embed",
        help="turn images into features with a pretrained model",
        description="Turn images into features. An unreadable image is named and left out. "
        "After an interruption, the same command resumes.",
    )
    parser.add_argument(
        "images",
        nargs="+",
        metavar="IMAGES",
        help="folder trees or zip and tar archives of PNG, JPEG, TIFF or DICOM files; "
        "or one .npy, .npz or zarr array",
    )
    parser.add_argument("-o", "--output", required=True, help="the zarr array to write")
    parser.add_argument(
        "--model",
        default=DEFAULT_MODEL,
        metavar="NAME",
        help="a Hugging Face name, a model's folder, a folder saved by `emsl deep`, or `pixels`, "
        "which needs no torch (default: %(default)s)",
    )
    parser.add_argument(
        "--size", type=positive_int, help="resize images to this side (default: the model's own)"
    )
    parser.add_argument("--key", help="the array to read from a .npz (default: images)")
    parser.add_argument(
        "--network",
        metavar="MODULE:FACTORY",
        help="the code of a custom network that `emsl deep` trained",
    )
    add_cluster_options(parser)
    parser.set_defaults(handler=embed)


def embed(args: argparse.Namespace) -> None:
    from emsl_dist.vision.embed import EmbedJob

    job = EmbedJob(
        args.images, args.output, args.model, size=args.size, key=args.key, network=args.network
    )
    with cluster(args) as client:
        n_images, n_features, skipped = job.run(client)
    logger.info("%s holds %s images x %s features.", args.output, f"{n_images:,}", n_features)
    if skipped:
        logger.warning(
            "warning: left out %s unreadable, named above and in the array's `skipped` attribute.",
            f"{len(skipped):,}",
        )
