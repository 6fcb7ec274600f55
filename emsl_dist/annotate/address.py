"""The page's port and token. The same command gets the same again, so open tabs outlive it."""

import hashlib
import json
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tornado.netutil import bind_sockets

from emsl_dist.errors import InputError
from emsl_dist.project.log import login_name


@contextmanager
def listen(
    folder: Path, host: str, port: int, annotator: str | None = None
) -> Iterator[tuple[list[socket.socket], str]]:
    """Yield the sockets and the token. Port 0 is the one of last time, or else any that is free.

    Both are kept in the job's `folder`, in a file that only this user can read.
    """
    if host in ("", "0.0.0.0", "::"):
        raise InputError("--host must be the name or address that browsers will use.")
    file, kept = _file_in(folder, annotator), {}
    with suppress(OSError, ValueError):
        kept = json.loads(file.read_bytes())
    sockets: list[socket.socket] = []
    if not port and kept.get("port"):
        with suppress(OSError):
            sockets = bind_sockets(kept["port"], host)
    try:
        sockets = sockets or bind_sockets(port, host)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port} ({error.strerror or error}). Choose another "
            "--port or --host."
        ) from error
    try:
        token = kept.get("token") or secrets.token_urlsafe(24)
        with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as stream:
            json.dump({"port": sockets[0].getsockname()[1], "token": token}, stream)
        yield sockets, token
    finally:
        for listening in sockets:
            listening.close()


def _file_in(folder: Path, annotator: str | None) -> Path:
    """Another user, machine or copy of the folder has another file, and so another token."""
    owner = repr((login_name() or "", socket.gethostname(), str(folder), annotator)).encode()
    return folder / f".page-{hashlib.sha256(owner).hexdigest()[:12]}.json"
