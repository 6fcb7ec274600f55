"""The web server. It gives the job's data only to a browser that has the token."""

import asyncio
import json
import secrets
import socket
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.resources import files
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

from tornado.httpserver import HTTPServer
from tornado.web import Application, HTTPError, RequestHandler

from emsl_dist.annotate.labels import Conflict
from emsl_dist.annotate.routes import Routes
from emsl_dist.errors import InputError, StoreError
from emsl_dist.io.files import open_input

_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Prefix")
_MOST_REQUEST_BYTES = _BYTES_PER_WRITE = 2**20
_THREADS = 16
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class _Guarded(RequestHandler):
    needs_token = True

    def set_default_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        # Any port will do, since a tunnel may change it. Another name means DNS rebinding, unless
        # a proxy has passed the request on.
        request, headers, hosts = self.request, self.request.headers, self.settings["hosts"]
        is_proxied = any(name in headers for name in _PROXY_HEADERS)
        if "Host" not in headers or not (request.host_name in hosts or is_proxied):
            raise HTTPError(403, reason="Unknown host. Name it with --proxy-host")
        origin = urlsplit(headers.get("Origin", f"//{request.host}"))
        is_own = origin.netloc in (request.host, headers.get("X-Forwarded-Host"))
        is_own |= origin.hostname in self.settings["proxies"]
        if not is_own and headers.get("Sec-Fetch-Site") != "same-origin":
            raise HTTPError(403, reason="Foreign origin. Name a proxy with --proxy-host")
        token = self.get_query_argument("token", "").encode()
        if self.needs_token and not secrets.compare_digest(token, self.settings["token"].encode()):
            raise HTTPError(403, reason="Open the whole address that emsl annotate printed last")

    def write_error(self, status_code: int, **_: Any) -> None:
        self.finish({"error": f"{self._reason}."})

    def log_exception(self, kind: Any, error: Any, traceback: Any) -> None:
        if not isinstance(error, HTTPError):
            super().log_exception(kind, error, traceback)

    def _request_summary(self) -> str:
        return f"{self.request.method} {self.request.path}"  # without the token

    async def in_thread(self, function: Any, *args: Any) -> Any:
        """Return the function's result, or reply with the reason why there is none."""
        loop = asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(self.settings["threads"], function, *args)
        except (InputError, StoreError, OSError) as error:
            bad_input = 409 if isinstance(error, Conflict) else 400
            self.set_status(bad_input if isinstance(error, InputError) else 500)
            self.set_header("Cache-Control", "no-store")
            self.write({"error": str(error)})
            return None


class _Code(_Guarded):
    needs_token = False  # the page's scripts and styles are the same for every job

    def get(self, name: str) -> None:
        file = files(__package__) / "page" / name
        if not file.is_file():
            raise HTTPError(404)
        self.set_header("Content-Type", f"{_TYPES[name.split('.')[1]]}; charset=utf-8")
        self.write(file.read_bytes())


class _Page(_Code):
    needs_token = True

    def get(self, name: str = "") -> None:
        if name:  # a proxy's prefix with no slash, from which relative addresses would lead astray
            self.redirect(f"./{self.request.path.rpartition('/')[2]}/?{self.request.query}")
        else:
            super().get("index.html")

    def write_error(self, status_code: int, **_: Any) -> None:
        title = '<!doctype html><html lang="en"><title>emsl annotate</title>'
        self.finish(f"{title}<main><h1>This page cannot be shown</h1><p>{self._reason}.</main>")


class _Picture(_Guarded):
    async def get(self, size: str, row: str) -> None:
        self.set_header("Cache-Control", "private, max-age=600")  # the page fetches ahead
        content = await self.in_thread(self._content, size, int(row))
        if content is not None:
            self.set_header("Content-Type", "image/png" if b"PNG" in content[:4] else "image/jpeg")
            self.write(content)

    def _content(self, size: str, row: int) -> bytes:
        routes = self.settings["routes"]
        pictures, mark = routes.job.samples.pictures, self.get_query_argument("job", routes.mark)
        if pictures is None or row >= routes.job.rows.count or mark != routes.mark:
            raise InputError("This job has no such image.")
        if size == "thumbnail":
            return pictures.thumbnail(row)
        try:
            contrast = float(self.get_query_argument("contrast", "1"))
            level = float(self.get_query_argument("level", "0.5"))
        except ValueError:
            raise InputError("The contrast and the level must be numbers.") from None
        return pictures.png(row, contrast, level)


class _Download(_Guarded):
    async def get(self, kind: str) -> None:
        path = await self.in_thread(self.settings["routes"].download, kind)
        if path is None:
            return
        name = {"certify": "certified"}.get(kind, kind) + "".join(PurePath(path).suffixes[-1:])
        self.set_header("Content-Type", "application/octet-stream")
        self.set_header("Content-Disposition", f'attachment; filename="{name}"')
        with open_input(path) as stream:
            while part := stream.read(_BYTES_PER_WRITE):
                self.write(part)
                await self.flush()


class _Api(_Guarded):
    async def post(self, name: str) -> None:
        if name not in self.settings["routes"].by_name:
            raise HTTPError(404)
        try:
            request = json.loads(self.request.body)
        except (ValueError, RecursionError):
            raise HTTPError(400, reason="The request is not JSON") from None
        reply = await self.in_thread(self.settings["routes"].call, name, request)
        if reply is not None:
            self.write(reply)


@contextmanager
def serve(
    routes: Routes, host: str, sockets: list[socket.socket], token: str, proxies: Sequence[str] = ()
) -> Iterator[str]:
    """Serve on a thread of its own, and yield the page's address.

    The page names everything by relative paths, so a proxy may keep its prefix or strip it.
    """
    name = f"[{host}]" if ":" in host else host.lower()
    proxies = [proxy.lower() for proxy in proxies]
    threads, loop, stop = ThreadPoolExecutor(_THREADS), asyncio.new_event_loop(), asyncio.Event()
    application = Application(
        [
            (r".*/page/(\w+\.(?:css|js))", _Code),
            (r".*/(image|thumbnail)/([0-9]{1,10})", _Picture),
            (r".*/download/(labels|predictions|certify)", _Download),
            (r".*/api/(\w+)", _Api),
            (r".*/([^/]*)", _Page),
        ],
        log_function=lambda _: None,
        routes=routes,
        token=token,
        hosts={name, *_LOOPBACK_NAMES, *proxies},
        proxies=proxies,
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
    thread = threading.Thread(target=run_loop, daemon=True)
    thread.start()
    try:
        yield address
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()
        threads.shutdown()  # an answer that is being written is finished
