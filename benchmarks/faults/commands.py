"""The commands that are struck, their generated inputs, and what counts as their answer."""

import hashlib
import re
import shutil
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import zarr

from emsl_dist import Graph, StoreError
from emsl_dist.cli.main import main

N_ROWS = 900


class Command(NamedTuple):
    line: str  # `{i}` is the folder of inputs, and `{o}` that of everything written
    has_cluster: bool = True
    has_urls: bool = True
    changes_store: bool = False  # it starts with a copy of the inputs' store in `{o}`

    def words(self, inputs: Path, outputs: Path | str) -> list[str]:
        return [word.format(i=inputs, o=outputs) for word in self.line.split()]


COMMANDS = {
    "embed": Command("embed {i}/images.npy --model pixels -o {o}/x.zarr"),
    "embed text": Command("embed {i}/texts.csv --text-column text --model {i}/model -o {o}/x.zarr"),
    "graph": Command("graph {i}/x.csv {o}/g.zarr --blocks 3"),
    "add": Command("add {o}/g.zarr {i}/new.csv", changes_store=True),
    "run": Command("run {i}/x.csv {i}/labels.csv -o {o}/p.csv --blocks 3"),
    "run --store": Command(
        "run {i}/x.csv {i}/labels.csv -o {o}/p.csv --blocks 3 --store {o}/g.zarr"
    ),
    "propagate": Command("propagate {o}/g.zarr {i}/more.csv -o {o}/p.csv", changes_store=True),
    "predict": Command("predict {i}/g.zarr {i}/new.csv -o {o}/p.csv"),
    "suggest": Command("suggest {i}/g.zarr {i}/labels.csv -n 5 --candidates 100 -o {o}/ask.csv"),
    "review": Command("review {i}/g.zarr {i}/labels.csv -o {o}/review.html"),
    "audit": Command("audit {i}/p.csv -n 100 -o {o}/audit.csv", has_cluster=False),
    "certify": Command(
        "certify {i}/p.csv {i}/audit.csv --precision 0.7 -o {o}/c.csv", has_cluster=False
    ),
    "evaluate": Command(
        "evaluate {i}/p.csv {i}/truth.csv --bootstrap 0 --report {o}/r.html", has_cluster=False
    ),
    "deep": Command(
        "deep {i}/few.npy {i}/few.csv -o {o}/p.csv --steps 6 --rounds 1 --batch-size 8",
        has_urls=False,
    ),
}


def make_inputs(folder: Path, names: list[str]) -> None:
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=N_ROWS + 100)
    values = 1.2 * rng.normal(size=(4, 8))[truth] + rng.normal(size=(len(truth), 8))
    ids = pd.Index([f"s{row}" for row in range(len(truth))], name="id")
    features = pd.DataFrame(values.round(4), ids).add_prefix("x")
    labels = pd.Series([f"c{code}" for code in truth], ids, name="label")
    tables = {"x": features[:N_ROWS], "new": features[N_ROWS:], "truth": labels[:N_ROWS]}
    for name, table in (tables | {"labels": labels[:24], "more": labels[:32]}).items():
        table.to_csv(folder / f"{name}.csv")
    images = rng.integers(256, size=(5000, 8, 8), dtype=np.uint8)
    np.save(folder / "images.npy", images)
    np.save(folder / "few.npy", images[:100])
    labels[:24].reset_index(drop=True).rename_axis("id").to_csv(folder / "few.csv")
    if "embed text" in names:
        _make_texts_and_model(folder, rng)
    assert main(COMMANDS["run --store"].words(folder, folder)) == 0
    if "certify" in names:
        assert main(COMMANDS["audit"].words(folder, folder)) == 0
        audit = pd.read_csv(folder / "audit.csv")
        audit.assign(label=labels[audit["id"]].to_numpy()).to_csv(folder / "audit.csv", index=False)


def _make_texts_and_model(folder: Path, rng: np.random.Generator) -> None:
    """A BERT of one small layer, with random weights."""
    import torch
    from sentence_transformers import SentenceTransformer
    from transformers import BertConfig, BertModel, BertTokenizer

    words = [f"w{number}" for number in range(40)]
    texts = [" ".join(rng.choice(words, 4)) for _ in range(1500)]
    pd.Series(texts, name="text").rename_axis("id").to_csv(folder / "texts.csv")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    BertTokenizer({token: n for n, token in enumerate(tokens)}).save_pretrained(folder / "bert")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    torch.manual_seed(0)
    config = BertConfig(vocab_size=len(tokens), num_hidden_layers=1, **sizes)
    BertModel(config).save_pretrained(folder / "bert")
    SentenceTransformer(str(folder / "bert")).save(str(folder / "model"), create_model_card=False)


def prepare(command: Command, inputs: Path, outputs: Path) -> None:
    outputs.mkdir(parents=True, exist_ok=True)
    if command.changes_store:
        shutil.copytree(inputs / "g.zarr", outputs / "g.zarr")


class Damaged(Exception):
    """A store that has been committed fails its own check."""


def answers(folder: Path) -> dict[str, str]:
    """A digest of each finished output. Records of a run are left out: they hold timings."""
    found = {}
    for path in sorted(folder.iterdir()):
        if path.suffix in (".csv", ".html"):
            found[path.name] = path.read_bytes()
        elif path.name == "x.zarr" and (path / "zarr.json").exists():
            found[path.name] = zarr.open_array(path, mode="r")[:].tobytes()
        elif path.name == "g.zarr" and (graph := _committed(path)):
            if faults := graph.verify():
                raise Damaged(faults[0])
            W = graph.to_scipy()
            found[path.name] = W.indices.tobytes() + W.data.tobytes() + "".join(graph.ids).encode()
    return {name: hashlib.sha256(content).hexdigest() for name, content in found.items()}


def _committed(path: Path) -> Graph | None:
    try:
        return Graph.open(path)
    except StoreError as error:
        if (path / "zarr.json").exists() and '"blocks"' in (path / "zarr.json").read_text():
            raise Damaged(str(error)) from error
        return None


def files(folder: Path) -> Counter[str]:
    """Every file and folder, without the random tokens and counts in a store's names."""
    names = (str(path.relative_to(folder)) for path in folder.rglob("*"))
    return Counter(re.sub(r"[0-9a-f]{16,}(-\d+)?", "*", name) for name in names)
