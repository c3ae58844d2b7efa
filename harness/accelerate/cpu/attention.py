"""Attention over few keys, which stock kernels do as thousands of tiny products."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from ablations.models.transformer import DotProduct
from harness.accelerate.cpu.activation import decay
from harness.accelerate.cpu.jit import Array, kernel, matrix, serial
from harness.accelerate.cpu.vector import LANES, filled, inside, load, store, total

_KEYS_FOR_FP32 = 64  # up to here, packing the operands for bf16 costs more than the products


def attend(
    layer: DotProduct, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None
) -> Tensor:
    keys = key.shape[-2]
    usual = query.ndim == 4 and key.shape == value.shape == (*query.shape[:2], keys, query.shape[3])
    if bias is not None:
        usual &= bias.is_floating_point() and bias.shape == (1, *query.shape[1:3], keys)
    if not (layer.training and usual and 0 < keys <= _KEYS_FOR_FP32):
        return DotProduct.forward(layer, query, key, value, bias)
    if keys <= LANES:
        shifts = torch.zeros(1, 1, query.shape[2], keys) if bias is None else bias.float()
        return _Attention.apply(query, key, value, shifts, layer.scale or key.shape[3] ** -0.5)
    with torch.autocast("cpu", enabled=False):
        exact = (None if x is None else x.float() for x in (query, key, value, bias))
        return DotProduct.forward(layer, *exact)  # type: ignore[arg-type]


class _Attention(torch.autograd.Function):
    """A bias is (1, head, query, key), and may have one head for all."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, bias: Tensor, scale: float) -> Tensor:
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        shares, out = torch.empty(*q.shape[:3], k.shape[2]), torch.empty_like(q)
        _forward(*map(matrix, (q, k, v, bias.contiguous(), shares, out)), np.float32(scale))
        ctx.save_for_backward(q, k, v, shares)
        ctx.scale = np.float32(scale)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, grad_scores = found = [torch.empty_like(saved) for saved in ctx.saved_tensors]
        _backward(*map(matrix, (grad.contiguous(), *ctx.saved_tensors, *found)), ctx.scale)
        return *inputs, grad_scores if ctx.needs_input_grad[3] else None, None


@serial
def _dot(a: Array, a_row: int, b: Array, b_row: int) -> Any:
    products = filled(0)
    for column in range(0, a.shape[1], LANES):
        products += load(a, a_row, column) * load(b, b_row, column)
    return total(products)


@serial
def _mix(weights: Array, values: Array, first: int, factor: Any, out: Array, row: int) -> None:
    """A row of `out` becomes the rows of `values` from `first` on, weighted and added up."""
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
