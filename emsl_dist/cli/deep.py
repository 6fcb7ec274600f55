"""`emsl deep`: train a network on a few labels and the graph's pseudo-labels."""

import argparse
import dataclasses
import logging
import os

from emsl_dist.cli.label_options import add_label_options, labels_from_args
from emsl_dist.cli.options import Commands, add_cluster_options, cluster, positive_int
from emsl_dist.deep.recipe import METHODS, RECIPES, Recipe
from emsl_dist.errors import InputError

logger = logging.getLogger("emsl_dist")

CHECKPOINT = "checkpoint.safetensors"


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "deep",
        help="label images by training a network on the graph's pseudo-labels",
        description="Train a network on the labels, then on pseudo-labels from a graph of its own "
        "features. After an interruption, the same command resumes.",
    )
    parser.add_argument("images", nargs="+", metavar="IMAGES", help="as for `emsl embed`")
    parser.add_argument("labels", metavar="LABELS", help="a table of id,label")
    parser.add_argument("-o", "--output", required=True, help="the table of predictions to write")
    parser.add_argument(
        "--model-dir",
        metavar="FOLDER",
        help="where the network and its checkpoint go (default: OUTPUT.model)",
    )
    parser.add_argument("--key", help="as for `emsl embed`")
    parser.add_argument(
        "--size",
        type=positive_int,
        help="resize images to this side (default: their own, up to 32)",
    )
    parser.add_argument(
        "--channels", type=int, choices=(1, 3), help="grey or colour (default: as the images are)"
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
    parser.set_defaults(handler=deep)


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
        help="small, cnn13, or package.module:factory for your own (default: small)",
    )
    group.add_argument("--method", choices=METHODS, help="the propagation (default: ems1l)")
    for name, kind, text in (
        ("rounds", int, "graphs to build; 0 trains on the labels alone"),
        ("steps", int, "optimiser steps in all"),
        ("batch_size", int, "images in a step"),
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
    group.add_argument("--device", help="such as cpu or cuda:1 (default: auto, a CUDA GPU if any)")
    group.add_argument("--seed", type=int, default=0, help="(default: %(default)s)")


def deep(args: argparse.Namespace) -> None:
    network, recipe = RECIPES[args.recipe]
    network = args.network or network
    given = {field.name: getattr(args, field.name, None) for field in dataclasses.fields(Recipe)}
    recipe = dataclasses.replace(recipe, **{k: v for k, v in given.items() if v is not None})

    import numpy as np

    from emsl_dist.deep import DeepEMS1L
    from emsl_dist.deep.images import choose_shape, read_pixels
    from emsl_dist.deep.saving import check_model_folder
    from emsl_dist.embedding.vision.images import open_images
    from emsl_dist.io.files import filesystem, locate
    from emsl_dist.io.predictions import write_predictions
    from emsl_dist.io.records import check_predictions_output, write_record

    source = open_images(args.images, args.key)
    ids = np.array(source.ids, np.dtypes.StringDType())
    labels = labels_from_args(args, args.labels, ids, len(source))
    if labels.multilabel:
        raise InputError(
            f"{args.labels} gives several labels an image, and `emsl deep` learns one. "
            "Use `emsl embed` and then `emsl run`."
        )
    check_predictions_output(args.output, [*args.images, args.labels])
    folder = os.fspath(args.model_dir or f"{args.output}.model").rstrip("/")
    check_model_folder(folder)
    pixels, readable = read_pixels(source, choose_shape(source, args.size, args.channels))

    checkpoint = f"{folder}/{CHECKPOINT}"
    with cluster(args) as client:
        model = DeepEMS1L(
            network,
            recipe,
            device=args.device,
            checkpoint=checkpoint,
            scratch=args.scratch or (folder if args.workers else None),
            client=client,
            random_state=args.seed,
        ).fit(pixels, labels.y[readable])
    classes = model.network_.classes = labels.classes[model.classes_].tolist()
    model.save(folder)
    scores = model.label_distributions_
    rows = (ids[readable], scores.argmax(axis=1), scores.max(axis=1), scores)
    fingerprint = write_predictions(args.output, classes, [rows])
    facts = {
        "images": [locate(path) for path in args.images],
        "labels": [locate(args.labels)],
        "classes": classes,
        "multilabel": False,
        "settings": {"network": network, "seed": args.seed, **dataclasses.asdict(recipe)},
    }
    write_record(args.output, facts, ids[labels.y >= 0], ["torch"], fingerprint)
    fs, inner = filesystem(checkpoint)
    fs.rm_file(inner)
    logger.info(
        "%s labels %s images. The network is in %s.", args.output, f"{len(scores):,}", folder
    )
    if not readable.all():
        logger.warning("warning: left out %s unreadable, named above.", f"{(~readable).sum():,}")
