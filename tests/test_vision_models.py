"""Each kind of image model against its own forward pass."""

import json
import shutil
import sys
import time
from dataclasses import replace
from io import BytesIO

import dask
import numpy as np
import pytest
import zarr
from PIL import Image

from emsl_dist.embedding.embedder import Embedder
from emsl_dist.embedding.entry import embed
from emsl_dist.errors import InputError, MissingExtraError
from emsl_dist.io.origin import origin_mismatch
from emsl_dist.vision.embed import EmbedJob

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

from safetensors.torch import save_file  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from emsl_dist.deep.saving import save_classifier  # noqa: E402
from emsl_dist.embedding.vision.networks import ImageClassifier  # noqa: E402
from emsl_dist.embedding.vision.pretrained import load_pretrained  # noqa: E402

PICTURES = np.random.default_rng(0).integers(0, 256, (10, 16, 16), dtype=np.uint8)
RGB = torch.tensor(PICTURES)[:, None].expand(-1, 3, -1, -1).float()
SMALL = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "image_size": 16,
    "patch_size": 4,
}
SETTINGS = {
    "image_processor_type": "ViTImageProcessor",
    "image_mean": [0.5, 0.4, 0.3],
    "image_std": [0.25] * 3,
    "size": 16,
}
NORMALISED = (RGB / 255 - torch.tensor(SETTINGS["image_mean"]).view(3, 1, 1)) / 0.25


@pytest.fixture
def images(tmp_path):
    np.save(tmp_path / "images.npy", PICTURES)
    return tmp_path / "images.npy"


def saved(path):
    return zarr.open_array(str(path), mode="r")[:]


def save(model, folder, file="preprocessor_config.json", settings=SETTINGS):
    model.eval().save_pretrained(folder)
    (folder / file).write_text(json.dumps(settings))
    return folder


def features_of(images, folder, precision="float32"):
    EmbedJob(images, folder.parent / "f.zarr", folder, precision=precision).run()
    return saved(folder.parent / "f.zarr")


def assert_summary(features, token):
    assert features.shape == (10, 48)
    np.testing.assert_allclose(3**0.5 * features[:, :16], F.normalize(token.detach()), atol=1e-5)


@pytest.mark.parametrize(
    ("file", "settings", "expected"),
    [
        ("preprocessor_config.json", SETTINGS, NORMALISED),
        ("processor_config.json", {"image_processor": SETTINGS}, NORMALISED),
        ("preprocessor_config.json", {"size": 16, "do_normalize": False}, RGB / 255),
        (
            "preprocessor_config.json",
            {**SETTINGS, "image_processor_type": "BitImageProcessor", "size": 24, "crop_size": 16},
            NORMALISED,
        ),
    ],
    ids=["transformers 4", "transformers 5", "not normalised", "never cropped"],
)
def test_a_transformer_gets_its_own_preprocessing(images, tmp_path, file, settings, expected):
    # A classifier's checkpoint has no pooler, which must not be invented at random.
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**SMALL))
    features = features_of(images, save(model, tmp_path / "vit", file, settings))
    assert_summary(features, model.vit(expected).last_hidden_state[:, 0])


def test_a_model_without_a_processor_is_refused(images, tmp_path):
    model = transformers.ViTModel(transformers.ViTConfig(**SMALL))
    with pytest.raises(InputError, match="no image processor"):
        features_of(images, save(model, tmp_path / "vit", "notes.json"))


def test_a_models_folder_is_known_by_its_content(images, tmp_path):
    def origin(name):
        return dict(zarr.open_array(tmp_path / name, mode="r").attrs)

    save_classifier(ImageClassifier("small", (16, 16, 1), "ab"), tmp_path / "net")
    first = embed(images, tmp_path / "0.zarr", Embedder("images", str(tmp_path / "net"))).embedder
    copy = shutil.copytree(tmp_path / "net", tmp_path / "copy", copy_function=shutil.copyfile)
    embed(images, tmp_path / "1.zarr", replace(first, model=str(copy)))
    assert origin_mismatch(origin("0.zarr"), origin("1.zarr")) is None

    save_classifier(ImageClassifier("small", (16, 16, 1), "ab"), tmp_path / "net")
    with pytest.raises(InputError, match="has changed"):
        embed(images, tmp_path / "1.zarr", first)
    embed(images, tmp_path / "1.zarr", replace(first, revision=None))
    assert "model_checksum" in origin_mismatch(origin("0.zarr"), origin("1.zarr"))
    assert not np.allclose(saved(tmp_path / "0.zarr"), saved(tmp_path / "1.zarr"))


@pytest.mark.parametrize("kind", ["Dinov2", "ViT"])
def test_a_transformer_that_the_kernels_can_take_stays_close(images, tmp_path, kind):
    sizes = SMALL | {"hidden_size": 128, "intermediate_size": 256, "initializer_range": 0.1}
    torch.manual_seed(0)
    model = getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**sizes))
    quick = features_of(images, folder := save(model, tmp_path / "model"), "auto")
    cosines = quick @ features_of(images, folder).T
    assert cosines.diagonal().min() > 0.998 > np.median(cosines)


def test_dinov2_in_float32_is_its_own_and_auto_is_close(images, tmp_path):
    model = transformers.Dinov2Model(transformers.Dinov2Config(**SMALL, initializer_range=0.2))
    folder = save(model, tmp_path / "dino")
    quick = features_of(images, folder, "auto")
    exact = features_of(images, folder)  # which must not make do with those
    assert_summary(exact, model(NORMALISED).pooler_output)
    assert (quick * exact).sum(axis=1).min() > 0.999
    np.testing.assert_array_equal(features_of(images, folder, "auto"), exact)


def test_a_masked_autoencoder_sees_every_patch(images, tmp_path):
    model = transformers.ViTMAEModel(transformers.ViTMAEConfig(**SMALL, initializer_range=0.2))
    features = features_of(images, save(model, tmp_path / "mae"))
    model.config.mask_ratio = 0.0
    assert_summary(features, model(NORMALISED).last_hidden_state[:, 0])


def test_any_other_random_model_is_refused(images, tmp_path, monkeypatch):
    folder = save(transformers.ViTModel(transformers.ViTConfig(**SMALL)), tmp_path / "vit")
    monkeypatch.setattr(torch.nn.Dropout, "forward", lambda _, x: F.dropout(x, 0.5))
    with pytest.raises(InputError, match="random"):
        features_of(images, folder)
    assert not list(tmp_path.glob("f.zarr*"))


def test_a_large_jpeg_is_decoded_small_unless_float32_is_asked_for(tmp_path):
    folder = save(transformers.ViTModel(transformers.ViTConfig(**SMALL)), tmp_path / "vit")
    Image.fromarray(PICTURES[0]).resize((256, 256)).save(jpeg := BytesIO(), "JPEG")
    (tmp_path / "large.jpg").write_bytes(jpeg.getvalue())
    whole = Image.open(jpeg).resize((16, 16), Image.Resampling.BICUBIC).convert("RGB")
    expected = load_pretrained(str(folder)).embed(torch.tensor(np.asarray(whole))[None]).numpy()
    assert 0.995 < np.sum(features_of(tmp_path / "large.jpg", folder, "auto") * expected) < 1 - 1e-6
    np.testing.assert_allclose(features_of(tmp_path / "large.jpg", folder), expected, atol=1e-6)


def test_other_timm_models_ask_for_timm(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    config = {"architecture": "convnext_atto", "pretrained_cfg": {}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(MissingExtraError, match=r"\[timm\]"):
        load_pretrained(str(tmp_path))


def test_timm_weights_against_a_resnet_written_out(tmp_path):
    torch.manual_seed(0)
    weights = {"fc.weight": torch.zeros(2, 512)}

    def unit(x, conv, norm, width, size, stride):
        kernel = torch.randn(width, x.shape[1], size, size) / (size * x.shape[1] ** 0.5)
        names = ("running_mean", "running_var", "weight", "bias")
        statistics = {f"{norm}.{name}": torch.rand(width) + 0.5 for name in names}
        weights.update({f"{conv}.weight": kernel, **statistics})
        return F.batch_norm(F.conv2d(x, kernel, None, stride, size // 2), *statistics.values())

    pixels = torch.randint(0, 256, (2, 64, 64, 3), dtype=torch.uint8)
    x = unit(pixels.permute(0, 3, 1, 2) / 255, "conv1", "bn1", 64, 7, 2)
    x = F.max_pool2d(x.relu(), 3, 2, 1)
    for stage, block in np.ndindex(4, 2):
        at, width, stride = f"layer{stage + 1}.{block}", 64 << stage, 1 + (stage > 0 == block)
        y = unit(x, f"{at}.conv1", f"{at}.bn1", width, 3, stride).relu()
        y = unit(y, f"{at}.conv2", f"{at}.bn2", width, 3, 1)
        if stride == 2:
            x = unit(x, f"{at}.downsample.0", f"{at}.downsample.1", width, 1, 2)
        x = (x + y).relu()
    save_file(weights, tmp_path / "model.safetensors")
    settings = {"input_size": [3, 64, 64], "mean": [0.0] * 3, "std": [1.0] * 3}
    config = {"architecture": "resnet18", "pretrained_cfg": settings}
    (tmp_path / "config.json").write_text(json.dumps(config))
    features = load_pretrained(str(tmp_path)).embed(pixels)
    np.testing.assert_allclose(3**0.5 * features[:, :512], F.normalize(x.mean((2, 3))), atol=1e-5)


def test_a_network_saved_by_deep(images, tmp_path):
    network = ImageClassifier("small", (16, 16, 1), ["a", "b"])
    save_classifier(network, tmp_path / "net")
    EmbedJob(images, tmp_path / "f.zarr", tmp_path / "net").run()
    expected = network.embed(torch.tensor(PICTURES[..., None]))
    np.testing.assert_allclose(saved(tmp_path / "f.zarr"), expected, atol=1e-5)


class Forgetful(torch.nn.Module):
    """A user's network that keeps its input on itself during a pass."""

    def forward(self, images):
        self.kept = images
        time.sleep(0.02)
        return self.kept.flatten(1)


def test_threads_do_not_share_a_custom_network(images, tmp_path):
    network = f"{__name__}:Forgetful"
    save_classifier(ImageClassifier(network, (16, 16, 1), "ab"), tmp_path / "net")
    with dask.config.set(num_workers=5):
        EmbedJob(images, tmp_path / "f.zarr", tmp_path / "net", network=network).run()
    np.testing.assert_allclose(saved(tmp_path / "f.zarr"), PICTURES.reshape(10, -1) / 255, 1e-6)
