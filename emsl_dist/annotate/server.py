"""The web server, which answers only the page that was opened with its token."""

import asyncio
import json
import secrets
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, HTTPError, RequestHandler

from emsl_dist.annotate.desk import Conflict
from emsl_dist.annotate.routes import Routes
from emsl_dist.errors import InputError

_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_MOST_REQUEST_BYTES = 2**20
_THREADS = 16
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class _Guarded(RequestHandler):
    def set_default_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        # Any port will do, since a tunnel may change it. Another name means DNS rebinding.
        request = self.request
        if "Host" not in request.headers or request.host_name not in self.settings["hosts"]:
            raise HTTPError(403, reason="Unknown host")
        if request.headers.get("Origin") not in (None, f"http://{request.host}"):
            raise HTTPError(403, reason="Foreign origin")
        token = self.get_query_argument("token", "").encode()
        if not secrets.compare_digest(token, self.settings["token"].encode()):
            raise HTTPError(403, reason="Open the address that emsl annotate printed last")

    def write_error(self, status_code: int, **_: Any) -> None:
        self.finish({"error": self._reason})

    def log_exception(self, kind: Any, error: Any, traceback: Any) -> None:
        if not isinstance(error, HTTPError):
            super().log_exception(kind, error, traceback)

    def _request_summary(self) -> str:
        return f"{self.request.method} {self.request.path}"  # without the token

    async def in_thread(self, function: Any, *args: Any) -> None:
        """Reply with the function's result, or with the reason why there is none."""
        loop = asyncio.get_running_loop()
        try:
            self.write(await loop.run_in_executor(self.settings["threads"], function, *args))
        except (InputError, OSError) as error:
            bad_input = 409 if isinstance(error, Conflict) else 400
            self.set_status(bad_input if isinstance(error, InputError) else 500)
            self.set_header("Cache-Control", "no-store")
            self.write({"error": str(error)})


class _Page(_Guarded):
    def get(self, name: str | None) -> None:
        name = name or "index.html"
        if not (file := files(__package__) / "page" / name).is_file():
            raise HTTPError(404)
        self.set_header("Content-Type", f"{_TYPES[name.split('.')[1]]}; charset=utf-8")
        self.write(file.read_text("utf-8").replace("{{token}}", self.settings["token"]))


class _Image(_Guarded):
    async def get(self, size: str, row: str) -> None:
        self.set_header("Content-Type", "image/png")
        self.set_header("Cache-Control", "private, max-age=600")  # the page fetches ahead
        await self.in_thread(self.settings["routes"].samples.png, int(row), size == "thumbnail")


class _Api(_Guarded):
    async def post(self, name: str) -> None:
        if name not in self.settings["routes"].by_name:
            raise HTTPError(404)
        try:
            request = json.loads(self.request.body)
        except (ValueError, RecursionError):
            raise HTTPError(400, reason="The request is not JSON") from None
        await self.in_thread(self.settings["routes"].call, name, request)


class _Missing(_Guarded):
    def prepare(self) -> None:
        super().prepare()
        raise HTTPError(404)


@contextmanager
def listen(host: str, port: int) -> Iterator[list[socket.socket]]:
    """Port 0 is any that is free."""
    if host in ("", "0.0.0.0", "::"):
        raise InputError("--host must be the name or address that browsers will use.")
    try:
        sockets = bind_sockets(port, host)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port} ({error.strerror or error}). Choose another "
            "--port or --host."
        ) from error
    try:
        yield sockets
    finally:
        for listening in sockets:
            listening.close()


@contextmanager
def serve(routes: Routes, host: str, sockets: list[socket.socket]) -> Iterator[str]:
    """Serve on a thread of its own. Gives the page's address."""
    token, name = secrets.token_urlsafe(24), f"[{host}]" if ":" in host else host.lower()
    threads, loop, stop = ThreadPoolExecutor(_THREADS), asyncio.new_event_loop(), asyncio.Event()
    application = Application(
        [
            (r"/(\w+\.(?:css|js))?", _Page),
            (r"/(image|thumbnail)/([0-9]{1,10})", _Image),
            (r"/api/(\w+)", _Api),
        ],
        default_handler_class=_Missing,
        log_function=lambda _: None,
        routes=routes,
        token=token,
        hosts={name, *_LOOPBACK_NAMES},
        threads=threads,
    )

    async def run() -> None:
        server = HTTPServer(application, max_body_size=_MOST_REQUEST_BYTES)
        server.add_sockets(sockets)
        await stop.wait()
        server.stop()
        await server.close_all_connections()

    def run_loop() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(run())

    address = f"http://{name}:{sockets[0].getsockname()[1]}/?token={token}"
    (thread := threading.Thread(target=run_loop, daemon=True)).start()
    try:
        yield address
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()
        threads.shutdown()  # an answer that is being written is finished
