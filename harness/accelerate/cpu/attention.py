"""Attention over few keys, which stock kernels do as thousands of tiny products."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from harness.accelerate import tally
from harness.accelerate.cpu.activation import decay
from harness.accelerate.cpu.coverage import covers_input
from harness.accelerate.cpu.jit import Array, kernel, matrix, serial
from harness.accelerate.cpu.replay import replayed_gradients
from harness.accelerate.cpu.vector import LANES, filled, inside, load, store, total

_KEYS_FOR_FP32 = 64  # up to here, packing the operands for bf16 costs more than the products


class TunedAttention(TorchFunctionMode):
    """Takes over calls of `scaled_dot_product_attention`, and leaves the code around them."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        usual = func is scaled_dot_product_attention and kwargs.keys() <= {"scale"}
        if usual and len(args) in (3, 4) and _covers(*args):
            return _attend(*args, **kwargs)
        return func(*args, **kwargs)


def _covers(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> bool:
    if not (all(map(covers_input, (query, key, value))) and query.ndim == key.ndim == 4):
        return False
    keys = key.shape[2]
    if bias is not None and not (covers_input(bias) and bias.shape == (1, *query.shape[1:3], keys)):
        return False
    alike = key.shape == value.shape == (*query.shape[:2], keys, query.shape[3])
    return alike and keys <= _KEYS_FOR_FP32


def _attend(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None, *, scale: float | None = None
) -> Tensor:
    tally.count()
    if k.shape[2] > LANES:
        with torch.autocast("cpu", enabled=False):
            mask = None if bias is None else bias.float()
            return scaled_dot_product_attention(q.float(), k.float(), v.float(), mask, scale=scale)
    shifts = torch.zeros(1, 1, q.shape[2], k.shape[2]) if bias is None else bias.float()
    inputs = (x.contiguous() for x in (q, k, v, shifts))
    return _Attention.apply(*inputs, k.shape[3] ** -0.5 if scale is None else scale)


class _Attention(torch.autograd.Function):
    """A bias is (1, head, query, key), and may have one head for all."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, bias: Tensor, scale: float) -> Tensor:
        shares, out = torch.empty(*q.shape[:3], k.shape[2]), torch.empty_like(q)
        _forward(*map(matrix, (q, k, v, bias, shares, out)), np.float32(scale))
        ctx.save_for_backward(q, k, v, shares, bias)
        ctx.scale = scale
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *saved, bias = ctx.saved_tensors
        if torch.is_grad_enabled():
            stock, needed = partial(_differentiable, ctx.scale), ctx.needs_input_grad[:4]
            return *replayed_gradients(stock, (*saved[:3], bias), needed, grad), None
        *grad_inputs, grad_scores = found = [torch.empty_like(tensor) for tensor in saved]
        _backward(*map(matrix, (grad.contiguous(), *saved, *found)), np.float32(ctx.scale))
        return *grad_inputs, grad_scores if ctx.needs_input_grad[3] else None, None


def _differentiable(scale: float, q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    """Attends in plain operators, since torch's fused kernel has no second derivative."""
    return (q @ k.mT * scale + bias).softmax(dim=-1) @ v


@serial
def _dot(a: Array, a_row: int, b: Array, b_row: int) -> Any:
    products = filled(0)
    for column in range(0, a.shape[1], LANES):
        products += load(a, a_row, column) * load(b, b_row, column)
    return total(products)


@serial
def _mix(weights: Array, values: Array, first: int, factor: Any, out: Array, row: int) -> None:
    """Sets a row of `out` to a weighted sum of the rows of `values` from `first` on."""
    for column in range(0, out.shape[1], LANES):
        mixed = filled(0)
        for n in range(len(weights)):
            mixed += load(values, first + n, column) * weights[n]
        store(out, row, column, mixed * factor)


@kernel
def _forward(
    q: Array, k: Array, v: Array, bias: Array, shares: Array, out: Array, scale: float
) -> None:
    keys = shares.shape[1]
    heads = len(k) // keys
    queries = len(q) // heads
    for head in prange(heads):
        first = np.int64(head) * keys
        for row in range(np.int64(head) * queries, (np.int64(head) + 1) * queries):
            highest, shift = np.float32(-np.inf), row % len(bias)
            for n in range(keys):
                score = _dot(q, row, k, first + n) * scale + bias[shift, n]
                shares[row, n], highest = score, max(highest, score)
            lanes = inside(shares, row, 0)
            weights = decay(highest * lanes - load(shares, row, 0)) * lanes
            store(shares, row, 0, weights / total(weights))
        for row in range(np.int64(head) * queries, (np.int64(head) + 1) * queries):
            _mix(shares[row], v, first, 1, out, row)


@kernel
def _backward(
    grad: Array,
    q: Array,
    k: Array,
    v: Array,
    shares: Array,
    grad_q: Array,
    grad_k: Array,
    grad_v: Array,
    grad_scores: Array,
    scale: float,
) -> None:
    keys = shares.shape[1]
    heads = len(k) // keys
    queries = len(q) // heads
    for head in prange(heads):
        first, top = np.int64(head) * keys, np.int64(head) * queries
        for row in range(top, top + queries):
            for n in range(keys):
                grad_scores[row, n] = _dot(grad, row, v, first + n)
        for row in range(top, top + queries):
            weights, grad_shares = load(shares, row, 0), load(grad_scores, row, 0)
            store(grad_scores, row, 0, weights * (grad_shares - total(weights * grad_shares)))
        for row in range(top, top + queries):
            _mix(grad_scores[row], k, first, scale, grad_q, row)
        for n in range(keys):
            _mix(grad_scores[top : top + queries, n], q, top, scale, grad_k, first + n)
            _mix(shares[top : top + queries, n], grad, top, 1, grad_v, first + n)
