"""Time and memory of the X-ray job at full size, with the real table and generated features.

    python -m benchmarks.xray_rehearsal --data DIR

The features are made from the true findings, so their AUC means nothing and none is shown.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import zarr

from benchmarks.watch import watch
from benchmarks.xray import draw, nih_file
from emsl_dist.io.lists import read_id_list

WIDTH, RANK, CHUNK_ROWS = 1024, 64, 4096


def generate(table: pd.DataFrame, patients: np.ndarray, path: Path) -> None:
    """Each row mixes its patient, its findings and noise, with a spectrum that falls off."""
    rng = np.random.default_rng(0)
    findings = table["Finding Labels"].str.get_dummies("|").to_numpy()
    latent = rng.normal(size=(patients.max() + 1, RANK))[patients]
    latent += findings @ rng.normal(0, 0.2, (findings.shape[1], RANK))
    latent += rng.normal(size=latent.shape)
    mixing = rng.normal(size=(RANK, WIDTH)) / np.arange(1, RANK + 1)[:, None] ** 0.7
    shape, chunks = (len(table), WIDTH), (CHUNK_ROWS, WIDTH)
    array = zarr.create_array(
        path, shape=shape, chunks=chunks, dtype="f4", attributes={"ids": "ids"}
    )
    for start in range(0, len(table), CHUNK_ROWS):
        rows = latent[start : start + CHUNK_ROWS] @ mixing
        array[start : start + CHUNK_ROWS] = rows + rng.normal(0, 0.3, rows.shape)
    zarr.create_array(path / "ids", data=np.array(table["Image Index"], np.dtypes.StringDType()))


def measure(*arguments: object) -> str:
    """Run an `emsl` command, and return its table row."""
    seconds, driver_peak, child_peaks = watch(*arguments)
    worker = f"{max(child_peaks) / 1e9:.2f} GB" if "--workers" in arguments else ""
    return f"| `emsl {arguments[0]}` | {seconds:.0f} s | {driver_peak / 1e9:.2f} GB | {worker} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--workers", default="2")
    parser.add_argument("--memory-limit", default="2GB")
    args = parser.parse_args()
    labels, test_list = (nih_file(args.data, x) for x in ("Data_Entry_2017*", "test_list.txt*"))
    table = pd.read_csv(labels)
    patients = pd.factorize(table["Patient ID"])[0]
    may_label = table["Image Index"].isin(read_id_list(nih_file(args.data, "train_val_list.txt*")))
    labelled = table["Image Index"][draw(patients, may_label.to_numpy(), 0.2, seed=0)]
    workers = "--workers", args.workers, "--memory-limit", args.memory_limit

    with tempfile.TemporaryDirectory() as folder:
        features, store, only, predictions, report = (
            Path(folder, name)
            for name in ("x.zarr", "graph.zarr", "labelled.txt", "predictions.csv", "report.html")
        )
        generate(table, patients, features)
        labelled.to_csv(only, header=False, index=False)
        rows = [
            measure("graph", features, store, *workers),
            measure("propagate", store, labels, "--only", only, "-o", predictions, *workers),
            measure("evaluate", predictions, labels, "--only", test_list, "--report", report),
        ]
        if len(pd.read_csv(predictions).filter(like="score_").dropna()) != len(table):
            raise SystemExit("Some images have no scores.")
    print(f"{len(table):,} rows x {WIDTH:,} generated features, {len(labelled):,} labelled")
    print("| Command | Time | Peak of the driver | Peak of a worker |\n| --- | --- | --- | --- |")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
