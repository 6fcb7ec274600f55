"""`emsl audit` and `emsl certify`, which check predictions on a random sample."""

import argparse
import logging
from typing import TYPE_CHECKING

from emsl_dist.cli.evaluate import (
    add_predictions_argument,
    prediction_inputs,
    predictions_from_args,
)
from emsl_dist.cli.label_options import add_label_options, given_label_options
from emsl_dist.cli.options import (
    Commands,
    add_cluster_options,
    add_json,
    add_output,
    add_seed,
    positive_int,
    print_result,
)
from emsl_dist.cli.projects import project_at, require
from emsl_dist.errors import InputError, counted

if TYPE_CHECKING:
    from emsl_dist.checking.audit.pooled import Certification

logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    audit = commands.add_parser(
        "audit",
        help="draw random samples for a person to label, to check the predictions",
        description="Write the ids of random samples and an empty label column. The predictions "
        "are not shown. Run it again with a larger -n to add samples; answers are kept.",
    )
    add_predictions_argument(audit)
    audit.add_argument(
        "-n", type=positive_int, default=300, help="how many samples to draw (default: 300)"
    )
    audit.add_argument(
        "--class",
        dest="of_class",
        metavar="CLASS",
        help="check one class or finding, however rare: the sample is stratified by its score, so "
        "that `emsl certify` can give its precision, recall and count",
    )
    add_output(audit)
    add_seed(audit, "the random draw")
    _add_group_options(audit, "draw whole groups, such as patients, from this table")
    add_label_options(audit)
    add_cluster_options(audit)
    audit.set_defaults(handler=_audit)

    certify = commands.add_parser(
        "certify",
        help="accept the predictions whose precision an audit guarantees",
        description="Print the accuracy with a 95 % interval, and mark as many rows `accepted` as "
        "have the precision asked for, with 95 % confidence. After `emsl audit --class`, print "
        "that class's precision, recall and count.",
    )
    add_predictions_argument(certify)
    certify.add_argument(
        "audit",
        metavar="AUDIT",
        nargs="?",
        help="the table of `emsl audit`, filled in; leave it out if the project has those answers",
    )
    certify.add_argument(
        "--precision",
        type=float,
        default=0.95,
        metavar="SHARE",
        help="the least share of accepted rows that must be right (default: 0.95)",
    )
    certify.add_argument(
        "-o", "--output", metavar="TABLE", help="write the predictions with a column `accepted`"
    )
    add_json(certify)
    certify.add_argument(
        "--reuse",
        action="store_true",
        help="use an audit that was drawn for other predictions of the same samples; in a project, "
        "certify the audited fit although it is out of date",
    )
    certify.add_argument(
        "--random-sample",
        action="store_true",
        help="AUDIT is not from `emsl audit`: you drew its rows at random from the predictions",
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
        help="like --best-f1, but choose thresholds that find this share of each finding's cases",
    )
    _add_group_options(certify, "the table of groups, if the audit is of whole groups")
    add_label_options(certify)
    certify.set_defaults(handler=_certify)


def _add_group_options(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument("--groups", metavar="TABLE", help=purpose)
    parser.add_argument(
        "--group-column",
        metavar="NAME",
        help="the column of --groups that names each sample's group (default: Patient ID)",
    )


def _audit(args: argparse.Namespace) -> None:
    from emsl_dist.checking.audit.blank_table import read_audit_groups, write_audit
    from emsl_dist.io.files import check_writable

    if args.only:
        raise InputError("An audit is drawn from all the predictions. Drop --only.")
    if args.group_column and not args.groups:
        raise InputError("--group-column names a column of --groups TABLE. Give that table too.")
    if project := project_at(args.predictions, args, ["given", "none_given"]):
        drawing = {"seed": args.seed, "groups": args.groups} | given_label_options(args)
        if args.of_class is not None:
            drawing["of_class"] = args.of_class
        n_drawn = project.write_audit(args.output, args.n, **drawing)
    else:
        check_writable(args.output, [*prediction_inputs(args), args.groups])
        origin = predictions_from_args(args)
        groups = read_audit_groups(origin, args.groups, required=True) if args.groups else None
        n_drawn = len(write_audit(origin, args.output, args.n, args.seed, groups, args.of_class))
    logger.info(
        "Drew %s; wrote %s. Fill in its labels from the top, without looking at the "
        "predictions, and pass it to `emsl certify`.",
        counted(n_drawn, "sample"),
        args.output,
    )


def _certify(args: argparse.Namespace) -> None:
    for_files = ["given", "none_given", "random_sample", "groups"]
    if project := project_at(args.predictions, args, for_files):
        options = {name: getattr(args, name) for name in ("sensitivity", "best_f1", "reuse")}
        options |= given_label_options(args)
        result = project.write_certified(args.output, args.audit, args.precision, **options)
    else:
        require(args.audit, "AUDIT", args.predictions)
        result = _certify_files(args)
    if args.output:
        logger.info("Wrote %s", args.output)
    print_result(args, result.figures, "\n".join(result.lines))


def _certify_files(args: argparse.Namespace) -> "Certification":
    from emsl_dist.checking.audit.filled_table import certify_table
    from emsl_dist.checking.audit.pooled import check_settings, write_certified
    from emsl_dist.checking.audit.sample import AuditRecord
    from emsl_dist.io.records import check_predictions_output

    check_settings(args.precision, args.sensitivity)
    if args.output:
        inputs = [*prediction_inputs(args), args.groups, args.audit, AuditRecord.path(args.audit)]
        check_predictions_output(args.output, inputs)
    origin = predictions_from_args(args)
    result = certify_table(
        origin,
        args.audit,
        args.precision,
        sensitivity=args.sensitivity,
        best_f1=args.best_f1,
        groups_table=args.groups,
        reuse=args.reuse,
        random_sample=args.random_sample,
    )
    if args.output:
        write_certified(origin.table, result, args.output, origin.given, origin.record)
    return result
