"""The commands that are struck, their generated inputs, and what counts as their answer."""

import hashlib
import re
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import zarr

from emsl_dist import Graph, Predictor, StoreError
from emsl_dist.cli.main import main

N_ROWS = 900
PROJECT = "job.emsl"


class Command(NamedTuple):
    line: str  # `{i}` is the folder of inputs, and `{o}` that of everything written
    has_cluster: bool = True
    has_urls: bool = True
    writes_remotely: bool = True  # if it has URLs
    starts_with: str = ""  # a store or a project, which is copied from the inputs to `{o}`
    rival: str = ""  # other work that a second writer does; by default it does the same
    commutes: bool = True  # the answer is the same whichever of the two comes first

    @property
    def is_of_project(self) -> bool:
        """A project and its outputs stay on the disk, and only its storage goes to S3."""
        return PROJECT in self.line

    @property
    def has_commits(self) -> bool:
        """It moves a pointer of a store, so a rival can come between that and the reply."""
        return self.line.startswith(("embed", "graph", "add", "run", "propagate", "init"))

    def words(self, inputs: Path, outputs: Path | str, is_rival: bool = False) -> list[str]:
        line = self.rival if is_rival else self.line
        return [word.format(i=inputs, o=outputs) for word in line.split()]


def _on_project(verb: str, rest: str, **options: Any) -> Command:
    return Command(f"{verb} {{o}}/{PROJECT} {rest}", **{"starts_with": PROJECT} | options)


COMMANDS = {
    "embed": Command("embed {i}/images.npy --model pixels -o {o}/x.zarr"),
    "embed text": Command("embed {i}/texts.csv --text-column text --model {i}/model -o {o}/x.zarr"),
    "graph": Command("graph {i}/x.csv {o}/g.zarr --blocks 3"),
    "add": Command(
        "add {o}/g.zarr {i}/new.csv",
        starts_with="g.zarr",
        rival="add {o}/g.zarr {i}/one.csv",
        commutes=False,
    ),
    "run": Command("run {i}/x.csv {i}/labels.csv -o {o}/p.csv --blocks 3"),
    "run --store": Command(
        "run {i}/x.csv {i}/labels.csv -o {o}/p.csv --blocks 3 --store {o}/g.zarr"
    ),
    "propagate": Command("propagate {o}/g.zarr {i}/more.csv -o {o}/p.csv", starts_with="g.zarr"),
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
    "init": _on_project("init", "{i}/table.csv --blocks 3", starts_with=""),
    "init images": _on_project("init", "{i}/few.npy --model pixels", starts_with=""),
    "import": _on_project(
        "import",
        "{i}/answers.csv",
        has_cluster=False,
        has_urls=False,
        rival=f"import {{o}}/{PROJECT} {{i}}/other.csv",
    ),
    "labels": _on_project("labels", "-o {o}/now.csv", has_cluster=False, has_urls=False),
    "add to project": _on_project("add", "{i}/new.csv"),
    "propagate project": _on_project("propagate", "-o {o}/p.csv"),
    "suggest project": _on_project("suggest", "-n 5 -o {o}/ask.csv", writes_remotely=False),
    "review project": _on_project("review", "-o {o}/review.html"),
    "audit project": _on_project("audit", "-n 100 -o {o}/audit.csv"),
    "export": _on_project("export", "-o {o}/model"),
    "certify project": _on_project(
        "certify",
        "{i}/audited/audit.csv --precision 0.7 -o {o}/c.csv",
        starts_with=f"audited/{PROJECT}",
        has_cluster=False,
        writes_remotely=False,
    ),
}


def make_inputs(folder: Path, names: list[str]) -> None:
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=N_ROWS + 101)
    values = 1.2 * rng.normal(size=(4, 8))[truth] + rng.normal(size=(len(truth), 8))
    ids = pd.Index([f"s{row}" for row in range(len(truth))], name="id")
    features = pd.DataFrame(values.round(4), ids).add_prefix("x")
    labels = pd.Series([f"c{code}" for code in truth], ids, name="label")
    tables = {
        "x": features[:N_ROWS],
        "new": features[N_ROWS:-1],
        "one": features[-1:],
        "table": features[:N_ROWS].assign(label=labels[:24]),
        "truth": labels[:N_ROWS],
        "labels": labels[:24],
        "more": labels[:32],
        "answers": labels[24:32],
        "other": labels[32:40],
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv")
    images = rng.integers(256, size=(5000, 8, 8), dtype=np.uint8)
    np.save(folder / "images.npy", images)
    np.save(folder / "few.npy", images[:100])
    labels[:24].reset_index(drop=True).rename_axis("id").to_csv(folder / "few.csv")
    if "embed text" in names:
        make_texts_and_model(folder, rng)
    assert main(COMMANDS["run --store"].words(folder, folder)) == 0
    if "certify" in names:
        assert main(COMMANDS["audit"].words(folder, folder)) == 0
        _fill_in(folder / "audit.csv", folder)


def make_projects(inputs: Path, folder: Path, storage: str = "") -> None:
    """Make in `folder` the projects that the commands start with. Their storage is shared."""
    for name, place in ("plain", folder), ("audited", folder / "audited"):
        options = ["--storage", f"{storage}/{name}"] if storage else []
        assert main([*COMMANDS["init"].words(inputs, place), *options]) == 0
    assert main(COMMANDS["audit project"].words(inputs, folder / "audited")) == 0
    _fill_in(folder / "audited/audit.csv", inputs)


def _fill_in(path: Path, inputs: Path) -> None:
    audit, truth = pd.read_csv(path), pd.read_csv(inputs / "truth.csv", index_col="id")["label"]
    audit.assign(label=truth[audit["id"]].to_numpy()).to_csv(path, index=False)


def make_texts_and_model(folder: Path, rng: np.random.Generator) -> None:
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
    if command.starts_with:
        shutil.copytree(inputs / command.starts_with, outputs / Path(command.starts_with).name)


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
        elif (path / "model.json").exists():
            found[path.name] = _probabilities(path)
        elif path.name == PROJECT and (logged := _logged_answers(path)):
            found["answers"] = repr(logged).encode()
    for store in {version.parent for version in folder.rglob("graph-*-*")}:
        graph = None if store.suffix == ".temporary-graph" else _committed(store)
        if graph is None:
            continue
        if faults := graph.verify():
            raise Damaged(faults[0])
        W, ids = graph.to_scipy(), "".join(map(str, graph.store.read_ids(0, len(graph))))
        name = _without_tokens(store.relative_to(folder))
        found[name] = W.indices.tobytes() + W.data.tobytes() + ids.encode()
    return {name: hashlib.sha256(content).hexdigest() for name, content in found.items()}


def _probabilities(model: Path) -> bytes:
    try:
        return Predictor.load(model).predict_proba(np.eye(8)).tobytes()
    except StoreError as error:
        raise Damaged(str(error)) from error


def _logged_answers(project: Path) -> list[tuple[Any, ...]]:
    """Every answer that the log holds, as often as it does, read without the project's code."""
    found = []
    for path in project.glob("*.sqlite"):
        with closing(sqlite3.connect(path)) as log:
            if log.execute("PRAGMA integrity_check").fetchall() != [("ok",)]:
                raise Damaged(f"{path.name} fails SQLite's check")
            if log.execute("SELECT name FROM sqlite_master WHERE name = 'entries'").fetchall():
                found += log.execute("SELECT kind, sample, label FROM entries WHERE sample NOTNULL")
    return sorted(found, key=repr)


def _committed(path: Path) -> Graph | None:
    try:
        return Graph.open(path)
    except StoreError as error:
        if (path / "zarr.json").exists() and '"blocks"' in (path / "zarr.json").read_text():
            raise Damaged(str(error)) from error
        return None


def files(folder: Path) -> Counter[str]:
    """Every file and folder, without the random tokens and counts in a store's names."""
    return Counter(_without_tokens(path.relative_to(folder)) for path in folder.rglob("*"))


def _without_tokens(path: Path) -> str:
    return re.sub(r"[0-9a-f]{16,}(-\d+)?", "*", str(path))
