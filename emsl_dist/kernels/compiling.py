"""Compile kernels with numba, and keep the result on disk wherever that is possible."""

import atexit
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core import config


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`njit` with a cache, for code that releases the GIL."""

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher = njit(nogil=True, **options)(function)
        if config.DISABLE_JIT:  # type: ignore[attr-defined]  # set from the environment
            return dispatcher
        try:
            dispatcher.enable_caching()
        except RuntimeError:  # neither the install nor the home folder can be written
            with suppress(OSError, RuntimeError):
                _cache_in_temporary_folder()
                dispatcher.enable_caching()
        with suppress(AttributeError):
            _name_files_uniquely(dispatcher._cache._cache_file)
        return dispatcher

    return decorate


def inner(function: Callable[..., Any]) -> Any:
    """A part of a kernel that allocates nothing. Python cannot call it, so it compiles sooner."""
    options: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return njit(error_model="numpy", **options)(function)


def _cache_in_temporary_folder() -> None:
    """The setting also serves pynndescent, whose import fails without a cache, and any workers."""
    folder = os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(prefix="emsl-numba-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    config.reload_config()


def _name_files_uniquely(files: Any) -> None:
    """numba numbers its files with no lock, so one process could load another's machine code."""
    numbered = files._data_name
    files._data_name = lambda _: numbered(uuid.uuid4().int >> 64)
