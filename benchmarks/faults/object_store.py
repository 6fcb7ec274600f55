"""moto's imitation of S3 on loopback, which can answer with errors or lose its replies."""

import logging
import socket
import threading
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from moto.core import DEFAULT_ACCOUNT_ID
from moto.moto_server.werkzeug_app import create_backend_app
from moto.s3.models import s3_backends
from werkzeug.serving import make_server

ERRORS = {"500 Internal Server Error": "InternalError", "503 Slow Down": "SlowDown"}
ERRORS["403 Forbidden"] = "AccessDenied"
CUT = "cut"  # in place of a status: the connection ends with no answer
BUCKET = "bucket"
_APP = create_backend_app("s3")
_BACKEND = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
logging.getLogger("werkzeug").setLevel(logging.ERROR)


class ObjectStore:
    """A server with one bucket, `BUCKET`, which starts with a folder's files.

    `take_step` is told of each request before it is applied, and of each write after. If it then
    returns True, that reply is lost, and so are those to the next `n_to_lose` writes.
    """

    def __init__(self, folder: Path, take_step: Callable[[str], bool]) -> None:
        self.status = ""
        self.n_to_fail = self.n_to_lose = 0.0
        self._bucket = uuid.uuid4().hex  # its name in moto, which all servers share
        self._take_step = take_step
        _BACKEND.create_bucket(self._bucket, "us-east-1")
        for path in filter(Path.is_file, folder.rglob("*")):
            _BACKEND.put_object(self._bucket, str(path.relative_to(folder)), path.read_bytes())
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        self.settings = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._server.port}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "2",
            "no_proxy": "127.0.0.1",
        }

    def copy_to(self, folder: Path) -> None:
        for name, key in list(_BACKEND.get_bucket(self._bucket).keys.items()):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(key.value)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        for key in {"PATH_INFO", "RAW_URI", "REQUEST_URI", "HTTP_X_AMZ_COPY_SOURCE"} & {*request}:
            request[key] = request[key].replace(BUCKET, self._bucket, 1)
        self._take_step("request")
        if self.n_to_fail > 0:
            self.n_to_fail -= 1
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            return self._fail(request, respond)
        if request["REQUEST_METHOD"] in ("GET", "HEAD"):
            return _APP(request, respond)
        head: list[Any] = []
        body = list(_APP(request, lambda *words: head.extend(words)))
        has_condition = {"HTTP_IF_MATCH", "HTTP_IF_NONE_MATCH"} & {*request}
        is_commit = has_condition and "/scratch/" not in request["PATH_INFO"]
        if self._take_step("write") or (is_commit and self._take_step("commit")):
            return self._fail(request, respond)
        if self.n_to_lose > 0:
            self.n_to_lose -= 1
            return self._fail(request, respond)
        respond(*head)
        return body

    def _fail(self, request: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        if self.status == CUT:
            request["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            raise ConnectionResetError  # which the server takes for a client that has left
        code = ERRORS[self.status]
        respond(self.status, [("Content-Type", "application/xml")])
        return [f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()]
