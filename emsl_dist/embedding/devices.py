"""Choose a process's device, and find out which number formats are fast on it."""

import functools
import itertools
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from emsl_dist.errors import InputError
from emsl_dist.store.disk import locked


def usable_device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"The device {name!r} cannot be used ({reason}). Try cpu.") from error


def worker_device(name: str) -> torch.device:
    """Return the named device. With "auto" or "cuda", a host's processes take its GPUs in turn."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
        if torch.backends.mps.is_available():
            name = "mps"
    if name == "cuda" and (n_gpus := torch.cuda.device_count()) > 1:
        name = f"cuda:{_process_number()[0] % n_gpus}"
    return usable_device(name)


@functools.cache
def _process_number() -> tuple[int, object]:
    """Return the lowest number that no other process of this user holds, and the lock on it.

    A lock dies with its process, so a restarted worker gets the GPU that was left idle.
    """
    user, stack = os.getuid() if hasattr(os, "getuid") else "", ExitStack()
    for number in itertools.count():
        path = os.path.join(tempfile.gettempdir(), f"emsl-gpu-{user}-{number}.lock")
        with suppress(BlockingIOError):
            stack.enter_context(locked(path, wait=False))
            break
    return number, stack


@contextmanager
def without_tf32() -> Iterator[None]:
    """Make CUDA compute in true float32. By default cuDNN rounds its inputs to 10 bits."""
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    # Since torch 2.9, `allow_tf32` raises an error once a program has set `fp32_precision`.
    is_new = hasattr(cudnn, "conv")
    backends = [matmul, cudnn.conv, cudnn.rnn] if is_new else [matmul, cudnn]
    switch, exact = ("fp32_precision", "ieee") if is_new else ("allow_tf32", False)
    with ExitStack() as stack:
        for backend in backends:
            stack.callback(setattr, backend, switch, getattr(backend, switch))
            setattr(backend, switch, exact)
        yield


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether the hardware has bfloat16. Emulating it is much slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    # Older versions of torch cannot say what the processor has.
    capabilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return device.type == "cpu" and bool(capabilities.get("avx512_bf16"))


def has_fast_integers(device: torch.device) -> bool:
    if device.type != "cpu":
        return False
    from emsl_dist.kernels import integer_product

    return integer_product.is_quicker()
