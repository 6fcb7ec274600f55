"""Messages between the members of a team, on connections that Dask has made.

Every step of a program is a swap: one message to each of some peers, and one back from each.
"""

import asyncio
import concurrent.futures
import selectors
import socket
import ssl
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Protocol

from emsl_dist.runtime.internals import Comm

_HEADER_BYTES = 8
_JOINED_BYTES = 2**15  # beyond this, a copy costs more than sending the length apart
_CHECK_SECONDS = 0.2  # how soon a waiting program notices that its run was closed
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)

Messages = Mapping[int, memoryview]  # bytes, by peer


class Stopped(Exception):
    """The run was closed, or lost a member, while a program was under way."""


class Links(Protocol):
    def swap(self, messages: Messages) -> Callable[[], Messages]:
        """Start to send. Call the result for the replies, which hold until the next swap.

        The messages must stay as they are until then.
        """

    def close(self) -> None: ...


class SocketLinks:
    """The program's own thread reads and writes the comms' sockets.

    Passing a message through the two workers' event loops takes most of a millisecond, which is a
    third of an iteration on 70,000 nodes.
    """

    def __init__(self, sockets: Mapping[int, socket.socket]) -> None:
        self._lines = {peer: _Line(connection) for peer, connection in sockets.items()}
        self._courier = concurrent.futures.ThreadPoolExecutor(1)
        self._in_use = threading.Lock()
        self._closed = False

    def swap(self, messages: Messages) -> Callable[[], Messages]:
        lines = {peer: self._lines[peer] for peer in messages}
        for peer, line in lines.items():
            line.begin(messages[peer])
            self._attempt(line.write)
        if any(line.unsent for line in lines.values()):
            # More than the system buffers: a thread keeps it moving while the program computes.
            return self._courier.submit(self._complete, lines).result
        return partial(self._complete, lines)

    def close(self) -> None:
        """Once this returns the sockets are left alone, and their comms can be closed."""
        with self._in_use:
            self._closed = True

    def _complete(self, lines: Mapping[int, "_Line"]) -> Messages:
        busy = list(lines.values())
        while True:
            for line in busy:
                self._attempt(line.write)
                self._attempt(line.read)
            if not (busy := [line for line in busy if line.events]):
                return {peer: line.message for peer, line in lines.items()}
            # A socket that is closed meanwhile cannot be watched, and the next attempt says so.
            with selectors.DefaultSelector() as selector, suppress(OSError, ValueError):
                for line in busy:
                    selector.register(line.connection, line.events)
                selector.select(_CHECK_SECONDS)

    def _attempt(self, transfer: Callable[[], None]) -> None:
        with self._in_use:
            if self._closed:
                raise Stopped
            try:
                transfer()
            except _WOULD_BLOCK:
                pass
            except OSError as error:
                raise Stopped from error


class _Line:
    """A non-blocking socket with one message under way in each direction, its length first."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._header = bytearray(_HEADER_BYTES)
        self._buffer = bytearray()
        self._has_length = False
        self.unsent: list[memoryview] = []
        self._unread = self.message = memoryview(b"")

    @property
    def events(self) -> int:
        return selectors.EVENT_WRITE * bool(self.unsent) | selectors.EVENT_READ * bool(self._unread)

    def begin(self, message: memoryview) -> None:
        header = message.nbytes.to_bytes(_HEADER_BYTES)
        is_short = message.nbytes <= _JOINED_BYTES
        self.unsent = [memoryview(header + message)] if is_short else [memoryview(header), message]
        self._unread, self._has_length = memoryview(self._header), False

    def write(self) -> None:
        while self.unsent:
            rest = self.unsent[0][self.connection.send(self.unsent[0]) :]
            self.unsent[:1] = [rest] if rest else []

    def read(self) -> None:
        while self._unread:
            if not (count := self.connection.recv_into(self._unread)):
                raise ConnectionResetError
            self._unread = self._unread[count:]
            if not (self._unread or self._has_length):
                length, self._has_length = int.from_bytes(self._header), True
                if length > len(self._buffer):
                    self._buffer = bytearray(length)
                self._unread = self.message = memoryview(self._buffer)[:length]


class CommLinks:
    """Through the event loop, where a comm cannot lend its socket, as with inproc://."""

    def __init__(self, comms: Mapping[int, Comm]) -> None:
        self._comms = comms
        self._loop = asyncio.get_running_loop()
        self._closed = False

    def swap(self, messages: Messages) -> Callable[[], Messages]:
        copies = {peer: bytes(message) for peer, message in messages.items()}
        return partial(self._wait, asyncio.run_coroutine_threadsafe(self._swap(copies), self._loop))

    def close(self) -> None:
        self._closed = True

    async def _swap(self, messages: dict[int, bytes]) -> Messages:
        reads = [self._comms[peer].read() for peer in messages]
        writes = [self._comms[peer].write(message) for peer, message in messages.items()]
        replies = await asyncio.gather(*reads, *writes)
        return {peer: memoryview(reply) for peer, reply in zip(messages, replies, strict=False)}

    def _wait(self, replies: concurrent.futures.Future[Messages]) -> Messages:
        while not concurrent.futures.wait([replies], _CHECK_SECONDS).done:
            if self._closed:
                replies.cancel()
                raise Stopped
        try:
            return replies.result()
        except OSError as error:
            raise Stopped from error
