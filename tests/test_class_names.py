"""Class names as a source, with tiny models that are made here."""

import numpy as np
import pandas as pd
import pytest

from emsl_dist import InputError, Project
from emsl_dist.embedding.embedder import Embedder
from emsl_dist.embedding.names import embed_names, phrases_of
from emsl_dist.embedding.vision import CAPTIONED_MODEL
from emsl_dist.project.folder import Folder
from emsl_dist.project.manifest import Setup
from emsl_dist.project.names import setup_for_names
from tests.project_data import answers, pictures

TOPICS = {
    "billing": "invoice charge fee",
    "login": "password locked user",
    "parcel": "late lost box",
}


@pytest.mark.parametrize(
    ("classes", "phrases"),
    [
        (["card_arrival", "TopUp", "cat"], ["card arrival", "Top Up", "cat"]),
        (["c1", "7", "Class B", "label_3", "猫"], ["", "", "", "", "猫"]),
        (["queue1", "queue2", "queue3"], ["", "", ""]),
    ],
)
def test_only_names_with_a_meaning_are_used(classes, phrases):
    assert phrases_of(dict.fromkeys(classes)) == phrases


def test_a_description_joins_a_name_or_stands_in_for_it():
    described = {"refund": "wants money back", "c2": "cannot log in"}
    assert phrases_of(described) == ["refund: wants money back", "cannot log in"]


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    """A table, its truth, and a model in which a topic's words lie near its name."""
    library = pytest.importorskip("sentence_transformers")
    import torch
    import transformers

    folder, rng = tmp_path_factory.mktemp("names"), np.random.default_rng(0)
    words = [word for name, own in TOPICS.items() for word in (name, *own.split())]
    fillers = [f"w{at}" for at in range(30)]
    vocabulary = [*words, *fillers, "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    sizes = {"hidden_size": 64, "intermediate_size": 8, "num_attention_heads": 2}
    torch.manual_seed(0)
    model = transformers.BertModel(
        transformers.BertConfig(vocab_size=len(vocabulary), num_hidden_layers=1, **sizes)
    )
    vectors = rng.normal(size=(len(vocabulary), 64))
    vectors[: len(words)] += np.repeat(rng.normal(size=(3, 64)), 4, axis=0)
    model.embeddings.word_embeddings.weight.data = torch.tensor(vectors, dtype=torch.float32)
    model.save_pretrained(folder / "bert")
    numbers = {word: at for at, word in enumerate(vocabulary)}
    transformers.BertTokenizer(numbers).save_pretrained(folder / "bert")
    library.SentenceTransformer(str(folder / "bert"), device="cpu").save(
        str(folder / "model"), create_model_card=False
    )
    truth = pd.Series(list(TOPICS) * 50, [f"t{row}" for row in range(150)])
    bodies = [" ".join([*rng.choice(TOPICS[t].split(), 3), *rng.choice(fillers, 3)]) for t in truth]
    options = {"text_columns": ["body"], "model": str(folder / "model"), "precision": "float32"}
    return pd.DataFrame({"id": truth.index, "body": bodies}), truth, options


def test_names_alone_label_texts_and_a_class_needs_no_label(texts, tmp_path):
    data, truth, options = texts
    project = Project.create(tmp_path / "p", data, classes=list(TOPICS), **options)
    assert (project.predictions().set_index("id")["label"] == truth).mean() > 0.95
    assert project.predict(["lost box w1", "fee invoice"])["label"].tolist() == [
        "parcel",
        "billing",
    ]
    project.add_labels(answers(truth, truth.index[truth != "parcel"][:12]))
    assert (project.predictions().set_index("id")["label"] == truth).mean() > 0.95
    (names,) = project.review().hints
    assert (names.name, names.accuracy) == ("class names", 1)


def test_names_give_findings(texts, tmp_path):
    data, truth, options = texts
    project = Project.create(tmp_path / "p", data, classes=list(TOPICS), multilabel=True, **options)
    assert (project.predictions().set_index("id")["label"].str.rstrip("|") == truth).mean() > 0.85
    project.add_labels({"t1": "billing", "t2": "No Finding"})
    assert project.predictions()["label"][1:3].str.rstrip("|").tolist() == ["billing", "No Finding"]


def test_names_that_mean_nothing_or_mislead_change_nothing(texts, tmp_path):
    data, truth, options = texts
    numbered = truth.map({"billing": "c1", "login": "c2", "parcel": "c3"})
    project = Project.create(tmp_path / "p", data, classes=["c1", "c2", "c3"], **options)
    with pytest.raises(InputError, match="has no labels"):
        project.predictions()
    project.add_labels(answers(numbered, truth.index[:3]))
    before = project.predictions()
    Project.create(tmp_path / "p", classes={"c1": "login", "c2": "parcel", "c3": "billing"})
    assert not project.info().figures["fit"]["is_current"]
    pd.testing.assert_frame_equal(project.predictions(), before)


def test_captions_meet_the_image_side_as_in_clip_itself(tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    letters = [f"{letter}{end}" for letter in "abcdefghijklmnopqrstuvwxyz." for end in ("", "</w>")]
    vocabulary = {w: at for at, w in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    tokenizer = transformers.CLIPTokenizer(vocabulary, [])
    small = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    small |= {"num_hidden_layers": 1}
    text = small | {"vocab_size": len(vocabulary), "eos_token_id": len(vocabulary) - 1}
    vision = small | {"image_size": 8, "patch_size": 4}
    torch.manual_seed(0)
    config = transformers.CLIPConfig(text_config=text, vision_config=vision, projection_dim=4)
    model = transformers.CLIPModel(config).eval()
    model.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    vectors = embed_names(["", "dog"], Embedder("images", tmp_path.as_uri()), 24)
    assert not vectors[0].any() and not vectors[:, 8:].any()
    with torch.no_grad():
        images = torch.randn(5, 3, 8, 8)
        output = model(
            **tokenizer(["This is a photo of dog."], return_tensors="pt"), pixel_values=images
        )
        pooled = model.vision_model(images).pooler_output
        expected = output.logits_per_image[:, 0] * model.visual_projection(pooled).norm(dim=1)
    assert np.corrcoef(pooled.numpy() @ vectors[1, :8], expected)[0, 1] > 0.9999


@pytest.mark.parametrize(
    ("classes", "given", "model"),
    [
        (["dark", "light"], {}, CAPTIONED_MODEL),
        (["c1", "c2"], {}, None),
        (["dark", "light"], {"model": "pixels"}, "pixels"),
    ],
)
def test_new_images_with_names_get_a_model_that_reads_them(tmp_path, classes, given, model):
    pictures(tmp_path / "images", 2)
    folder, names = Folder(tmp_path / "p"), dict.fromkeys(classes)
    assert setup_for_names(folder, tmp_path / "images", Setup(given), names).get("model") == model
