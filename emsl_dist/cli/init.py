"""`emsl init`: make a project from raw data."""

import argparse

from emsl_dist.cli.embed import add_model_options
from emsl_dist.cli.graph import add_edges_option, add_graph_options
from emsl_dist.cli.options import Commands, add_cluster_options
from emsl_dist.cli.projects import connect

# The options of `Project.create` whose arguments have other names.
_RENAMED = {
    "text_column": "text_columns",
    "neighbors": "n_neighbors",
    "components": "n_components",
    "blocks": "n_blocks",
    "seed": "random_state",
    "keep_label": "keep_labels",
    "label_separator": "separator",
}
_SETUP = (
    *("id_column", "feature_columns", "impute", "model", "prefix", "size", "key", "network"),
    *("precision", "metric", "knn", "delimiter", "encoding", "quoting", "label_column"),
    *("unlabelled", "case_sensitive", "group_column", "no_groups", *_RENAMED),
)
_NOT_GIVEN = object()


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "init",
        help="make a project from a table of texts, images, features or edges",
        description="Make a project: embed the data if it must be, and build its graph. Run again, "
        "the same command resumes. With the data's new path, it points the project there.",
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
        "--classes", metavar="TABLE", help="a table of label and, if wished, description"
    )
    parser.add_argument(
        "--multilabel",
        action=argparse.BooleanOptionalAction,
        help="a sample may have several labels (default: yes if any is written A|B)",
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
    _add_table_options(parser)
    add_model_options(parser)
    add_graph_options(parser, can_overwrite=False)
    add_cluster_options(parser)
    # An option that is left out stays as the project has it.
    unset = dict.fromkeys(["neighbors", "metric", "knn", "seed", "precision"])
    parser.set_defaults(handler=_init, components=_NOT_GIVEN, **unset)


def _add_table_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("a table's columns")
    group.add_argument(
        "--feature-columns",
        action="append",
        metavar="NAMES",
        help="the columns to label by, or to use beside a text or an image, such as 'age,pc_*'; "
        "with --edges, none uses no column (default for a table with no text: all)",
    )
    group.add_argument(
        "--impute",
        choices=("median", "mean", "zero"),
        help="fill empty cells of numbers with this (default: a table's median)",
    )
    group.add_argument(
        "--label-column", metavar="NAME", help="the column of labels, or none (default: label)"
    )
    group.add_argument(
        "--unlabelled",
        action="append",
        metavar="MARK",
        help="a label that means no label, such as -1 or NA (may be repeated)",
    )
    group.add_argument(
        "--keep-label",
        action="append",
        metavar="NAME",
        help="treat this label as a class, although it looks like a missing value or a typo, such "
        "as Unknown; '*' for all labels (may be repeated)",
    )
    group.add_argument(
        "--label-separator", metavar="SIGN", help="what joins several labels in a cell, such as ';'"
    )
    group.add_argument(
        "--case-sensitive",
        action="store_true",
        default=None,
        help="treat labels such as a and A as different classes",
    )
    group.add_argument(
        "--group-column",
        metavar="NAME",
        help="the column of patients or the like (default: Patient ID)",
    )
    group.add_argument(
        "--no-groups",
        action="store_true",
        default=None,
        help="ignore any column of patients or other groups",
    )


def _init(args: argparse.Namespace) -> None:
    from emsl_dist.project.project import Project

    given = {name: getattr(args, name) for name in _SETUP}
    options = {
        _RENAMED.get(name, name): value
        for name, value in given.items()
        if value is not _NOT_GIVEN and value != []
    }
    project = Project.create(
        args.project,
        args.data or None,
        classes=args.classes,
        edges=args.edges,
        multilabel=args.multilabel,
        storage=args.storage,
        update=args.update,
        client=connect(args),
        device=args.device,
        **options,
    )
    print(project.info())
