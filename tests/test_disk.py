"""Replacing, syncing and locking local files."""

import errno
import fcntl
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from emsl_dist import Graph, build_graph
from emsl_dist.store.checkpoint import Checkpoint
from emsl_dist.store.commit import Pointer
from emsl_dist.store.disk import locked
from emsl_dist.store.location import Location
from tests.test_commit import W, draft
from tests.test_store import IDS, X


def test_a_file_keeps_its_link_and_its_permissions_and_loses_old_drafts(tmp_path):
    (file := tmp_path / "file").write_text("old")
    file.chmod(0o440)
    (link := tmp_path / "link").symlink_to(file)
    unfinished = Location.of(file).replacing()
    unfinished.__enter__().write(b"late")
    Location.of(link).write(b"new")
    assert (file.read_text(), file.stat().st_mode & 0o777, link.is_symlink()) == (
        "new",
        0o440,
        True,
    )
    assert sorted(os.listdir(tmp_path)) == ["file", "link"]
    with pytest.raises(OSError, match="another command wrote"):
        unfinished.__exit__(None, None, None)


@pytest.mark.parametrize(("number", "result"), [(errno.EIO, b"old"), (errno.EINVAL, b"new")])
def test_a_failed_sync_keeps_the_old_file_unless_the_disk_never_syncs(tmp_path, number, result):
    (file := Location.of(tmp_path / "file")).write(b"old")
    with mock.patch("os.fsync", side_effect=OSError(number, "")):
        try:
            file.write(b"new")
        except OSError as error:
            assert error.errno == errno.EIO
    assert file.read() == result and os.listdir(tmp_path) == ["file"]


def test_a_power_cut_just_after_any_commit_loses_nothing(tmp_path, monkeypatch):
    """A file outlasts it if its content was synced, and its name in each folder above it."""
    contents, names, commits = set(), set(), []
    fsync, advance = os.fsync, Pointer.advance

    def note(descriptor):
        status = os.fstat(descriptor)
        contents.add((status.st_ino, status.st_size))
        if Path(f"/dev/fd/{descriptor}").is_dir():
            names.update((status.st_ino, name) for name in os.listdir(descriptor))
        fsync(descriptor)

    def check(pointer, *args):
        for path in tmp_path.rglob("*"):
            is_needed = not any("scratch" in part or ".lock" in part for part in path.parts)
            if path.is_file() and is_needed:
                assert (path.stat().st_ino, path.stat().st_size) in contents, path
                for step in [path, *path.parents][: len(path.relative_to(tmp_path).parts)]:
                    assert (step.parent.stat().st_ino, step.name) in names, step

    def checked_advance(pointer, *args, **options):
        if "scratch" in pointer.file.url:
            return advance(pointer, *args, **options)
        check(pointer)
        advance(pointer, *args, **options)
        check(pointer)
        commits.append(pointer.file.name)

    monkeypatch.setattr(os, "fsync", note)
    monkeypatch.setattr(Pointer, "advance", checked_advance)
    graph = build_graph(X[:60], tmp_path / "new/g", n_blocks=2, ids=IDS[:60])
    draft(graph.append(X[60:70], IDS[60:70]).store, 1).commit()
    checkpoint = Checkpoint(Location.of(tmp_path / "saves"), "job")
    checkpoint.write_block(save := checkpoint.new_save(), 0, {"u": X})
    checkpoint.commit(save, "flow", {})
    assert commits == ["zarr.json", "zarr.json", "solution-a.json", "checkpoint.json"]


def test_a_lock_keeps_others_out_until_its_process_ends(tmp_path):
    hold = (
        f"from emsl_dist.store.disk import locked\nwith locked({f'{tmp_path}/lock'!r}): input('!')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold], **pipes) as holder:
        assert holder.stdout.read(1) == b"!"
        with pytest.raises(BlockingIOError), locked(tmp_path / "lock", wait=False):
            pass
        holder.kill()
    with locked(tmp_path / "lock", wait=False) as is_held:
        assert is_held


@pytest.mark.parametrize(
    "number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL, 524]
)
def test_a_disk_without_locks_still_commits(tmp_path, number):
    with mock.patch.object(fcntl, "flock", side_effect=OSError(number, os.strerror(number))):
        graph = Graph.from_scipy(W, tmp_path / "g", 1)
        with locked(tmp_path / "lock", wait=False) as is_held:
            assert not is_held
    np.testing.assert_array_equal(graph.to_scipy().toarray(), W - np.eye(4))


def test_a_lock_that_cannot_be_opened_is_an_error(tmp_path):
    with pytest.raises(IsADirectoryError), locked(tmp_path):
        pass
