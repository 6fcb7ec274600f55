"""Messages between a team's members, on real sockets."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from distributed import Client

from emsl_dist import EMS1L, Graph, build_graph
from emsl_dist.runtime.links import SocketLinks, Stopped
from emsl_dist.runtime.session import Session
from tests.oracles import random_graph


@pytest.fixture
def ends():
    first, second = socket.socketpair()
    with first, second:
        first.setblocking(False)
        second.setblocking(False)
        yield first, second


def test_messages_of_any_size_cross_without_deadlock(ends):
    rng = np.random.default_rng(0)
    sizes = [(0, 0), (1, 2**23), (2**23, 2**23), (7, 0), (2**16, 8)]
    said = [[rng.bytes(size) for size in member] for member in zip(*sizes, strict=True)]

    def converse(end, messages):
        links = SocketLinks({0: end})
        return [bytes(links.swap({0: memoryview(message)})()[0]) for message in messages]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(converse, ends, said)) == said[::-1]


@pytest.mark.parametrize("size", [1, 2**23])
@pytest.mark.parametrize("cause", ["the peer leaves", "the run is closed"])
def test_a_wait_for_a_reply_can_end(ends, size, cause):
    links = SocketLinks({0: ends[0]})
    replies = links.swap({0: memoryview(bytes(size))})
    threading.Timer(0.05, ends[1].close if cause == "the peer leaves" else links.close).start()
    with pytest.raises(Stopped):
        replies()


def test_workers_whose_blocks_share_no_edge_still_sum(tmp_path, client):
    W = sp.block_diag([random_graph(100, 0), random_graph(100, 1)], format="csr")
    graph = Graph.from_scipy(W, tmp_path / "g.zarr", n_blocks=2)
    assert graph.n_halo == 0

    def program(team):
        team.exchange(team.shared(3))
        return len(team.blocks), team.sum(lambda block: block.n_rows)

    with Session(graph.store, 3) as session:
        assert session.run_on_all(program) == [(1, 200), (1, 200)]


def test_workers_in_this_process_have_no_sockets_and_agree(digits, tmp_path):
    X, _, y = digits
    graph = build_graph(X, tmp_path / "g.zarr", n_blocks=3)
    expected = EMS1L().fit(graph, y).label_distributions_
    options = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=3, processes=False, **options):
        np.testing.assert_array_equal(EMS1L().fit(graph, y).label_distributions_, expected)
