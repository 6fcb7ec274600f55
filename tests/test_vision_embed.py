"""`emsl embed` from the images to the zarr array."""

import json
import subprocess
import sys
import uuid

import fsspec
import numpy as np
import pytest
import zarr
from PIL import Image

from emsl_dist.cli.main import main
from emsl_dist.errors import ClusterError, InputError
from emsl_dist.io.features import read_features
from emsl_dist.vision import embed, output
from emsl_dist.vision.embed import EmbedJob

PICTURES = np.random.default_rng(0).integers(0, 256, (40, 16, 16), dtype=np.uint8)
EXPECTED = PICTURES.reshape(40, -1) / np.float32(255)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(embed, "IMAGES_PER_TASK", 1)
    monkeypatch.setattr(output, "CHUNK_BYTES", 7 * 4 * 256)
    (tmp_path / "images").mkdir()
    for row, picture in enumerate(PICTURES):
        Image.fromarray(picture).save(tmp_path / "images" / f"{row:03}.png")
    return tmp_path / "images"


def saved(path):
    return zarr.open_array(str(path), mode="r")[:]


def test_workers_write_features_and_ids_that_the_reader_accepts(folder, tmp_path, client):
    folder = folder.rename(tmp_path / "scans::2024")
    EmbedJob(folder, tmp_path / "f.zarr", "pixels").run(client)
    features = read_features(tmp_path / "f.zarr")
    np.testing.assert_array_equal(features.array.compute(), EXPECTED)
    assert list(features.ids) == [f"{row:03}.png" for row in range(40)]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["f.zarr", folder.name]


def test_a_worker_that_cannot_reach_the_images_is_named(folder, tmp_path, client):
    job = EmbedJob(folder, tmp_path / "f.zarr", "pixels")
    folder.rename(tmp_path / "gone")
    with pytest.raises(ClusterError, match=r"tcp://127.0.0.1:\d+: cannot reach .*images"):
        job.run(client)


def test_unreadable_images_are_named_and_skipped(folder, tmp_path, capsys):
    broken = [3, *range(32, 40)]  # the last batch is lost whole
    for row in broken:
        path = folder / f"{row:03}.png"
        path.write_bytes(path.read_bytes()[: 4 * row])
    assert main(["embed", str(folder), "-o", str(tmp_path / "f.zarr"), "--model", "pixels"]) == 0
    assert "skipped 003.png" in capsys.readouterr().err
    np.testing.assert_array_equal(saved(tmp_path / "f.zarr"), np.delete(EXPECTED, broken, 0))
    assert saved(tmp_path / "f.zarr" / "ids")[3] == "004.png"

    Image.fromarray(PICTURES[3]).save(folder / "003.png")
    main(["embed", str(folder), "-o", str(tmp_path / "f.zarr"), "--model", "pixels"])
    assert "24 of 40 images are done" in capsys.readouterr().err
    np.testing.assert_array_equal(saved(tmp_path / "f.zarr"), EXPECTED[:32])


def test_resuming_redoes_only_what_is_missing_damaged_or_changed(folder, tmp_path, caplog):
    job = EmbedJob(folder, tmp_path / "f.zarr", "pixels")
    save, keys = job.output.save, []

    def interrupt_the_fifth(key, batch):
        if len(keys) == 4:
            raise KeyboardInterrupt
        save(key, batch)
        keys.append(key)

    job.output.save = interrupt_the_fifth
    with pytest.raises(KeyboardInterrupt):
        job.run()
    assert not (tmp_path / "f.zarr").exists()
    (tmp_path / "f.zarr.partial" / f"{keys[1]}.npz").write_bytes(b"PK\x03\x04 cut short")
    Image.fromarray(PICTURES[1]).save(folder / "000.png")
    with caplog.at_level("INFO", "emsl_dist"):
        EmbedJob(folder, tmp_path / "f.zarr", "pixels").run()
    assert "16 of 40 images are done" in caplog.text
    np.testing.assert_array_equal(saved(tmp_path / "f.zarr"), EXPECTED[[1, *range(1, 40)]])


def test_a_finished_array_is_kept_until_it_is_damaged(folder, tmp_path):
    job, chunk = EmbedJob(folder, tmp_path / "f.zarr", "pixels"), tmp_path / "f.zarr/c/1/0"
    job.run()
    written = chunk.stat().st_mtime_ns
    job.run()
    assert chunk.stat().st_mtime_ns == written
    chunk.write_bytes(chunk.read_bytes()[::-1])
    job.run()
    chunk.unlink()
    assert np.isnan(saved(tmp_path / "f.zarr")[7:14]).all()
    job.run()
    np.testing.assert_array_equal(saved(tmp_path / "f.zarr"), EXPECTED)


def test_other_files_are_never_overwritten(folder):
    for taken in (folder, folder / "000.png"):
        with pytest.raises(InputError, match="was not written by"):
            EmbedJob(folder, taken, "pixels")


def test_urls(folder):
    root = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").put(f"{folder}/", f"{root}/images", recursive=True)
    EmbedJob(f"{root}/images", f"{root}/f.zarr", "pixels").run()
    np.testing.assert_array_equal(saved(f"{root}/f.zarr"), EXPECTED)


def test_pixels_imports_no_torch(folder, tmp_path):
    code = (
        "import sys; from emsl_dist.cli.main import main; "
        "sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    )
    arguments = ["embed", folder, "-o", tmp_path / "f.zarr", "--model", "pixels"]
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)


def test_a_saved_transformer_against_its_own_forward_pass(folder, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    config = transformers.ViTConfig(
        hidden_size=8, num_hidden_layers=4, num_attention_heads=2, image_size=16, patch_size=4
    )
    # A classifier's checkpoint has no pooler, which must not be invented at random.
    model = transformers.ViTForImageClassification(config).eval()
    model.save_pretrained(tmp_path / "vit")
    settings = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3, "size": 16}
    (tmp_path / "vit" / "preprocessor_config.json").write_text(json.dumps(settings))
    EmbedJob(folder, tmp_path / "f.zarr", tmp_path / "vit").run()
    images = (torch.tensor(PICTURES)[:, None].expand(-1, 3, -1, -1) / 255 - 0.5) / 0.25
    token = model.vit(images).last_hidden_state[:, 0].detach().numpy()
    features = saved(tmp_path / "f.zarr")
    assert features.shape == (40, 24)
    expected = token / np.linalg.norm(token, axis=1, keepdims=True)
    np.testing.assert_allclose(3**0.5 * features[:, :8], expected, atol=1e-5)


def test_timm_weights_against_a_resnet_written_out(tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers")
    from safetensors.torch import save_file
    from torch.nn import functional as F

    from emsl_dist.vision.pretrained import load_pretrained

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


def test_a_network_saved_by_deep(folder, tmp_path):
    torch = pytest.importorskip("torch")
    from emsl_dist.vision.networks import ImageClassifier, save_classifier

    network = ImageClassifier("small", (16, 16, 1), ["a", "b"])
    save_classifier(network, tmp_path / "net")
    EmbedJob(folder, tmp_path / "f.zarr", tmp_path / "net").run()
    expected = network.embed(torch.tensor(PICTURES[..., None]))
    np.testing.assert_allclose(saved(tmp_path / "f.zarr"), expected, atol=1e-5)
