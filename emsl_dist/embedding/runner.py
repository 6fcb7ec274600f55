"""Run one network for all the threads of a process, in the fastest accurate number format."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from emsl_dist.embedding import Compute
from emsl_dist.embedding.devices import (
    has_fast_bfloat16,
    has_fast_integers,
    without_tf32,
    worker_device,
)
from emsl_dist.errors import ClusterError

LEAST_COSINE = 0.999
# A core is quickest when a batch stays in its cache, and a GPU when the batch is large.
_BATCH_SCALES = {"cpu": 1, "mps": 16, "cuda": 64}


class Runner:
    """Turns a batch of samples into float32 features.

    `prepare` preprocesses a batch on the CPU, in any number of threads. `forward` runs the network
    on the result. On a GPU, one thread at a time does so while the others preprocess. `probe` is a
    test batch, on which a faster number format must agree with float32 before it is used.

    Attributes
    ----------
    arithmetic : "float32", "bfloat16" or "integers".
    batch_scale : the batch size for the device, as a multiple of that for one core.
    """

    def __init__(
        self,
        network: nn.Module,
        prepare: Callable[[Any], Any],
        forward: Callable[[Any], Tensor],
        compute: Compute,
        probe: Sequence[Any] | np.ndarray,
    ) -> None:
        self.device = worker_device(compute.device)
        self.prepare, self.forward = prepare, forward
        self.batch_scale = _BATCH_SCALES[self.device.type]
        self.arithmetic = "float32"
        self._turn: AbstractContextManager[Any] = nullcontext()
        if self.device.type != "cpu":
            self._turn = threading.Lock()
        network.to(self.device)
        if compute.precision == "float32":
            return
        if has_fast_bfloat16(self.device):
            self._try_bfloat16(network, probe)
        elif has_fast_integers(self.device):
            self._try_integers(network, probe)

    def __call__(self, batch: Sequence[Any] | np.ndarray) -> np.ndarray:
        """Return (samples, features). If memory runs out, this and later batches are halved."""
        scale = self.batch_scale
        try:
            return self._run(batch)
        except (RuntimeError, MemoryError) as error:
            if not _is_out_of_memory(error):
                raise
            if len(batch) == 1:
                raise ClusterError(
                    f"The model needs more memory than {self.device} has free, even for one "
                    "sample. Choose a smaller model, size or number of workers, or another device."
                ) from error
        # Retry outside the handler, whose traceback keeps the failed pass's tensors alive.
        self.batch_scale = max(scale // 2, 1)
        middle = len(batch) // 2
        return np.concatenate([self(batch[:middle]), self(batch[middle:])])

    def _run(self, batch: Sequence[Any] | np.ndarray) -> np.ndarray:
        ready = self.prepare(batch)
        arithmetic: AbstractContextManager[Any] = nullcontext()
        if self.arithmetic == "bfloat16":
            arithmetic = torch.autocast(self.device.type, torch.bfloat16)
        elif self.device.type == "cuda":
            arithmetic = without_tf32()
        with self._turn, torch.no_grad(), arithmetic:
            return self.forward(ready).float().cpu().numpy()

    def _try_bfloat16(self, network: nn.Module, probe: Sequence[Any] | np.ndarray) -> None:
        exact = self(probe)
        self.arithmetic = "bfloat16"
        if not _agree(self(probe), exact):
            self.arithmetic = "float32"
            return
        # Autocast would convert these weights again in every pass.
        for layer in network.modules():
            if type(layer) is nn.Linear:
                layer.to(torch.bfloat16)
        self.batch_scale = max(self.batch_scale, 4)

    def _try_integers(self, network: nn.Module, probe: Sequence[Any] | np.ndarray) -> None:
        from emsl_dist.embedding.integers import use_integers

        exact = self(probe)
        if use_integers(network, lambda: _agree(self(probe), exact)):
            self.arithmetic, self.batch_scale = "integers", 2


def _agree(quick: np.ndarray, exact: np.ndarray) -> bool:
    cosines = torch.cosine_similarity(torch.from_numpy(quick), torch.from_numpy(exact))
    return bool(cosines.min() >= LEAST_COSINE)


@contextmanager
def one_core() -> Iterator[None]:
    """Limit torch to one thread, since there is already a task on each core."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _is_out_of_memory(error: Exception) -> bool:
    # Only CUDA has an error of its own for this.
    said = any(words in str(error) for words in ("out of memory", "can't allocate memory"))
    return said or isinstance(error, torch.OutOfMemoryError | MemoryError)
