"""What a team promises a program: sums along one tree, and arrays that end with their scope."""

import math
import operator
import weakref
from functools import partial

import numpy as np
import pytest
from distributed import Client

from emsl_dist import AutoLabeller, build_graph
from emsl_dist.runtime.arrays import Field
from emsl_dist.runtime.cluster import loopback_cluster
from emsl_dist.runtime.layout import assign_blocks
from emsl_dist.runtime.post import Post
from emsl_dist.runtime.session import Session
from emsl_dist.scaling.turns import Network, Switch
from tests.turns import run_in_turns


@pytest.fixture(scope="module")
def graph(digits, tmp_path_factory):
    return build_graph(digits[0], tmp_path_factory.mktemp("team") / "g.zarr", n_blocks=19)


def test_a_sum_has_the_same_bits_on_any_members_and_takes_few_messages(graph):
    terms = np.float32(10) ** np.random.default_rng(0).uniform(-4, 4, (19, 50)).astype(np.float32)

    def program(team, _):
        before = team.post.messages_sent
        total = team.sum(lambda block: terms[block.index])
        return total.tobytes(), team.post.messages_sent - before

    totals = set()
    for n_members in (1, 2, 3, 7, 16):
        sums, messages = zip(*run_in_turns(graph.store, n_members, program), strict=True)
        assert sum(messages) <= 2 * n_members * math.log2(n_members)
        totals.update(sums)
    (total,) = totals
    assert total != sum(terms).tobytes()  # so the order does show in these terms
    np.testing.assert_allclose(np.frombuffer(total, np.float32), terms.sum(0, float), rtol=1e-6)


@pytest.mark.parametrize("n_members", [2, 5, 6, 17, 21, 39])
def test_a_combination_takes_every_members_value_once(n_members):
    switch = Switch(n_members, Network())
    posts = [Post(links, rank, n_members) for rank, links in enumerate(switch.members)]
    results, _ = switch.play([partial(post.combine, [post.rank], operator.add) for post in posts])
    assert all(sorted(result) == list(range(n_members)) for result in results)


def test_a_small_graph_leaves_spare_workers_out(graph):
    def n_seated(n_rows, n_columns):
        blocks = [graph.store.blocks[0]._replace(n_rows=n_rows // 64)] * 64
        return len(assign_blocks(blocks, [1] * 64, n_columns))

    assert 16 <= n_seated(50_000, 10) < n_seated(50_000, 60) < n_seated(400_000, 10) == 64


def test_five_worker_processes_give_the_bits_of_threads(graph, digits):
    expected = AutoLabeller().fit(graph, digits[2]).label_distributions_
    with loopback_cluster(5, threads_per_worker=1) as cluster, Client(cluster) as client:
        client.wait_for_workers(5, timeout=120)
        found = AutoLabeller().fit(graph, digits[2]).label_distributions_
    np.testing.assert_array_equal(found, expected)


def test_an_array_is_freed_with_its_handle(graph):
    def program(team):
        field = Field(10)
        parts = team.each(lambda block: weakref.ref(field.padded(block).base))
        alive = [part() is not None for part in parts]
        field = None
        return alive, [part() is not None for part in parts]

    with Session(graph.store, 10) as session:
        assert session.run(program) == ([True] * 19, [False] * 19)
