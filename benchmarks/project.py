"""A project beside the separate commands. docs/project.md reports these.

python -m benchmarks.project real --data DIR     real jobs, from raw files to a certified table
python -m benchmarks.project scale               time and memory on 4 million generated rows

Each writes its table to benchmarks/results/. `scale` needs Linux, and 2.5 kB of disk a row.
"""

import argparse
import filecmp
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.report import print_table, results, spread
from benchmarks.scale import write_job
from benchmarks.watch import watch
from emsl_dist import Project
from emsl_dist.cli.main import main as emsl_main

N_AUDITED = 300


class Job(NamedTuple):
    data: str
    truth: pd.Series  # by id
    table: str  # of labels
    precision: float
    options: dict[str, str]  # of the embedding
    reading: dict[str, Any]  # of the table


def emsl(line: str) -> None:
    if emsl_main(line.split()):
        raise RuntimeError(f"emsl {line} failed")


def five_a_class(truth: pd.Series) -> str:
    chosen = truth.groupby(truth).sample(5, random_state=0)
    chosen.rename_axis("id").rename("label").to_csv("labels.csv")
    return "labels.csv"


def banking(folder: Path, _: str) -> Job:
    table = pd.read_csv(folder / "banking77.csv.gz").rename(index=lambda row: f"q{row}")
    table["text"].rename_axis("id").to_csv("texts.csv")
    options = {"text_column": "text"}
    return Job("texts.csv", table["label"], five_a_class(table["label"]), 0.95, options, {})


def mnist(folder: Path, _: str) -> Job:
    with np.load(folder / "mnist.npz") as arrays:
        np.save("mnist.npy", arrays["images"])
        truth = pd.Series(arrays["labels"].ravel().astype(str)).rename(index=str)
    return Job("mnist.npy", truth, five_a_class(truth), 0.95, {}, {})


def xrays(folder: Path, model: str) -> Job:
    """NIH's whole table, of which a fifth of the patients are used."""
    (table,) = (folder / "chestxray14").glob("Data_Entry*")
    nih = pd.read_csv(table).set_index("Image Index")
    nih.index[nih["Patient ID"] % 5 == 0].to_series().to_csv("only.txt", index=False, header=False)
    truth = nih["Finding Labels"].rename(index=lambda name: name.replace(".png", ".jpg"))
    reading = {"only": "only.txt", "skip_unknown": True}
    images = str(folder / "chestxray14/images.zip")
    return Job(images, truth, str(table), 0.5, {"model": model}, reading)


def flags(options: dict[str, Any]) -> str:
    words = (f"--{k.replace('_', '-')} {'' if v is True else v}" for k, v in options.items())
    return " ".join(words)


def certified(job: Job, predictions: str, output: str) -> pd.DataFrame:
    """The truth answers the audit, in place of a person."""
    emsl(f"audit {predictions} -n {N_AUDITED} -o audit-{output}")
    audit = pd.read_csv(f"audit-{output}", dtype=str)
    audit.assign(label=job.truth[audit["id"]].to_numpy()).to_csv(f"audit-{output}", index=False)
    emsl(f"certify {predictions} audit-{output} --precision {job.precision} -o {output}")
    return pd.read_csv(output, dtype={"id": str, "label": str})


def separately(job: Job) -> pd.DataFrame:
    features = "features.zarr" if job.options else job.data
    if job.options:
        emsl(f"embed {job.data} {flags(job.options)} -o {features}")
    emsl(f"run {features} {job.table} {flags(job.reading)} -o p.csv")
    return certified(job, "p.csv", "separate.csv")


def in_the_shell(job: Job) -> pd.DataFrame:
    emsl(f"init shell.emsl {job.data} {flags(job.options)}")
    emsl(f"import shell.emsl {job.table} {flags(job.reading)}")
    return certified(job, "shell.emsl", "shell.csv")


def in_python(job: Job) -> pd.DataFrame:
    options = {name.replace("column", "columns"): value for name, value in job.options.items()}
    project = Project.create("python.emsl", job.data, **options)
    project.add_labels(job.table, **job.reading)
    audit = project.audit(N_AUDITED)
    project.add_labels(audit.assign(label=job.truth[audit["id"]].to_numpy()))
    return project.certify(precision=job.precision)


def real(folder: Path, xray_model: str) -> None:
    rows = []
    for name, make in {"Banking77": banking, "X-rays": xrays, "MNIST": mnist}.items():
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            job = make(folder, xray_model)
            ways = {"separate": separately, "project": in_the_shell, "Python": in_python}
            tables = {way: run(job) for way, run in ways.items()}
        for way, table in tables.items():
            pairs = zip(table["label"].fillna(""), job.truth[table["id"]], strict=True)
            is_right = np.array([set(a.split("|")) == set(b.split("|")) for a, b in pairs])
            accepted = table["accepted"].to_numpy()
            n_differing = int((table["label"] != tables["separate"]["label"]).sum())
            precision = f"{is_right[accepted].mean():.3f}" if accepted.any() else "-"
            figures = f"{100 * np.mean(~is_right):.2f}", n_differing, job.precision
            rows.append([name, way, len(table), *figures, int(accepted.sum()), precision])
    with results("project-real"):
        print("One draw of the labels. An X-ray is wrong if any of its findings is.\n")
        header = ["Data", "Way", "Rows", "Wrong (%)", "Labels that differ", "Precision asked"]
        print_table([*header, "Accepted", "Their true precision"], rows)


def scale(n_rows: int, n_pairs: int) -> None:
    """Every command starts its own two workers, so the project pays for that twice."""
    workers = "--workers 2 --memory-limit 3GB"
    ways = {
        "emsl run": [f"run features labels.csv --store out/g.zarr -o run.csv {workers}"],
        "project": [
            f"init out/p features {workers}",
            "import out/p labels.csv",
            f"propagate out/p -o project.csv {workers}",
        ],
    }
    seconds: dict[str, list[float]] = {way: [] for way in ways}
    peaks = dict.fromkeys(ways, 0)
    with tempfile.TemporaryDirectory() as scratch:
        write_job(warm := Path(scratch, "warm"), 30_000)  # compiles the kernels
        watch(*ways["emsl run"][0].split(), folder=warm)
        write_job(job := Path(scratch, "job"), n_rows)
        for pair in range(n_pairs):
            for way in list(ways)[:: -1 if pair % 2 else 1]:
                usages = [watch(*line.split(), folder=job) for line in ways[way]]
                seconds[way].append(sum(usage.seconds for usage in usages))
                peaks[way] = max(peaks[way], *(usage.driver_peak for usage in usages))
                shutil.rmtree(job / "out")
        is_same = filecmp.cmp(job / "run.csv", job / "project.csv", shallow=False)
    with results("project-scale"):
        print(f"{n_rows:,} generated rows with text ids, on two workers of 3 GB. The driver's")
        print("process also holds the scheduler.\n")
        rows = [
            [w, ", ".join(f"{s:.0f}" for s in seconds[w]), f"{peaks[w] / 1e9:.2f}"] for w in ways
        ]
        print_table(["", "Seconds", "Driver's peak (GB)"], rows)
        print(f"Ratio of the times: {spread(np.divide(seconds['project'], seconds['emsl run']))}.")
        print(f"The two tables are {'the same' if is_same else 'NOT the same'}, byte for byte.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=("real", "scale"))
    parser.add_argument("--data", type=lambda path: Path(path).absolute())
    parser.add_argument("--xray-model", default="facebook/dinov2-small")
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--pairs", type=int, default=1)
    args = parser.parse_args()
    if args.name == "real":
        real(args.data, args.xray_model)
    else:
        scale(args.rows, args.pairs)


if __name__ == "__main__":
    main()
