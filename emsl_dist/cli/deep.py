"""`emsl deep`: train a network on a few labels and the graph's pseudo-labels."""

import argparse
import dataclasses

from emsl_dist.cli.label_options import add_label_options, label_options_from_args
from emsl_dist.cli.options import (
    Commands,
    add_cluster_options,
    add_output,
    add_seed,
    cluster,
    given,
    positive_int,
)
from emsl_dist.deep.recipe import METHODS, RECIPES, Recipe
from emsl_dist.errors import require


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "deep",
        help="label images by training a network on the graph's pseudo-labels",
        description="Train a network on the labels, then on pseudo-labels from a graph of its own "
        "features. After an interruption, the same command resumes.",
    )
    parser.add_argument(
        "images",
        nargs="+",
        metavar="IMAGES",
        help="image files, folders, archives or arrays, in any form that `emsl embed` reads",
    )
    parser.add_argument("labels", metavar="LABELS", help="a table of id,label")
    add_output(parser)
    parser.add_argument(
        "--model-dir",
        metavar="FOLDER",
        help="where the network and its checkpoint go (default: the output's name plus .model)",
    )
    parser.add_argument(
        "--key",
        metavar="NAME",
        help="the array of images to read from a .npz (default: images), or their column in a "
        "Parquet file",
    )
    parser.add_argument(
        "--size",
        type=positive_int,
        metavar="N",
        help="resize images to this many pixels a side (default: their own size, up to 32)",
    )
    parser.add_argument(
        "--channels",
        type=int,
        choices=(1, 3),
        help="1 for grey or 3 for colour (default: as the images are)",
    )
    parser.add_argument(
        "--scratch",
        metavar="FOLDER",
        help="a folder or URL that a --scheduler's workers share, so that they build the graphs "
        "as well as solve on them",
    )
    _add_training_options(parser)
    add_label_options(parser)
    add_cluster_options(parser)
    parser.set_defaults(handler=_deep)


def _add_training_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("training (the defaults shown are those of the cpu recipe)")
    group.add_argument(
        "--recipe",
        choices=RECIPES,
        default="cpu",
        help="the settings to start from; `paper` needs a GPU (default: cpu)",
    )
    group.add_argument(
        "--network",
        metavar="NAME",
        help="the network to train: small, cnn13, or package.module:factory for your own (default: "
        "small)",
    )
    group.add_argument(
        "--method",
        choices=METHODS,
        help="how the graph spreads the labels to make pseudo-labels (default: ems1l)",
    )
    for name, kind, text in (
        ("rounds", int, "how many times to make new pseudo-labels; 0 trains on the labels alone"),
        ("steps", int, "how many training steps to take in all"),
        ("batch_size", int, "how many images each step learns from"),
        ("learning_rate", float, "the peak learning rate"),
        ("augmentation", float, "the strength of random changes to images; 0 for none"),
    ):
        group.add_argument(
            f"--{name.replace('_', '-')}",
            type=kind,
            metavar="N" if kind is int else "X",
            help=f"{text} (default: {getattr(Recipe, name)})",
        )
    group.add_argument(
        "--flip",
        action=argparse.BooleanOptionalAction,
        help="also mirror images: good for photographs, wrong for digits (default: no)",
    )
    group.add_argument(
        "--device",
        help="the torch device to train on, such as cpu or cuda:1 (default: a CUDA GPU if there is "
        "one)",
    )
    add_seed(group, "the weights, batches, augmentation and graphs")


def _deep(args: argparse.Namespace) -> None:
    network, recipe = RECIPES[args.recipe]
    network = args.network or network
    settings = [field.name for field in dataclasses.fields(Recipe)]
    recipe = dataclasses.replace(recipe, **given(args, settings))

    folder = (args.model_dir or f"{args.output}.model").rstrip("/")
    scratch = args.scratch or (folder if args.workers else None)
    require("torch", "deep")
    require("safetensors", "deep")
    from emsl_dist.deep.workflow import Training, label_images

    training = Training(
        network, recipe, args.key, args.size, args.channels, args.device, args.seed, scratch
    )
    options = label_options_from_args(args)
    with cluster(args) as client:
        label_images(args.images, args.labels, args.output, folder, training, options, client)
