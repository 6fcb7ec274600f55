"""Hosts in network namespaces on a private bridge, with optional delay on their links."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

_SWITCH = "switch"
_ROUND_TRIP = """
import socket, statistics, sys, time
times = []
for _ in range(21):
    start = time.perf_counter()
    with socket.create_connection((sys.argv[1], int(sys.argv[2])), 10):
        times.append(time.perf_counter() - start)
    time.sleep(0.02)
print(statistics.median(times))
"""
_SINK = """
import socket, sys
with socket.create_server((sys.argv[1], int(sys.argv[2]))) as server:
    while True:
        with server.accept()[0] as peer:
            while peer.recv(2**20):
                pass
"""
_BANDWIDTH = """
import socket, sys, time
with socket.create_connection((sys.argv[1], int(sys.argv[2])), 60) as peer:
    start, sent = time.perf_counter(), 0
    while time.perf_counter() < start + 1:
        sent += peer.send(bytes(2**18))
    peer.shutdown(socket.SHUT_WR)
    peer.recv(1)
print(sent / (time.perf_counter() - start))
"""
_SINK_PORT = "9100"


class Network(ExitStack):
    """Nothing here has a route to or from the machine's own network. Needs root and iproute2."""

    def __init__(self, hosts: Sequence[str], environment: Mapping[str, str]) -> None:
        super().__init__()
        self.addresses = {host: f"10.77.0.{number}" for number, host in enumerate(hosts, start=1)}
        self.environment = dict(environment)

    def __enter__(self) -> "Network":
        with ExitStack() as undo:
            for host in _SWITCH, *self.addresses:
                subprocess.run(["ip", "netns", "add", _namespace(host)], check=True)
                undo.callback(subprocess.run, ["ip", "netns", "delete", _namespace(host)])
                _ip(host, "link set lo up")
            _ip(_SWITCH, "link add main up type bridge")
            for host, address in self.addresses.items():
                _ip(_SWITCH, f"link add {host} type veth peer eth0 netns {_namespace(host)}")
                _ip(_SWITCH, f"link set {host} master main up")
                _ip(host, f"address add {address}/24 dev eth0")
                _ip(host, "link set eth0 up")
            self.push(undo.pop_all())
        return self

    def run(self, host: str, *command: str) -> str:
        """Run a command to its end, and return what it printed."""
        return subprocess.check_output(
            _inside(host, *command), env=self.environment, text=True, timeout=3600
        )

    def start(self, host: str, *command: str) -> None:
        """Run a server until the network closes."""
        self.enter_context(_running(_inside(host, *command), self.environment))

    def listen(self, host: str) -> None:
        """Let other hosts `probe` this one."""
        self.start(host, sys.executable, "-c", _SINK, self.addresses[host], _SINK_PORT)

    def probe(self, host: str, peer: str) -> tuple[float, float]:
        """The median seconds of a TCP handshake, and the bytes a second of one connection."""
        seconds, rate = (
            float(self.run(host, sys.executable, "-c", script, self.addresses[peer], _SINK_PORT))
            for script in (_ROUND_TRIP, _BANDWIDTH)
        )
        return seconds, rate

    @contextmanager
    def delayed(self, hosts: Sequence[str], milliseconds: int) -> Iterator[None]:
        """Delay each host's link in one direction, so a packet between two is delayed once.

        The relay, from vde-switch and vde-wirefilter, works on kernels without netem. It drops
        fractions of a millisecond.
        """
        with ExitStack() as undo:
            folder = undo.enter_context(tempfile.TemporaryDirectory())
            for host in hosts:
                side, near, far = (f"{host}-{end}" for end in ("side", "near", "far"))
                _ip(_SWITCH, f"link add {side} up type bridge")
                undo.callback(_ip, _SWITCH, f"link delete {side}")
                for tap, bridge in (near, side), (far, "main"):
                    _ip(_SWITCH, f"tuntap add {tap} mode tap")
                    undo.callback(_ip, _SWITCH, f"link delete {tap}")
                    _ip(_SWITCH, f"link set {tap} master {bridge} txqueuelen 10000 up")
                hub = f"{folder}/{host}"
                undo.enter_context(
                    _running(_inside(_SWITCH, "vde_switch", "--hub", "--tap", near, "--sock", hub))
                )
                time.sleep(1)
                relay = "wirefilter", "-v", f"{hub}:tap://{far}", "-d", f"LR{milliseconds}"
                undo.enter_context(_running(_inside(_SWITCH, *relay)))
                _ip(_SWITCH, f"link set {host} master {side}")
                undo.callback(_ip, _SWITCH, f"link set {host} master main")
            time.sleep(1)
            yield


def _namespace(host: str) -> str:
    return f"emsl-{os.getpid()}-{host}"


def _inside(host: str, *command: str) -> list[str]:
    return ["ip", "netns", "exec", _namespace(host), *command]


def _ip(host: str, command: str) -> None:
    subprocess.run(["ip", "-n", _namespace(host), *command.split()], check=True)


@contextmanager
def _running(command: list[str], environment: Mapping[str, str] | None = None) -> Iterator[None]:
    # The vde programs stop at the end of their input, so it is held open.
    with subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        try:
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
