"""`emsl init`: make a project from raw data."""

import argparse

from emsl_dist.cli.embed import MODEL_OPTIONS, add_model_options
from emsl_dist.cli.feature_options import add_impute_option
from emsl_dist.cli.graph import add_edges_option, add_graph_options, given_graph_options
from emsl_dist.cli.label_options import (
    add_group_options,
    add_label_cell_options,
    given_label_options,
)
from emsl_dist.cli.options import Commands, add_cluster_options, given
from emsl_dist.cli.projects import connect
from emsl_dist.cli.table_options import TABLE_OPTIONS


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "init",
        help="make a project from a table of texts, images, features or edges",
        description="Make a project: embed any texts or images, and build the graph. After an "
        "interruption, the same command resumes. If the data has moved, run it with the new path.",
    )
    parser.add_argument("project", metavar="PROJECT", help="a new folder, such as tickets.emsl")
    parser.add_argument(
        "data",
        nargs="*",
        metavar="DATA",
        help="a table, features, or folders and archives of images; a column `label` is imported",
    )
    add_edges_option(parser)
    parser.add_argument(
        "--classes",
        metavar="TABLE",
        help="a table of the classes, with the column label and optionally description",
    )
    parser.add_argument(
        "--storage",
        metavar="FOLDER|URL",
        help="keep the features, the graph and the fits here, where a cluster's workers reach them",
    )
    parser.add_argument(
        "--update",
        action="store_true",
        help="read the data again, or take this DATA or these options instead; answers are kept",
    )
    _add_column_options(parser)
    add_group_options(parser)
    add_model_options(parser)
    add_graph_options(parser, can_overwrite=False)
    add_cluster_options(parser)
    parser.set_defaults(handler=_init)


def _add_column_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("a table's columns")
    group.add_argument(
        "--feature-columns",
        action="append",
        metavar="NAMES",
        help="the columns to label by, or to use beside a text or an image, such as 'age,pc_*'; "
        "with --edges, none uses no column (default for a table with no text: all)",
    )
    add_impute_option(group)
    group.add_argument(
        "--label-column", metavar="NAME", help="the column of labels, or none (default: label)"
    )
    add_label_cell_options(group)


def _init(args: argparse.Namespace) -> None:
    from emsl_dist.project.project import Project

    # An option that is left out stays as the project has it.
    options = given(args, [*MODEL_OPTIONS, *TABLE_OPTIONS, "feature_columns", "impute"])
    options |= given_graph_options(args) | given_label_options(args)
    project = Project.create(
        args.project,
        args.data or None,
        classes=args.classes,
        edges=args.edges,
        storage=args.storage,
        update=args.update,
        client=connect(args),
        device=args.device,
        **options,
    )
    print(project.info())
