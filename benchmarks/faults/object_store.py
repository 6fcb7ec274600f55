"""moto's imitation of S3 on loopback, which can be told to answer with errors."""

import logging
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
_APP = create_backend_app("s3")
_BACKEND = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
logging.getLogger("werkzeug").setLevel(logging.ERROR)


class ObjectStore:
    """One new bucket, which starts with a folder's files."""

    def __init__(self, folder: Path, on_request: Callable[[], None]) -> None:
        self.bucket = uuid.uuid4().hex
        self.status = ""
        self.n_to_fail = 0.0
        self._on_request = on_request
        _BACKEND.create_bucket(self.bucket, "us-east-1")
        for path in filter(Path.is_file, folder.rglob("*")):
            _BACKEND.put_object(self.bucket, str(path.relative_to(folder)), path.read_bytes())
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.settings = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._server.port}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "2",
            "no_proxy": "127.0.0.1",
        }

    def copy_to(self, folder: Path) -> None:
        folder.mkdir()
        for name, key in list(_BACKEND.get_bucket(self.bucket).keys.items()):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(key.value)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        self._on_request()
        if self.n_to_fail <= 0:
            return _APP(request, respond)
        self.n_to_fail -= 1
        request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        code = ERRORS[self.status]
        respond(self.status, [("Content-Type", "application/xml")])
        return [f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()]
