"""Deep EMS-1L, trained for real on Digits."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import zarr
from PIL import Image
from scipy.stats import entropy
from sklearn.datasets import load_digits

from benchmarks.datasets import draw_labels
from emsl_dist.cli.main import main
from emsl_dist.errors import InputError, StoreError

torch = pytest.importorskip("torch")

import safetensors.torch  # noqa: E402

from emsl_dist.deep import RECIPES, DeepEMS1L, Recipe  # noqa: E402
from emsl_dist.deep.augment import augment, sample_with_border  # noqa: E402
from emsl_dist.deep.loop import draw_batches  # noqa: E402
from emsl_dist.deep.pseudolabels import PseudoLabels, weigh  # noqa: E402
from emsl_dist.deep.saving import save_classifier  # noqa: E402
from emsl_dist.deep.trainer import Trainer  # noqa: E402
from emsl_dist.deep.views import appearance, relevance  # noqa: E402
from emsl_dist.embedding.vision.networks import ImageClassifier, load_classifier  # noqa: E402

DIGITS = load_digits()
IMAGES, TRUTH = DIGITS.images.astype(np.uint8) * 15, DIGITS.target
FEW, FEW_Y = IMAGES[:300], draw_labels(TRUTH[:300], 3, seed=0)
BRIEF = Recipe(steps=30, rounds=2, batch_size=16)


class Perceptron(torch.nn.Module):
    """A user's encoder, with dropout and a call that needs contiguous input."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(64, 24), torch.nn.Dropout(0.1))

    def forward(self, images):
        return self.layers(images.view(len(images), -1)).relu()


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("images.npy", FEW)
    rows = np.flatnonzero(FEW_Y >= 0)
    table = pd.DataFrame({"id": rows, "label": [f"d{code}" for code in FEW_Y[rows]]})
    table.to_csv("labels.csv", index=False)
    return tmp_path


def emsl_deep(*options, images="images.npy"):
    brief = ["--steps", "30", "--rounds", "1", "--batch-size", "16"]
    return main(["deep", images, "labels.csv", "-o", "out.csv", *brief, *options])


def test_pseudo_labels_help_on_held_out_digits():
    order = np.random.default_rng(0).permutation(len(TRUTH))
    train, test = order[:1300], order[1300:]
    y = draw_labels(TRUTH[train], 2, seed=0)
    recipe = Recipe(steps=400, rounds=3, batch_size=32, augmentation=0.5)

    def error(recipe):
        model = DeepEMS1L(recipe=recipe).fit(IMAGES[train], y)
        return 1 - model.score(IMAGES[test], TRUTH[test])

    assert error(recipe) < error(replace(recipe, rounds=0)) - 0.03


def test_with_no_rounds_the_unlabelled_images_reach_no_gradient(monkeypatch):
    seen, step = set(), Trainer.step

    def watched(self, index, pixels, codes):
        seen.update(image.tobytes() for image in pixels)
        return step(self, index, pixels, codes)

    monkeypatch.setattr(Trainer, "step", watched)
    DeepEMS1L(recipe=replace(BRIEF, rounds=0)).fit(FEW, FEW_Y)
    assert seen == {image.tobytes() for image in FEW[FEW_Y >= 0]}


def test_weights_are_certainty_shared_out_within_each_class():
    rng = np.random.default_rng(0)
    distributions = rng.dirichlet([0.3, 1, 2], 200)
    codes = np.where(rng.random(200) < 0.1, -1, distributions.argmax(axis=1))
    certainty = 1 - entropy(distributions, base=3, axis=1)
    weights, ranked = (weigh(distributions, codes, ranked) for ranked in (False, True))
    assert not weights[codes < 0].any() and not ranked[codes < 0].any()
    for code in range(3):
        members = certainty[codes == code]
        np.testing.assert_allclose(weights[codes == code], members / members.sum())
        ranks = members.argsort().argsort() + 1
        np.testing.assert_allclose(ranked[codes == code], ranks / ranks.sum())


def test_appearance_is_relevant_to_the_digit_and_not_to_a_random_class():
    view = appearance(IMAGES[..., None], np.arange(0, len(IMAGES), 2))
    assert relevance(view, TRUTH) > 0.95
    assert relevance(view, np.random.default_rng(0).permutation(TRUTH)) < 0.05


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("images", [FEW[:3], np.zeros((20, 1, 1), np.uint8)], ids=["3", "blank"])
def test_next_to_no_data_gives_finite_scores(images):
    y = [0, 1] + [-1] * (len(images) - 2)
    assert np.isfinite(DeepEMS1L(recipe=BRIEF).fit(images, y).label_distributions_).all()


def test_batches_balance_the_labels_and_follow_the_weights():
    y = np.array([0, 0, 0, 1, -1, -1, -1, -1])
    pseudo = PseudoLabels(np.array([0, 0, 0, 1, 0, 0, 1, -1]), np.r_[[0] * 4, 0.2, 0.8, 1, 0])
    recipe = Recipe(batch_size=8, labelled_share=0.25)
    rows = draw_batches(np.random.default_rng(0), y, pseudo, recipe, 20_000)
    expected = np.r_[0.25 * np.array([1, 1, 1, 3]) / 6, 0.75 * np.array([0.1, 0.4, 0.5, 0])]
    np.testing.assert_allclose(np.bincount(rows.ravel(), minlength=8) / rows.size, expected, 0.04)


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 12, 20)])
def test_augmentation_changes_images_and_mirrors_only_when_asked(shape):
    torch.manual_seed(0)
    images = torch.linspace(0, 1, shape[2]).expand(200, *shape).clone()
    original = images.clone()

    def share_mirrored(batch):
        return (batch[..., :2].mean((1, 2, 3)) > batch[..., -2:].mean((1, 2, 3))).float().mean()

    changed = augment(images, 1, flip=False)
    assert torch.equal(images, original)
    assert changed.shape == images.shape and changed.min() >= 0 and changed.max() <= 1
    assert len(changed.unique(dim=0)) == len(images)
    assert share_mirrored(changed) == 0
    assert 0.35 < share_mirrored(augment(images, 1, flip=True)) < 0.65
    assert torch.equal(augment(images, 0, flip=False), original)


@pytest.mark.parametrize("network", ["small", Perceptron()], ids=["small", "custom"])
def test_a_resumed_run_ends_where_an_unbroken_one_does(network, tmp_path, monkeypatch):
    unbroken = DeepEMS1L(network, BRIEF).fit(FEW, FEW_Y)
    steps, step = [], Trainer.step

    def interrupted_once(self, index, *batch):
        steps.append(index)
        if steps == list(range(25)):
            raise KeyboardInterrupt
        return step(self, index, *batch)

    monkeypatch.setattr(Trainer, "step", interrupted_once)
    model = DeepEMS1L(network, BRIEF, checkpoint=tmp_path / "state")
    with pytest.raises(KeyboardInterrupt):
        model.fit(FEW, FEW_Y)
    model.fit(FEW, FEW_Y)
    assert steps[25:] == list(range(BRIEF.round_starts[-1], 30))
    np.testing.assert_array_equal(model.label_distributions_, unbroken.label_distributions_)


def test_a_checkpoint_of_another_run_or_a_damaged_one_is_refused_and_kept(tmp_path):
    path, recipe = tmp_path / "state", Recipe(steps=2, rounds=0)
    model = DeepEMS1L(recipe=recipe, checkpoint=path).fit(FEW, FEW_Y)
    saved = path.read_bytes()
    for images, y in [(FEW[::-1], FEW_Y), (FEW, FEW_Y[::-1])]:
        with pytest.raises(StoreError, match="other images, labels or settings"):
            model.fit(images, y)
    with pytest.raises(StoreError, match="other images, labels or settings"):
        DeepEMS1L(recipe=recipe, checkpoint=path, random_state=1).fit(FEW, FEW_Y)
    assert path.read_bytes() == saved
    middle = len(saved) // 2
    for damaged in (saved[:middle], saved[:middle] + b"flip" + saved[middle + 4 :]):
        path.write_bytes(damaged)
        with pytest.raises(StoreError, match="damaged"):
            model.fit(FEW, FEW_Y)


def test_the_seed_matters_and_the_callers_state_is_left_alone():
    encoder, recipe = Perceptron(), replace(BRIEF, rounds=0)
    weights, random_state = encoder.layers[0].weight.clone(), torch.get_rng_state()
    first, second = (DeepEMS1L(encoder, recipe, random_state=s).fit(FEW, FEW_Y) for s in (0, 1))
    assert not np.allclose(first.label_distributions_, second.label_distributions_)
    assert torch.equal(encoder.layers[0].weight, weights)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_classes_come_back_as_given_and_float_images_are_read():
    y = np.array([f"d{code}" if code >= 0 else -1 for code in FEW_Y], object)
    model = DeepEMS1L(recipe=replace(BRIEF, method="lgc")).fit(FEW[:, None] / 255, y)
    assert list(model.classes_) == [f"d{code}" for code in range(10)]
    assert list(model.transduction_[FEW_Y >= 0]) == list(y[FEW_Y >= 0])
    assert list(model.predict(FEW)[FEW_Y < 0]) == list(model.transduction_[FEW_Y < 0])
    assert model.predict_proba(np.zeros((2, 20, 30, 3), np.uint8)).shape == (2, 10)


def test_rounds_run_on_the_cluster(client, tmp_path):
    def tasks_run():
        return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    before = tasks_run()
    model = DeepEMS1L(recipe=replace(BRIEF, rounds=1), scratch=tmp_path, client=client).fit(
        FEW, FEW_Y
    )
    assert tasks_run() > before and not list(tmp_path.iterdir())
    assert np.mean(model.pseudo_labels_ == TRUTH[:300]) > 0.5


def test_the_papers_network_trains_and_reloads(tmp_path):
    network, recipe = RECIPES["paper"]
    images = np.random.default_rng(0).integers(0, 256, (6, 12, 12, 3), np.uint8)
    recipe = replace(recipe, steps=2, rounds=0, batch_size=4)
    model = DeepEMS1L(network, recipe, device="cpu").fit(images, [3, 7, -1, -1, 3, 7])
    model.save(tmp_path)
    loaded, pixels = load_classifier(tmp_path), torch.from_numpy(images)
    assert loaded.classes == [3, 7]
    assert 3.1e6 < sum(parameter.numel() for parameter in loaded.parameters()) < 3.2e6
    torch.testing.assert_close(loaded.embed(pixels), model.network_.embed(pixels))


@pytest.mark.parametrize("shape", [(1, 1, 1), (28, 28, 1), (20, 90, 3), (224, 224, 3)])
def test_the_small_network_takes_any_size(shape):
    pixels = torch.zeros(2, *shape, dtype=torch.uint8)
    assert ImageClassifier("small", shape, "ab").embed(pixels).shape == (2, 128)


@pytest.mark.parametrize("network", [[], ["--network", f"{__name__}:Perceptron"]])
def test_the_command_writes_predictions_and_a_network_that_embed_reads(files, network):
    assert emsl_deep(*network) == 0
    table, folder = pd.read_csv("out.csv"), files / "out.csv.model"
    assert list(table["id"]) == list(range(300))
    assert list(table["label"][FEW_Y >= 0]) == [f"d{code}" for code in FEW_Y[FEW_Y >= 0]]
    assert {path.name for path in folder.iterdir()} == {"config.json", "model.safetensors"}

    assert main(["embed", "images.npy", "-o", "f.zarr", "--model", str(folder), *network]) == 0
    classifier = load_classifier(folder, *network[1:])
    scores = classifier.head(torch.tensor(zarr.open_array("f.zarr")[:])).softmax(1).detach()
    written = table[[f"score_{name}" for name in classifier.classes]]
    np.testing.assert_allclose(scores[FEW_Y < 0], written[FEW_Y < 0], atol=1e-4)


def test_evaluation_leaves_out_the_given_labels(files, capsys):
    assert emsl_deep("--rounds", "0") == 0
    truth = pd.DataFrame({"id": range(300), "label": [f"d{code}" for code in TRUTH[:300]]})
    truth.to_csv("truth.csv", index=False)
    assert main(["evaluate", "out.csv", "truth.csv", "--report", "report.html"]) == 0
    assert "Evaluated 270 samples" in capsys.readouterr().out


def test_a_saved_folder_cannot_name_code_to_run(tmp_path):
    DeepEMS1L(Perceptron(), Recipe(steps=1, rounds=0)).fit(FEW, FEW_Y).save(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["architecture"] = f"{__name__}:Perceptron"
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="custom network"):
        load_classifier(tmp_path)
    with pytest.raises(InputError, match="another network"):
        load_classifier(tmp_path, "small")


def test_a_folder_with_an_unreadable_image(files, capsys):
    (files / "scans").mkdir()
    for row in range(40):
        Image.fromarray(FEW[row]).resize((8 + row % 3, 8)).save(f"scans/{row:02}.png")
    (files / "scans/00.png").write_bytes(b"broken")
    (files / "labels.csv").write_text("id,label\n00.png,lost\n01.png,one\n02.png,two\n")
    assert emsl_deep("--rounds", "0", images="scans") == 0
    table = pd.read_csv("out.csv")
    assert list(table["id"]) == [f"{row:02}.png" for row in range(1, 40)]
    assert list(table["label"][:2]) == ["one", "two"]
    assert "skipped 00.png" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--rounds", "-1"], "rounds must be"),
        (["--rounds", "40"], "do not fit"),
        (["--learning-rate", "nan"], "learning_rate must be"),
        (["--learning-rate", "1e30"], "Lower the learning rate"),
        (["--network", "resnet"], "small, cnn13"),
        (["--network", "nowhere:Net"], "PYTHONPATH"),
        (["--network", "cnn13"], "Change the image size"),
        (["--device", "gpu"], "'gpu' cannot be used"),
        (["--multilabel"], "learns one"),
        (["--model-dir", "."], "did not write"),
        (["--model-dir", "images.npy"], "cannot be written"),
        (["-o", "labels.csv"], "also the input"),
    ],
)
def test_mistakes_are_named_and_write_nothing(files, capsys, options, cause):
    (files / "config.json").write_text("{}")
    assert emsl_deep(*options) == 2
    assert cause in capsys.readouterr().err
    assert not (files / "out.csv").exists() and not list(files.rglob("model.safetensors"))


def test_saving_replaces_only_an_earlier_network(tmp_path):
    network, weights = ImageClassifier("small", (8, 8, 1), "ab"), tmp_path / "model.safetensors"
    theirs = safetensors.torch.save({"mine": torch.ones(3)})
    for has_config in (False, True):
        if has_config:
            weights.unlink()
            save_classifier(network, tmp_path)
            save_classifier(network, tmp_path)
        weights.write_bytes(theirs)
        with pytest.raises(InputError, match=r"model\.safetensors that `emsl deep` did not write"):
            save_classifier(network, tmp_path)
        assert weights.read_bytes() == theirs


def test_the_clamped_grid_gives_border_padding():
    generator = torch.Generator().manual_seed(0)
    images = torch.rand(4, 3, 5, 9, generator=generator)
    grid = 4 * torch.rand(4, 6, 7, 2, generator=generator) - 2
    expected = torch.nn.functional.grid_sample(images, grid, "bilinear", "border", False)
    np.testing.assert_allclose(sample_with_border(images, grid), expected, atol=1e-5)
