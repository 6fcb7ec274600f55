"""`emsl embed --text-column` against sentence-transformers' own `encode`."""

import json
import shutil
import string

import numpy as np
import pandas as pd
import pytest
import zarr

from emsl_dist.cli.main import main
from emsl_dist.embedding.batches import CHUNKED, OUTDATED
from emsl_dist.embedding.embedder import Embedder
from emsl_dist.embedding.entry import embed as embed_data
from emsl_dist.embedding.in_memory import LoadedEmbedder
from emsl_dist.embedding.text import chunks, encoder
from emsl_dist.embedding.text import job as embed
from emsl_dist.errors import InputError
from emsl_dist.io.features import read_features
from emsl_dist.store.location import Location
from emsl_dist.text.embed import TextEmbedJob

sentence_transformers = pytest.importorskip("sentence_transformers")

import torch  # noqa: E402
import transformers  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402
from sentence_transformers.sentence_transformer import modules  # noqa: E402

LIMIT = 24
RNG = np.random.default_rng(0)
# Each letter is a token, and the prefix and the two marks add three.
LENGTHS = [*RNG.integers(1, LIMIT - 3, 40), 0, LIMIT - 3, LIMIT - 2, 500]
TEXTS = [" ".join(RNG.choice(list(string.ascii_lowercase), n)) for n in LENGTHS]
TEXTS += ['a, "b"\nc', "NA", "a.png", TEXTS[0]]
IDS = [f"{row:03}" for row in range(len(TEXTS))]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A tiny model whose pooling, prefix and limit are all unlike the usual ones."""
    folder = tmp_path_factory.mktemp("model")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    transformers.BertModel(config).save_pretrained(folder / "bert")
    vocabulary = {word: number for number, word in enumerate(words)}
    transformers.BertTokenizer(vocabulary).save_pretrained(folder / "bert")
    parts = [modules.Transformer(str(folder / "bert"), max_seq_length=LIMIT)]
    parts.append(modules.Pooling(16, "max"))
    sentence_transformers.SentenceTransformer(
        modules=parts, prompts={"topic": "q "}, default_prompt_name="topic", device="cpu"
    ).save(str(folder / "sentences"), create_model_card=False)
    return folder / "sentences"


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(embed, "TEXTS_PER_TASK", 7)
    monkeypatch.setattr(embed, "_TASKS_IN_HAND", 1)
    frame = pd.DataFrame({"ticket": IDS, "note": "x", "body": TEXTS})
    frame.to_csv("t.csv", index=False)
    return frame


def emsl_embed(model, *options, table="t.csv"):
    columns = ["--text-column", "body", "--id-column", "ticket"]
    return main(["embed", table, "-o", "f.zarr", "--model", str(model), *columns, *options])


def own(model, texts, **options):
    return sentence_transformers.SentenceTransformer(str(model)).encode(texts, **options)


def assert_own(features, model, texts, atol, n_prefix=1, **options):
    """The texts that fit the model have its own vectors."""
    fits = [len(text.split()) + n_prefix + 2 <= LIMIT for text in texts]
    np.testing.assert_allclose(features[fits], own(model, texts, **options)[fits], atol=atol)


def saved():
    return zarr.open_array("f.zarr", mode="r")


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.xlsx"])
def test_vectors_are_the_models_own_and_ids_are_kept(model, table, name, capsys):
    table.to_parquet("t.parquet")
    table.to_excel("t.xlsx", index=False)
    assert emsl_embed(model, "--precision", "float32", table=name) == 0
    features = read_features("f.zarr")
    assert list(features.ids) == IDS
    assert_own(features.array.compute(), model, TEXTS, 1e-5)
    said = capsys.readouterr().err
    assert "1 of 48 texts is empty" in said and saved().attrs["n_chunked"] == 2


def test_auto_precision_and_another_prefix(model, table):
    assert emsl_embed(model) == emsl_embed(model, "--prefix", "z z ") == 0
    assert_own(saved()[:], model, TEXTS, 0.05, n_prefix=2, prompt="z z ")
    assert abs(own(model, TEXTS, prompt="z z ") - own(model, TEXTS)).max() > 0.5


def test_only_new_texts_are_embedded_and_counts_survive(model, table, monkeypatch):
    seen, run = [], embed._embed

    def interrupted_once(model, compute, texts):
        if "NA" in texts and not seen:
            seen.append("interrupted")
            raise KeyboardInterrupt
        seen.extend(texts if seen else [])
        return run(model, compute, texts)

    monkeypatch.setattr(embed, "_embed", interrupted_once)
    assert emsl_embed(model) == 130
    assert emsl_embed(model) == 0
    assert "NA" in seen and TEXTS[0] not in seen

    del seen[1:]
    texts = ["n e w", *TEXTS[::-1]]
    pd.DataFrame({"body": texts, "note": "x"}).to_csv("t.csv", index=False)
    done = TextEmbedJob("t.csv", "f.zarr", model, text_column="body").run()
    assert seen[1:] == ["n e w"] and done == (49, 16, 1, 0) and saved().attrs["n_chunked"] == 2
    assert_own(saved()[:], model, texts, 0.05)
    assert list(read_features("f.zarr").ids) == [str(row) for row in range(49)]


def test_a_table_that_changes_meanwhile_is_not_misread(model, table):
    job = TextEmbedJob("t.csv", "f.zarr", model, text_column="body")
    table[:20].to_csv("t.csv", index=False)
    with pytest.raises(OSError, match="input changed"):
        job.run()


def test_on_a_worker_process(model, table, client):
    table[:1].to_csv("t.csv", index=False)  # Each worker that gets a task takes seconds to import.
    job = TextEmbedJob("t.csv", "f.zarr", model, text_column="body", precision="float32")
    job.run(client)
    np.testing.assert_allclose(saved()[:], own(model, TEXTS[:1]), atol=1e-5)


def test_code_in_a_models_folder_is_not_run(model, table, tmp_path, capsys):
    folder = shutil.copytree(model, tmp_path / "custom")
    (folder / "custom.py").write_text("open('ran', 'w')")
    (folder / "modules.json").write_text(
        json.dumps([{"idx": 0, "name": "0", "path": "", "type": "custom.Module"}])
    )
    assert emsl_embed(folder) == 2
    assert "Cannot embed texts" in capsys.readouterr().err and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--text-column", "message"], "found 'ticket', 'note', 'body'"),
        (["--id-column", "note"], "share the id 'x'"),
        (["--size", "8"], "--size is for images"),
        (["--device", "gpu"], "device must be"),
        (["--device", "cuda:99"], "cannot be used"),
        (["--model", "."], "holds no modules.json"),
    ],
)
def test_mistakes_are_named_and_write_nothing(model, table, tmp_path, capsys, options, cause):
    assert emsl_embed(model, *options) == 2
    assert cause in capsys.readouterr().err and not list(tmp_path.glob("f.zarr*"))


def test_a_table_without_texts_or_without_the_option(model, table, capsys):
    assert main(["embed", "t.csv", "-o", "f.zarr"]) == 2
    assert "--text-column" in capsys.readouterr().err
    table.assign(body="").to_csv("t.csv", index=False)
    assert emsl_embed(model) == 2
    assert "no row has a text" in capsys.readouterr().err


def test_later_rows_are_known_by_id_and_text(model, table):
    def add(frame, output, embedder, *earlier):
        frame.to_csv("more.csv", index=False)
        return embed_data("more.csv", output, embedder, earlier=earlier)

    embedder = Embedder("texts", str(model), text_columns=["body"], id_column="ticket")
    embedder = add(table[:5], "0.zarr", embedder).embedder
    done = add(table[3:7], "f.zarr", embedder, "0.zarr")
    assert done.ids.tolist() == IDS[5:7] and done.positions.tolist() == [2, 3]
    np.testing.assert_allclose(saved()[:], own(model, TEXTS[5:7]), atol=0.05)
    with pytest.raises(InputError, match=r"other content.*'004'"):
        add(table[4:6].assign(body="z"), "f.zarr", embedder, "0.zarr")


@pytest.mark.parametrize("text", ["ሰላም ለዓለም", "我的包裹 a b", "வணக்கம்"])
def test_a_script_that_the_model_lacks_is_refused(model, table, tmp_path, capsys, text):
    table.assign(body=["a b c d e f g h ก", "👍", *TEXTS[2:-1], text]).to_csv("t.csv", index=False)
    assert emsl_embed(model) == 2
    said = capsys.readouterr().err
    assert "multilingual" in said and "texts '047'," in said
    assert not list(tmp_path.glob("f.zarr*"))


@pytest.mark.parametrize(("lost", "status"), [("pooler", 0), ("output.dense.bias", 2)])
def test_missing_weights_are_refused_if_they_are_used(model, table, tmp_path, capsys, lost, status):
    file = shutil.copytree(model, tmp_path / "copy") / "model.safetensors"
    weights = {name: x.clone() for name, x in load_file(file).items() if lost not in name}
    save_file(weights, file, {"format": "pt"})
    assert emsl_embed(file.parent) == status
    if status:
        assert "its files lack 2 weights" in capsys.readouterr().err
    else:
        assert_own(saved()[:], model, TEXTS, 0.05)


@pytest.mark.parametrize("kind", ["router", "processing_kwargs", "padded", "static"])
def test_the_end_of_a_text_is_read_wherever_the_limit_is_set(model, table, kind):
    bert = str(model.parent / "bert")
    if kind == "router":
        routes = [
            [modules.Transformer(bert, max_seq_length=n), modules.Pooling(16)] for n in (30, 9)
        ]
        parts = [modules.Router.for_query_document(*routes)]
    elif kind == "static":
        tokenizer = transformers.AutoTokenizer.from_pretrained(bert).backend_tokenizer
        tokenizer.enable_truncation(9)
        parts = [modules.StaticEmbedding(tokenizer, embedding_dim=8)]
    else:
        settings = {"max_length": 9, "padding": "max_length" if kind == "padded" else True}
        parts = [
            modules.Transformer(bert, processing_kwargs={"text": settings}),
            modules.Pooling(16),
        ]
    sentence_transformers.SentenceTransformer(modules=parts).save("m", create_model_card=False)
    texts = ["a " * n + last for n in range(12) for last in "yz"]
    pd.DataFrame({"text": texts}).to_csv("t.csv", index=False)
    TextEmbedJob("t.csv", "f.zarr", "m", text_column="text", precision="float32").run()
    plain = own("m", texts)
    is_cut = np.isclose(plain[::2], plain[1::2], atol=1e-5).all(axis=1)
    assert 0 < saved().attrs["n_chunked"] == 2 * is_cut.sum() < len(texts)
    assert abs(saved()[::2] - saved()[1::2]).max(axis=1).min() > 1e-3


@pytest.mark.parametrize("seed", range(5))
def test_chunks_fit_the_limit_and_leave_nothing_out(seed):
    def count(texts):
        return np.array([2 + len("".join(text.split())) for text in texts])

    rng = np.random.default_rng(seed)
    ends = rng.choice(["", " ", ". ", "\n", "。"], 2000, p=[0.8, 0.17, 0.01, 0.01, 0.01])
    letters = [chr(0x4E00 + at) for at in range(2000)]
    opening, sentences, share = chunks.cut_text(
        "".join(map(str.__add__, letters, ends)), count, 100
    )
    assert count([opening, *sentences]).max() <= 100 and 0 < share < 0.05
    assert [sign for sign in "".join([opening, *sentences]) if sign.isalpha()] == letters


@pytest.mark.parametrize("n_alike", [10, 200])
def test_one_sentence_is_not_drowned_by_many_that_are_alike(n_alike):
    usual, rare = np.eye(32)[:2]
    alike = usual + np.random.default_rng(0).normal(0, 0.01, (n_alike, 32))
    pooled = chunks.pool(3 * usual, np.vstack([alike, rare]), 0.1)
    assert pooled @ rare > 0.3 * pooled @ usual and np.isclose(np.linalg.norm(pooled), 3)


def test_a_huge_text_is_read_in_parts_and_alike_everywhere(model, table, monkeypatch):
    monkeypatch.setattr(encoder, "MOST_CHARACTERS", 640)
    bodies = ["a b c. " * 10_000 + end for end in ("x y", "z w")]
    pd.DataFrame({"title": "t", "body": bodies}).to_csv("t.csv", index=False)
    embedder = Embedder("texts", str(model), text_columns=["title", "body"], precision="float32")
    embedder = embed_data("t.csv", "f.zarr", embedder).embedder
    assert saved().attrs["n_truncated"] == 2 and abs(saved()[0] - saved()[1]).max() > 1e-3
    in_memory = LoadedEmbedder(embedder).embed_texts([f"t\n{body}" for body in bodies])[0]
    np.testing.assert_allclose(in_memory, saved()[:], atol=1e-4)


def test_texts_that_were_once_cut_short_are_not_mixed_with_whole_ones(
    model, table, monkeypatch, capsys
):
    assert emsl_embed(model) == 0
    # Before texts were read in chunks, an array had these flags and attributes.
    keys = Location.of("f.zarr/keys.npz")
    rows = keys.read_arrays()
    keys.write_arrays(rows | {"flags": np.where(rows["flags"] & CHUNKED, np.uint8(OUTDATED), 0)})
    attributes = zarr.open_array("f.zarr", mode="r+").attrs
    attributes["n_truncated"] = attributes.pop("n_chunked")
    assert main(["graph", "f.zarr", "g.zarr"]) == 0

    seen, run = [], embed._embed
    monkeypatch.setattr(embed, "_embed", lambda *args: seen.extend(args[2]) or run(*args))
    assert emsl_embed(model) == 0
    assert sorted(seen) == sorted(TEXTS[42:44])
    assert main(["add", "g.zarr", "f.zarr"]) == 2
    assert "read only their start" in capsys.readouterr().err
