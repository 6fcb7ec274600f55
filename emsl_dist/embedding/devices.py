"""Choose a process's device, and learn what arithmetic it does quickly."""

import functools
import itertools
import os
import tempfile
from contextlib import ExitStack, suppress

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
    """The named device. With "auto" or "cuda", a host's processes take its GPUs in turn."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
        if torch.backends.mps.is_available():
            name = "mps"
    if name == "cuda" and (n_gpus := torch.cuda.device_count()) > 1:
        name = f"cuda:{_host_seat()[0] % n_gpus}"
    return usable_device(name)


@functools.cache
def _host_seat() -> tuple[int, object]:
    """The lowest number that no other process of this user holds, and the lock that keeps it.

    A lock dies with its process, so a restarted worker gets the GPU that was left idle.
    """
    user, stack = os.getuid() if hasattr(os, "getuid") else "", ExitStack()
    for seat in itertools.count():
        path = os.path.join(tempfile.gettempdir(), f"emsl-gpu-{user}-{seat}.lock")
        with suppress(BlockingIOError):
            stack.enter_context(locked(path, wait=False))
            break
    return seat, stack


def has_fast_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is much slower than float32."""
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
