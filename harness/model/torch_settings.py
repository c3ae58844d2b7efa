"""torch's global settings, which the caller or a user's file may have changed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
import torch.backends.python_native
from torch import backends

# A setting inherits from those before it, unless it has a value of its own.
_FP32_SETTINGS: tuple[Any, ...] = (
    backends,
    *(backends.cudnn, backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul),  # type: ignore[attr-defined]
    *(backends.mkldnn, backends.mkldnn.conv, backends.mkldnn.rnn, backends.mkldnn.matmul),  # type: ignore[attr-defined]
)


@contextmanager
def restoring() -> Iterator[None]:
    """Puts back on exit the settings that bear on speed and rounding."""
    with ExitStack() as undo:
        for setting in reversed(_FP32_SETTINGS):
            undo.callback(_restore_precision, setting, setting.fp32_precision)
        # These older flags cannot be read once they disagree with the settings above.
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        for flag in ("allow_tf32", "benchmark", "deterministic"):
            with suppress(RuntimeError):
                undo.callback(setattr, backends.cudnn, flag, getattr(backends.cudnn, flag))
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        undo.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        yield


def _restore_precision(setting: Any, precision: str) -> None:
    setting.fp32_precision = "none"  # so that one that inherited goes on doing so
    if setting.fp32_precision != precision:
        setting.fp32_precision = precision


@contextmanager
def without_triton() -> Iterator[None]:
    """Keeps torch from sending operators to Triton, which needs a C compiler on the machine."""
    with backends.python_native.triton.disabled():  # type: ignore[attr-defined]
        yield


def use_true_fp32() -> None:
    """Turns TF32 off. By default convolutions use it and linear layers do not, which is unfair."""
    torch.set_float32_matmul_precision("highest")
    backends.cudnn.allow_tf32 = False
    for setting in _FP32_SETTINGS:
        setting.fp32_precision = "ieee"
