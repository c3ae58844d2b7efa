"""How kernels are compiled and kept, and how tensors are handed to them."""

import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numba.np.ufunc.parallel import threading_layer
from numpy.typing import NDArray
from torch import Tensor

from harness.core.files import cache_folder

Array = NDArray[Any]
Backward = Callable[[Tensor], tuple[Tensor, ...]]
"""From an output's gradient to that of the input, and then those of the parameters."""

_VALUES_PER_PIECE = 2**13  # which stay in the cache from one column to the next
_FEWEST_ROWS = 32
_config: Any = numba.config


def _code_folder() -> Path:
    """Returns a cache named for all the sources: Numba misses changes to imported files."""
    here = Path(__file__).parent
    sources = b"".join(path.read_bytes() for path in sorted(here.glob("*.py")))
    usual = here / "__pycache__" if os.access(here, os.W_OK) else cache_folder("kernels")
    return Path(_config.CACHE_DIR or usual, hashlib.sha256(sources).hexdigest()[:16])


_CODE = _code_folder()


def _compiled(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    users, _config.CACHE_DIR = _config.CACHE_DIR, str(_CODE)
    try:
        return numba.njit(cache=True, error_model="numpy", **options)(function)
    finally:
        _config.CACHE_DIR = users


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compiles a kernel, parallel on Linux alone: elsewhere its pool would compete with torch's."""
    implicit = ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "fusion")
    return _compiled(function, parallel=sys.platform == "linux" and dict.fromkeys(implicit, False))


def serial(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles for one thread: for work too small to share out, and for the parts of kernels."""
    return _compiled(function, forceinline=True)


def use_torchs_threads() -> None:
    threads = torch.get_num_threads()
    _config.THREADING_LAYER_PRIORITY = ["omp", "workqueue", "tbb"]
    numba.set_num_threads(min(threads, _config.NUMBA_NUM_THREADS))
    if threading_layer() != "omp":  # the system has no libgomp
        numba.set_num_threads(1)
    torch.set_num_threads(threads)  # starting Numba's threads resets OpenMP's count


def matrix(tensor: Tensor) -> Array:
    """Returns a dense tensor's memory, with its last dimension as columns."""
    array = (tensor.view(torch.uint16) if tensor.dtype is torch.bfloat16 else tensor).numpy()
    return array.reshape(-1, array.shape[-1], copy=False)


@serial
def _piece_rows(rows: Array) -> int:
    return max(_FEWEST_ROWS, _VALUES_PER_PIECE // rows.shape[1])


@serial
def pieces(rows: Array) -> int:
    """Counts the pieces by the shape alone, so that no sum depends on the number of threads."""
    return -(-len(rows) // _piece_rows(rows))


@serial
def rows_of(piece: int, rows: Array) -> tuple[int, int]:
    first = np.int64(piece) * _piece_rows(rows)
    return first, min(first + _piece_rows(rows), len(rows))


def partial_sums(rows: Array, count: int) -> Array:
    """Returns room for `count` sums over each piece of `rows`: (sum, piece, column)."""
    return np.empty((count, pieces(rows), rows.shape[1]), np.float32)


def added_up(sums: Array) -> tuple[Tensor, ...]:
    return tuple(map(torch.from_numpy, sums.sum(axis=1)))
