"""Labels alone against LGC and EMS-1L pseudo-labels, by error on the official test images.

    python -m benchmarks.deep --data DIR            # two sets, on a CPU
    python -m benchmarks.deep --data DIR --paper    # the paper's Table 3; needs a GPU

Within a row the arms share the labels, network, starting weights, augmentation and number of
steps. Finished arms and checkpoints are kept in --cache, so the same command resumes.
The arm `appearance` trains nothing: it is EMS-1L on the fixed shading and edge features alone.
"""

import argparse
import hashlib
import json
import logging
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks import datasets
from emsl_dist import EMS1L, build_graph
from emsl_dist.deep import RECIPES, DeepEMS1L, Recipe
from emsl_dist.deep.loop import sample_rows
from emsl_dist.deep.views import appearance

N_CLASSES = 10
N_TEST = 10_000
ARMS = ("labels", "lgc", "ems1l", "appearance")


@dataclass(frozen=True)
class Problem:
    name: str
    n_labels: int
    n_images: int  # training images used, the labelled ones among them
    network: str
    recipe: Recipe


_small, _quick = RECIPES["cpu"]
_quick = replace(_quick, flip=True)
ON_A_CPU = (
    Problem("cifar10", 1000, 20_000, _small, _quick),
    Problem("fashion", 200, 20_000, _small, replace(_quick, steps=6000, rounds=8)),
)
TABLE_3 = tuple(Problem("cifar10", n, 50_000, *RECIPES["paper"]) for n in (1000, 2000, 4000))


def load_images(name: str, data: Path) -> tuple[np.ndarray, np.ndarray]:
    """uint8 images and their classes, with the official test images last."""
    if name == "fashion":
        features, y = datasets.load(name, data)
        return features.astype(np.uint8).reshape(-1, 28, 28, 1), y
    with np.load(data / "cifar10.npz") as archive:
        return archive["images"], archive["labels"].ravel().astype(np.int64)


def draw(problem: Problem, truth: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The training rows to use, and their labels with -1 for most."""
    rows = np.random.default_rng(seed).permutation(len(truth) - N_TEST)[: problem.n_images]
    return rows, datasets.draw_labels(truth[rows], problem.n_labels // N_CLASSES, seed)


def error_without_network(problem: Problem, seed: int, data: Path) -> float:
    images, truth = load_images(problem.name, data)
    rows, y = draw(problem, truth, seed)
    view = appearance(images, rows[sample_rows(len(rows), seed)])
    graph = build_graph(view[rows], metric="cosine", n_components=None, random_state=seed)
    return 100 * np.mean(EMS1L().fit(graph, y).predict(view[-N_TEST:]) != truth[-N_TEST:])


def run_arm(problem: Problem, arm: str, seed: int, data: Path, cache: Path) -> dict[str, float]:
    """Errors in per cent, and the processor time of this sitting."""
    change = {"rounds": 0} if arm == "labels" else {"method": arm}
    problem = replace(problem, recipe=replace(problem.recipe, **change))
    settings = hashlib.sha256(json.dumps(asdict(problem)).encode()).hexdigest()[:8]
    kept = cache / f"{problem.name}-{problem.n_labels}-{arm}-{seed}-{settings}.json"
    if kept.exists():
        return json.loads(kept.read_text())

    images, truth = load_images(problem.name, data)
    rows, y = draw(problem, truth, seed)
    checkpoint, started = kept.with_suffix(".safetensors"), time.process_time()
    model = DeepEMS1L(problem.network, problem.recipe, checkpoint=checkpoint, random_state=seed)
    model.fit(images[rows], y)
    result = {
        "test": 100 * np.mean(model.predict(images[-N_TEST:]) != truth[-N_TEST:]),
        "unlabelled": 100 * np.mean((model.transduction_ != truth[rows])[y < 0]),
        "cpu_seconds": time.process_time() - started,
    }
    if arm != "labels":
        result["pseudo_labels"] = 100 * np.mean((model.pseudo_labels_ != truth[rows])[y < 0])
    kept.write_text(json.dumps(result))
    checkpoint.unlink()
    return result


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True, help="see docs/deep.md")
    parser.add_argument("--cache", type=Path, default=Path("deep-results"))
    parser.add_argument("--paper", action="store_true", help="run the full recipe of Table 3")
    parser.add_argument("--sets", nargs="+", choices=[problem.name for problem in ON_A_CPU])
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    args = parser.parse_args()
    logging.getLogger("emsl_dist").addHandler(logging.StreamHandler())
    logging.getLogger("emsl_dist").setLevel(logging.INFO)

    print("| Set | Labels | Arm | Test error, % | By seed |\n| --- | --- | --- | --- | --- |")
    for problem in TABLE_3 if args.paper else ON_A_CPU:
        if args.sets and problem.name not in args.sets:
            continue
        for arm in args.arms:
            errors = [
                error_without_network(problem, seed, args.data)
                if arm == "appearance"
                else run_arm(problem, arm, seed, args.data, args.cache)["test"]
                for seed in args.seeds
            ]
            cells = (problem.name, problem.n_labels, arm, f"{np.mean(errors):.2f}")
            by_seed = ", ".join(f"{error:.2f}" for error in errors)
            print(f"| {' | '.join(map(str, cells))} | {by_seed} |", flush=True)


if __name__ == "__main__":
    main()
