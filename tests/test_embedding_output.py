"""Two commands that embed into one output."""

from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import zarr

from emsl_dist.embedding import output as module
from emsl_dist.embedding.batches import Batch, make_keys
from emsl_dist.embedding.output import FeaturesOutput
from emsl_dist.embedding.samples import Samples
from emsl_dist.store.commit import ConflictError

FEATURES = np.arange(12, dtype=np.float32).reshape(4, 3)
KEYS = make_keys("model", np.array(list("abcd"), "S16"))
IDS = np.array(list("abcd"), np.dtypes.StringDType())


def started(path, rows=()):
    output, rows = FeaturesOutput(str(path)), list(rows)
    output.start()
    output.save(Batch(KEYS[rows], FEATURES[rows], np.zeros(len(rows), np.uint8)))
    return output


def finish(output, rows):
    return output.finish(KEYS[rows], Samples(IDS[rows], np.arange(len(rows)), KEYS[rows]), {})


def test_a_second_command_waits_while_the_first_writes_the_array(tmp_path, monkeypatch):
    path, rows = tmp_path / "x.zarr", [0, 1, 2, 3]
    first, second = started(path, rows), started(path)
    write, rivals = first._stage, []
    with ThreadPoolExecutor(1) as pool:

        def write_then_race(*arguments):
            width = write(*arguments)
            rivals.append(pool.submit(finish, second, rows))
            wait(rivals, timeout=1)
            return width

        monkeypatch.setattr(first, "_stage", write_then_race)
        assert finish(first, rows) == rivals[0].result() == 3
    np.testing.assert_array_equal(zarr.open_array(path, mode="r")[:], FEATURES)
    assert list(tmp_path.iterdir()) == [path]


def test_rows_are_not_mixed_up_when_another_command_has_reordered_the_array(tmp_path):
    path = tmp_path / "x.zarr"
    finish(started(path, range(4)), [0, 1, 2, 3])
    slow = started(path)
    finish(started(path), [3, 2, 1, 0])
    finish(slow, [1, 0, 2])
    np.testing.assert_array_equal(zarr.open_array(path, mode="r")[:], FEATURES[[1, 0, 2]])


def test_a_command_whose_batches_were_taken_leaves_the_other_s_array(tmp_path):
    path = tmp_path / "x.zarr"
    slow = started(path, [2, 3])
    finish(started(path, [0, 1]), [0, 1])
    with pytest.raises(OSError, match="another command"):
        finish(slow, [2, 3])
    np.testing.assert_array_equal(zarr.open_array(path, mode="r")[:], FEATURES[:2])


@pytest.mark.parametrize("step", [0, 1, 3, 6])
def test_on_s3_the_loser_leaves_the_winners_array_whole(s3, monkeypatch, step):
    """The rival does all its work before this step of the first: its commit, or a file's copy."""
    path, steps = f"s3://data/race-{step}/x.zarr", iter(range(100))
    first = started(path, range(4))

    def raced(function):
        def run(*arguments):
            if next(steps) == step:
                finish(started(path, range(4)), [3, 2, 1, 0])
            return function(*arguments)

        return run

    monkeypatch.setattr(module, "CHUNK_BYTES", 2 * 3 * 4)
    monkeypatch.setattr(module, "_copy", raced(module._copy))
    monkeypatch.setattr(first, "_commit", raced(first._commit))
    with pytest.raises(ConflictError):
        finish(first, [0, 1, 2, 3])
    np.testing.assert_array_equal(zarr.open_array(path, mode="r")[:], FEATURES[::-1])
    np.testing.assert_array_equal(Samples.read(path).ids, IDS[::-1])
    assert not s3.files.find(f"{path}.partial")
