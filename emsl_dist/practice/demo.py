"""The demo: from picture files and class names to a checked table."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from distributed import Client
from sklearn.datasets import load_digits

from emsl_dist.estimators.auto import AutoLabeller
from emsl_dist.practice.digits import PICTURES
from emsl_dist.practice.files import TRUTH, answered, write_set
from emsl_dist.project.project import Project

_N_QUESTIONS, _N_AUDITED, _PRECISION = 50, 200, 0.95


def whole_job(client: Client | None) -> Iterator[str]:
    """Run a project on the practice digits in a temporary folder, and yield what to print."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_set("digits", folder)
        yield "1. Read 1,797 pictures of digits, and the names of their ten classes."
        yield "     emsl init digits.emsl digits --model pixels --size 8 --classes classes.csv"
        project = Project.create(
            folder / "digits.emsl",
            folder / PICTURES,
            classes=folder / "classes.csv",
            model="pixels",
            size=8,
            client=client,
        )
        yield f"2. Choose {_N_QUESTIONS} to label. Here the known digits stand in for your answers."
        yield "     emsl annotate digits.emsl"
        questions = project.suggest(_N_QUESTIONS)
        project.add_labels(answered(questions, folder))
        yield f"3. Label all the others, and draw {_N_AUDITED} at random for you to check."
        yield f"     emsl audit digits.emsl -n {_N_AUDITED} -o audit.csv"
        audit = answered(project.audit(_N_AUDITED), folder)
        yield "4. Accept the labels that the check vouches for."
        yield "     emsl certify digits.emsl audit.csv -o checked.csv"
        table = project.certify(audit, _PRECISION)
        truth = pd.read_csv(folder / TRUTH, index_col="id")["label"]

    inferred = table[~table["id"].isin([*questions["id"], *audit["id"]])]
    accuracy = np.mean(inferred["label"] == inferred["id"].map(truth))
    shown = inferred[["id", "label", "confidence", "accepted"]].head(4)
    yield f"\n{shown.to_string(index=False, float_format='%.2f')}\n"
    yield (
        f"{table['accepted'].sum():,} of {len(table):,} rows are accepted. "
        f"With 95% confidence, at least {_PRECISION:.0%} of them are right."
    )
    yield f"The {len(inferred):,} labels that nobody gave or checked have accuracy {accuracy:.1%}."
    yield "To take these steps yourself, run `emsl practice --set digits` in an empty folder."


def without_files(client: Client | None) -> Iterator[str]:
    """Label the digits in memory, on a cluster that may not see this machine's folders."""
    X, truth = load_digits(return_X_y=True)
    y = np.where(np.arange(len(X)) < _N_QUESTIONS, truth, -1)
    inferred = AutoLabeller(client=client).fit(X, y).transduction_[_N_QUESTIONS:]
    accuracy = np.mean(inferred == truth[_N_QUESTIONS:])
    yield f"The cluster labelled {len(inferred):,} digits, with accuracy {accuracy:.1%}."
