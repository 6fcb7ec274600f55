"""The arguments of `emsl review`, which says how good a result is with no truth but the labels."""

from emsl_dist.cli.label_options import add_group_options, add_label_options
from emsl_dist.cli.options import Commands, add_cluster_options, deferred


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "review",
        help="estimate the accuracy, and find doubtful labels and unknown classes",
        description="Fit as `emsl propagate` does, and judge the result by labels that are held "
        "out. It needs no other truth, and changes nothing in the store.",
    )
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("labels", metavar="LABELS", nargs="+", help="tables of id,label")
    parser.add_argument("-o", "--output", metavar="FILE.html", help="write a self-contained page")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument(
        "--doubtful",
        metavar="TABLE",
        help="write the doubtful labels, to correct and pass back with --later-wins",
    )
    parser.add_argument(
        "--images", nargs="+", metavar="IMAGES", help="the samples' images, to show on the page"
    )
    parser.add_argument("--texts", metavar="TABLE", help="the samples' texts, to show on the page")
    parser.add_argument("--text-column", metavar="NAME", help="their column (default: text)")
    add_group_options(parser)
    add_label_options(parser)
    add_cluster_options(parser)
    parser.set_defaults(handler=deferred("emsl_dist.cli.handlers.review:review"))
