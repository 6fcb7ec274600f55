"""The arguments of `emsl audit` and `emsl certify`, which check predictions on a random sample."""

import argparse

from emsl_dist.cli.evaluate import add_predictions_argument
from emsl_dist.cli.label_options import add_label_options
from emsl_dist.cli.options import Commands, add_output, deferred, positive_int


def register(commands: Commands) -> None:
    audit = commands.add_parser(
        "audit",
        help="draw random samples for a person to label, to check the predictions",
        description="Write the ids of random samples and an empty label column. The predictions "
        "are not shown. Run it again with a larger -n to add samples; answers are kept.",
    )
    add_predictions_argument(audit)
    audit.add_argument("-n", type=positive_int, default=300, help="samples (default: 300)")
    add_output(audit)
    audit.add_argument("--seed", type=int, default=0, help="seed of the draw")
    _add_group_options(audit, "draw whole groups, such as patients, from this table")
    add_label_options(audit)
    audit.set_defaults(handler=deferred("emsl_dist.cli.handlers.audit:audit"))

    certify = commands.add_parser(
        "certify",
        help="accept the predictions that an audit can vouch for",
        description="Print the accuracy with a 95 % interval, and mark as many rows `accepted` as "
        "have the precision asked for, with 95 % confidence.",
    )
    add_predictions_argument(certify)
    certify.add_argument("audit", metavar="AUDIT", help="the table of `emsl audit`, filled in")
    certify.add_argument(
        "--precision",
        type=float,
        default=0.95,
        metavar="SHARE",
        help="the least share of accepted rows that must be right (default: 0.95)",
    )
    certify.add_argument("-o", "--output", help="write the predictions with a column `accepted`")
    certify.add_argument("--json", action="store_true", help="print the figures as JSON")
    certify.add_argument(
        "--reuse",
        action="store_true",
        help="use an audit that was drawn for other predictions of the same samples",
    )
    tuning = certify.add_mutually_exclusive_group()
    tuning.add_argument(
        "--best-f1",
        action="store_true",
        help="with several labels a sample: choose each finding's threshold from the audit, and "
        "add the column `tuned_label`",
    )
    tuning.add_argument(
        "--sensitivity",
        type=float,
        metavar="SHARE",
        help="the same, with thresholds that find this share of each finding's cases",
    )
    _add_group_options(certify, "the table of groups, if the audit is of whole groups")
    add_label_options(certify)
    certify.set_defaults(handler=deferred("emsl_dist.cli.handlers.audit:certify"))


def _add_group_options(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument("--groups", metavar="TABLE", help=purpose)
    parser.add_argument(
        "--group-column", metavar="NAME", help="the column of groups (default: Patient ID)"
    )
