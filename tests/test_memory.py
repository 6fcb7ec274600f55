import dask
import numpy as np
import psutil
import pytest

from emsl_dist import EMS1L, LGC, ActiveLearner, AutoLabeller, InputError, build_graph
from emsl_dist.graph.partition import Capacity, choose_n_blocks
from emsl_dist.runtime import executors, layout
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.cluster import embedded_cluster
from emsl_dist.runtime.memory import Allocator, evict


def test_spilled_arrays_leave_memory_and_keep_their_content(tmp_path):
    allocator, process = Allocator(0, str(tmp_path)), psutil.Process()
    before, arrays = process.memory_info().rss, []
    for value in range(20):
        array, extent = allocator.zeros((2**21,), np.float32)
        array += value
        evict(extent)
        arrays.append(array)
    assert process.memory_info().rss - before < 0.25 * sum(array.nbytes for array in arrays)
    assert [array.mean() for array in arrays] == list(range(20))


def test_spilled_room_is_reused_only_once_no_view_of_it_remains(tmp_path):
    allocator = Allocator(0, str(tmp_path))
    view = allocator.zeros((2**12, 4), np.float32)[0][5:]
    view[:] = 1
    allocator.zeros((2**12, 4), np.float32)
    assert view.all()
    used = allocator.spilled_bytes
    del view
    assert not allocator.zeros((2**12, 4), np.float32)[0].any()
    assert allocator.spilled_bytes == used


def test_a_job_streamed_from_disk_gives_the_same_answer(digits, monkeypatch):
    X, _, y = digits
    graph = build_graph(X, n_blocks=2)

    def answers():
        return EMS1L().fit(graph, y).label_distributions_, ActiveLearner(graph, y).query(3)

    expected, allocators = answers(), []

    def no_room(budget, folder):
        allocators.append(Allocator(0, folder))
        return allocators[-1]

    monkeypatch.setattr(executors, "Allocator", no_room)
    np.testing.assert_equal(answers(), expected)
    assert all(allocator.spilled_bytes for allocator in allocators)


@pytest.mark.parametrize("kind", [AutoLabeller, EMS1L, LGC])
def test_a_thread_fills_the_arrays_of_one_block_at_a_time(kind, digits, monkeypatch, tmp_path):
    """Spilled pages stay in memory until their block rests."""
    graph, awake, counts = build_graph(digits[0], n_blocks=4), set(), []
    zeros, rest = Block.zeros, Block.rest

    def waking(block, *args, **options):
        awake.add(block.index)
        counts.append(len(awake))
        return zeros(block, *args, **options)

    monkeypatch.setattr(Block, "zeros", waking)
    monkeypatch.setattr(Block, "rest", lambda block: (awake.discard(block.index), rest(block)))
    with dask.config.set(num_workers=1):
        kind().fit(graph, digits[2], checkpoint=tmp_path / "saves")
    assert max(counts) == 1


def test_a_job_that_cannot_fit_is_refused_with_what_it_needs(digits, monkeypatch):
    graph = build_graph(digits[0])
    monkeypatch.setattr(executors, "MEMORY_LIMIT", 10**8)
    with pytest.raises(InputError, match=r"needs a memory limit of at least [\d.]+ [MG]iB"):
        EMS1L().fit(graph, digits[2])
    with pytest.raises(InputError, match="needs a memory limit"):
        choose_n_blocks(10**6, 10, 1024, Capacity(2, 10**8, 1))


def test_a_plan_counts_the_halo_that_a_worker_really_reads(monkeypatch):
    graph = build_graph(np.random.default_rng(0).random((6000, 4)), n_blocks=32)
    store, W = graph.store, graph.to_scipy()
    seat = layout.assign_blocks(store.blocks, [1, 1])[0]
    held = np.flatnonzero(np.array(seat.owners) == 0).tolist()
    own = np.concatenate([store.read("rows", block) for block in held])
    listed = np.concatenate([store.read_candidates(block).rows.ravel() for block in held])
    read = {*W[own].indices, *listed} - {*own, -1}
    assert layout.count_foreign(store, seat) == len(read) > 0

    def budget(worth_counting):
        monkeypatch.setattr(layout, "_WORTH_COUNTING", worth_counting)
        return layout.plan_memory(store, seat, 2000, 2**36, None)[1]

    # Counting frees the room of over 500 rows of scores, which the bound would hold back.
    assert budget(0) - budget(1) > 500 * 4 * 4 * 2000


def test_workers_too_small_to_start_are_refused():
    with pytest.raises(InputError, match="at least 400MB"), embedded_cluster(1, "100MB"):
        pass


def test_less_memory_gives_smaller_blocks():
    roomy, tight = (choose_n_blocks(10**8, 10, 1024, Capacity(6, gb * 10**9, 1)) for gb in (16, 1))
    assert tight > 5 * roomy
    assert roomy % 6 == tight % 6 == 0


def test_a_small_graph_is_not_cut_for_more_workers_than_can_help():
    def n_blocks(n_rows, workers, threads_each=1):
        capacity = Capacity(workers * threads_each, 10**11, threads_each)
        return choose_n_blocks(n_rows, 15, 512, capacity)

    assert n_blocks(50_000, 16) == 16 and n_blocks(50_000, 64) == n_blocks(50_000, 500) < 32
    assert n_blocks(10**6, 64) == 64
    assert n_blocks(50_000, 1, threads_each=48) == 48  # threads send no messages
