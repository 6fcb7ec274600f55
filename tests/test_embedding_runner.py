"""Devices, arithmetic and batch sizes, as far as a CPU can show them."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from emsl_dist.embedding import Compute
from emsl_dist.errors import ClusterError, InputError
from emsl_dist.kernels import attention, integer_product
from tests.services import ROOT, environment

torch = pytest.importorskip("torch")

from emsl_dist.embedding import devices, runner  # noqa: E402
from emsl_dist.embedding.integers import use_integers  # noqa: E402

X = np.random.default_rng(0).normal(size=(11, 32)).astype(np.float32)
needs_avx2 = pytest.mark.skipif(not integer_product.is_available(), reason="needs AVX2")


def runner_of(network, forward=None, precision="auto"):
    return runner.Runner(
        network, torch.from_numpy, forward or network, Compute("cpu", precision), X
    )


@needs_avx2
@pytest.mark.parametrize("shape", [(1, 16, 32), (64, 48, 32), (66, 16, 96), (257, 1536, 160)])
def test_integers_stay_within_their_bound_and_never_overflow(shape):
    n, n_inputs, n_outputs = shape
    rng = np.random.default_rng(n)
    x = rng.standard_cauchy((n, n_inputs)) * 10.0 ** rng.integers(-8, 8, (n, 1))
    weight = rng.standard_cauchy((n_outputs, n_inputs))
    x[0] = weight[0] = 1  # the greatest sum
    weight[1], weight[2] = np.eye(n_inputs)[3], 0  # the greatest entry, and no length
    layer = torch.nn.Sequential(torch.nn.Linear(n_inputs, n_outputs, bias=False))
    layer[0].weight.data = torch.tensor(weight).float()
    assert use_integers(layer)
    result = layer(torch.tensor(x).float())
    lengths = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(weight, axis=1) + 1e-12)
    bound = n_inputs**0.5 / 30_000 if integer_product.BITS == 16 else 1 / 127
    assert (abs(result.numpy() - x @ weight.T) <= lengths * bound).all()
    assert torch.equal(layer(torch.tensor(x[-1]).float()), result[-1])


@needs_avx2
def test_integers_keep_shapes_biases_and_nan_and_leave_odd_layers():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Linear(32, 3))
    x = torch.randn(32, 4, 7).permute(1, 2, 0)
    x[0, 0], x[1, 1, 1] = 0, torch.nan
    expected = network(x)
    assert use_integers(network) and type(network[1]) is torch.nn.Linear
    most = 3e-4 if integer_product.BITS == 16 else 0.02
    torch.testing.assert_close(network(x), expected, atol=most, rtol=0, equal_nan=True)


@needs_avx2
def test_gelu_goes_with_the_layer_before_it():
    gelu = pytest.importorskip("transformers.activations").GELUActivation()
    mlp = torch.nn.Sequential(torch.nn.Linear(16, 4096), gelu)
    mlp[0].bias.data = torch.linspace(-3, 3, 4096) ** 5
    expected = mlp(x := torch.zeros(70, 16))
    assert use_integers(mlp) and type(mlp[1]) is torch.nn.Identity
    torch.testing.assert_close(mlp(x), expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize(("n_tokens", "scale"), [(1, 1), (32, 0.125), (257, 0.125), (65, 4)])
def test_attention_is_torchs(n_tokens, scale):
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, n_tokens, 3, 64), np.float32)
    exact = (torch.tensor(x).double().transpose(1, 2) for x in (q, k, v))
    expected = torch.nn.functional.scaled_dot_product_attention(*exact, scale=scale).transpose(1, 2)
    np.testing.assert_allclose(attention.attend(q, k, v, scale), expected, atol=1e-4)


@pytest.mark.skipif(integer_product.BITS != 8, reason="16 bits are what the other tests run here")
def test_the_kernel_for_avx2_alone_is_right_too():
    program = """
import numpy as np
from emsl_dist.kernels import integer_product as k
x, w, b = (np.random.default_rng(0).standard_normal(s, "f") for s in [(67, 48), (32, 48), 32])
k.multiply(x, k.pack(w, b), result := np.empty((k.padded_rows(67), 32), "f"))
assert k.BITS == 16 and abs(result[:67] - x @ w.T - b).max() < 0.005
"""
    env = environment(NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx2,+fma")
    subprocess.run([sys.executable, "-c", program], env=env, cwd=ROOT, check=True)


@needs_avx2
def test_integers_are_used_only_where_they_agree(monkeypatch):
    monkeypatch.setattr(runner, "has_fast_bfloat16", lambda device: False)
    monkeypatch.setattr(runner, "has_fast_integers", lambda device: True)
    torch.manual_seed(0)
    for dwarf, arithmetic in [(1, "integers"), (1e6, "float32")]:
        network = torch.nn.Sequential(torch.nn.Linear(32, 32))
        network[0].weight.data[:, 0] = 0
        scale = torch.tensor([dwarf] + [1] * 31)  # which leaves no steps for the other columns
        expected = network(torch.tensor(X)).detach()
        run = runner_of(network, lambda x, f=network, scale=scale: f(x * scale))
        assert run.arithmetic == arithmetic
        np.testing.assert_allclose(run(X), expected, atol=0.03)


def test_bfloat16_is_used_only_where_it_agrees(monkeypatch):
    monkeypatch.setattr(runner, "has_fast_bfloat16", lambda device: True)
    torch.manual_seed(0)
    for offset, arithmetic in [(0, "bfloat16"), (1000, "float32")]:
        network = torch.nn.Linear(32, 16)
        expected = network(torch.tensor(X)).detach()
        network.bias.data += offset  # which leaves bfloat16 no digits for the rest
        run = runner_of(network, lambda x, f=network, offset=offset: f(x) - offset)
        assert run.arithmetic == arithmetic and run(X).dtype == np.float32
        np.testing.assert_allclose(run(X), expected, atol=0.02)
    assert runner_of(network, precision="float32").arithmetic == "float32"


def test_a_batch_that_does_not_fit_is_split():
    room = 3

    def forward(x):
        if len(x) > room:
            torch.empty(2**60, dtype=torch.uint8)
        return 2 * x

    run = runner_of(torch.nn.Identity(), forward, "float32")
    run.batch_scale = 64
    np.testing.assert_array_equal(run(X), 2 * X)
    assert run.batch_scale <= 16
    room = 0
    with pytest.raises(ClusterError, match="even for one sample"):
        run(X)
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        runner_of(torch.nn.Linear(5, 5), precision="float32")(X)


def test_threads_prepare_together_and_enter_a_gpu_in_turn(monkeypatch):
    monkeypatch.setattr(runner, "worker_device", lambda name: torch.device("mps"))
    together, inside = threading.Barrier(4), []

    def prepare(batch):
        together.wait(timeout=30)
        return torch.from_numpy(batch)

    def forward(x):
        inside.append(x)
        time.sleep(0.01)
        assert len(inside) == 1
        return inside.pop()

    run = runner.Runner(torch.nn.Identity(), prepare, forward, Compute("mps", "float32"), X)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(np.concatenate(list(pool.map(run, X[:4, None]))), X[:4])


def test_a_process_takes_a_gpu_that_no_other_holds(tmp_path, monkeypatch):
    monkeypatch.setattr(devices.tempfile, "gettempdir", lambda: str(tmp_path))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(devices, "usable_device", str)

    def choose():
        devices._process_number.cache_clear()
        return devices.worker_device("cuda")

    assert choose() == devices.worker_device("cuda") == "cuda:0"
    _, lock = devices._process_number()
    lock.close()
    code = "import locket, sys\nwith locket.lock_file(sys.argv[1]): input('held\\n')"
    (seat,) = tmp_path.glob("*.lock")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, seat], **pipes) as other:
        other.stdout.readline()
        assert choose() == "cuda:1"
        other.kill()
    assert choose() == "cuda:0"
    devices._process_number.cache_clear()


def test_a_device_that_is_not_there_is_named():
    with pytest.raises(InputError, match="auto, cpu, cuda, cuda:N or mps, not 'gpu'"):
        Compute("gpu")
    with pytest.raises(InputError, match="'cuda:99' cannot be used"):
        devices.worker_device("cuda:99")


def test_tf32_is_off_during_a_pass_and_then_as_it_was():
    def precision():
        cudnn = torch.backends.cudnn
        return cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32

    with devices.without_tf32():
        assert not precision()
    assert precision() and torch.backends.cudnn.allow_tf32
