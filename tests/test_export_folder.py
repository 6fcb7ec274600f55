"""A model's folder: what it holds, where it works, and what an export may replace."""

import json
import os
import re
import shutil
import socket
import string
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from emsl_dist import InputError, Predictor, Project, StoreError
from emsl_dist.store.location import Location
from tests.project_data import answers, emsl, pictures, snapshot

# Runs the manual's service with no network but its own port, and asks it about some texts.
CLIENT = """
import json, socket, sys, threading, time, urllib.request
import pandas as pd

def refuse(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise SystemExit(f"looked up {arguments[0]}")
sys.addaudithook(refuse)
service, port = threading.Thread(target=exec, args=(input_code, {}), daemon=True), int(sys.argv[1])
service.start()
while service.is_alive() and socket.socket().connect_ex(("127.0.0.1", port)):
    time.sleep(0.05)
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
served = json.load(opener.open(f"http://127.0.0.1:{port}", json.dumps(texts).encode()))

from emsl_dist import Predictor
Predictor.load("model").drift(pd.DataFrame({"subject": texts, "body": texts}))
Predictor.load("pixels").predict(["0.png"])
Predictor.load("pixels").predict(pd.DataFrame([[0.5] * 64]))
print(json.dumps([served, sorted({"dask", "distributed", "zarr"} & set(sys.modules))]))
"""


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """A project of small pictures with its model, and more pictures with their truth."""
    folder = tmp_path_factory.mktemp("images")
    truth = pictures(folder / "old", 80)
    project = Project.create(folder / "p", folder / "old", model="pixels")
    project.add_labels(answers(truth, truth.index[:6]), annotator="Ada Lovelace")
    project.export(folder / "model")
    return project, folder, pictures(folder / "new", 10, start=100)


@pytest.fixture
def model(images, tmp_path):
    return Path(shutil.copytree(images[1] / "model", tmp_path / "model"))


def test_pictures_in_any_form_get_the_command_s_answers(images, model, tmp_path):
    _, folder, truth = images
    emsl(f"predict {model} {folder}/new -o {tmp_path}/out.csv")
    found, predictor = pd.read_csv(tmp_path / "out.csv"), Predictor.load(model)
    assert found.set_index("id")["label"].to_dict() == truth.to_dict()
    paths = [folder / "new" / name for name in found["id"]]
    opened = [Image.fromarray(np.asarray(Image.open(path))) for path in paths]
    forms = [paths, [path.read_bytes() for path in paths], opened, np.stack(opened)]
    forms += [[image.convert("P") for image in opened], pd.DataFrame({"n": 1, "Image": paths})]
    for form in [*forms, np.stack(opened).reshape(10, -1) / 255]:
        np.testing.assert_allclose(
            predictor.predictions(form)["confidence"], found["confidence"], 1e-5
        )
    with pytest.raises(InputError, match=r"item 1 .* cannot be read"):
        predictor.predict([paths[0], b"no picture"])


def test_features_of_another_embedder_are_refused(images, model, tmp_path, capsys):
    for size, status in ("", 0), ("--size 4", 2):
        emsl(f"embed {images[1]}/new --model pixels {size} -o {tmp_path}/x{status}.zarr")
        emsl(f"predict {model} {tmp_path}/x{status}.zarr -o {tmp_path}/out.csv", status)
    assert "another embedder" in capsys.readouterr().err


def test_the_folder_holds_no_pickle_path_id_or_name(images, model):
    assert sorted(path.suffix for path in model.iterdir()) == [".json", ".md", ".npz"]
    content = b"".join(path.read_bytes() for path in model.iterdir())
    assert not re.search(rb"\.png|Lovelace|" + re.escape(os.fsencode(images[1].parent)), content)
    with np.load(next(model.glob("*.npz")), allow_pickle=False) as arrays:
        assert {values.dtype.kind for values in arrays.values()} <= set("bif")
    assert "| dark | 3 | 50.0% |" in (model / "README.md").read_text()


@pytest.mark.parametrize(
    ("pattern", "change", "message"),
    [
        ("*.npz", lambda b: b[:900] + bytes([b[900] ^ 1]) + b[901:], "checksum is wrong"),
        ("*.npz", None, "it is missing"),
        ("*.json", None, "has no model.json"),
        ("*.json", lambda b: b[:-9], "damaged"),
        ("*.json", lambda b: b"[]", "damaged"),
        ("*.json", lambda b: b.replace(b'"dark"', b'"light"'), "has been changed"),
        ("*.json", lambda b: b.replace(b'"format": 1', b'"format": 2'), "Upgrade emsl_dist"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused(images, model, capsys, pattern, change, message):
    file = next(model.glob(pattern))
    if change:
        file.write_bytes(change(file.read_bytes()))
    else:
        file.unlink()
    with pytest.raises(StoreError, match=message):
        Predictor.load(model)
    emsl(f"predict {model} {images[1]}/new -o {model}.csv", status=2)
    assert message in capsys.readouterr().err


def test_an_export_replaces_only_what_an_export_wrote(images, model, tmp_path):
    project = images[0]
    (model / "notes.txt").write_text("mine")
    before = snapshot(model)
    (model / f"arrays-{16 * '0'}.npz").write_bytes(b"left by a killed export")
    emsl(f"export {project.folder.path} -o {model}")
    assert snapshot(model) == before
    for name in "README.md", "model.json", "notes.txt":
        (other := tmp_path / f"has-{name}").mkdir()
        (other / name).write_text('{"of": "another tool"}')
    with (model / "README.md").open("a") as card:
        card.write("Approved for use.")
    before = snapshot(tmp_path)
    for target in [*tmp_path.iterdir(), model / "notes.txt", project.folder.path]:
        with pytest.raises(InputError):
            project.export(target)
    assert snapshot(tmp_path) == before


def test_a_failed_export_leaves_the_earlier_model(images, model, tmp_path, monkeypatch):
    project = Project.open(shutil.copytree(images[0].folder.path, tmp_path / "p"))
    project.add_labels({"7.png": "blurred"})
    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        write = Location.write

        def fails_last(file, *arguments, **options):
            if file.name == "model.json":
                raise OSError("The disk is full.")
            write(file, *arguments, **options)

        patch.setattr(Location, "write", fails_last)
        project.export(model)
    assert Predictor.load(model).classes_.tolist() == ["dark", "light"]
    project.export(model)
    assert "blurred" in Predictor.load(model).classes_ and len(list(model.iterdir())) == 3


def save_tiny_embedder(folder):
    """A BERT of letters with random weights, which are pickled as older models' are."""
    torch = pytest.importorskip("torch")
    pytest.importorskip("sentence_transformers")
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    network = BertModel(BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes))
    network.config.save_pretrained(folder)
    torch.save(network.state_dict(), folder / "pytorch_model.bin")
    BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(folder)


def test_the_manual_s_service_answers_alike_elsewhere_with_no_project(images, tmp_path):
    here, there, generator = tmp_path / "here", tmp_path / "there", np.random.default_rng(0)
    save_tiny_embedder(here / "bert")
    letters = [list("abcdef"), list("uvwxyz")]
    cells = [[" ".join(generator.choice(letters[n % 2], 6)) for _ in "12"] for n in range(100)]
    frame = pd.DataFrame(cells, columns=["subject", "body"]).assign(label=["early", "late"] * 50)
    old = frame[:80].assign(label=frame["label"][:10], ticket=range(500, 580))
    options = {"text_columns": ["subject", "body"], "id_column": "ticket"}
    Project.create(here / "p", old, model=str(here / "bert"), **options).export(here / "model")
    frame[80:].to_csv(here / "new.csv", index=False)
    emsl(f"predict {here}/model {here}/new.csv -o {here}/out.csv")
    expected, predictor = pd.read_csv(here / "out.csv"), Predictor.load(here / "model")
    assert expected["label"].equals(expected["data_label"])
    np.testing.assert_allclose(
        predictor.predictions(frame[80:])["confidence"], expected["confidence"], 1e-4
    )
    assert predictor.predictions("Где мой возврат?")["novel"].all()
    with pytest.raises(InputError, match="no column 'body'"):
        predictor.predict(frame[["subject"]])
    frame.drop(columns="body").to_csv(here / "wrong.csv", index=False)
    emsl(f"predict {here}/model {here}/wrong.csv -o {here}/out.csv", status=2)
    assert not list(here.glob("model/**/*.bin"))
    assert str(tmp_path) not in (here / "model/model.json").read_text()

    shutil.copytree(here / "model", there / "model")
    shutil.rmtree(here)
    shutil.copytree(images[1] / "model", there / "pixels")
    shutil.copy(images[1] / "old/0.png", there)
    root = Path(__file__).parents[1]
    (code,) = re.findall(
        r"```python\n([^`]*serve_forever.*)\n```", (root / "docs/export.md").read_text()
    )
    assert len([line for line in code.splitlines() if line]) <= 10
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    texts = ["\n".join(pair) for pair in cells[80:]]
    script = f"input_code, texts = {(code, texts)!r}\n{CLIENT}"
    environment = os.environ | {"HF_HOME": str(there / "no-cache"), "PYTHONPATH": str(root)}
    command = [sys.executable, "-c", script, str(port)]
    output = subprocess.check_output(command, cwd=there, env=environment, timeout=300)
    served, imported = json.loads(output)
    assert not imported
    pd.testing.assert_frame_equal(pd.DataFrame(served), expected[list(served[0])], atol=1e-4)
