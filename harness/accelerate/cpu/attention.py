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
from harness.accelerate.cpu.vector import LANES, filled, if_above, load, store

_MOST_KEYS = 64  # beyond which the products are large enough for stock kernels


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
    return alike and keys <= _MOST_KEYS


def _attend(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None, *, scale: float | None = None
) -> Tensor:
    tally.count()
    shifts = torch.zeros(1, 1, q.shape[2], k.shape[2]) if bias is None else bias.float()
    inputs = (x.contiguous() for x in (q, k, v, shifts.mT))
    return _Attention.apply(*inputs, k.shape[3] ** -0.5 if scale is None else scale)


class _Attention(torch.autograd.Function):
    """A bias is (1, head, key, query), and may have one head for all. So are the shares."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, bias: Tensor, scale: float) -> Tensor:
        shares, out = torch.empty(*k.shape[:3], q.shape[2]), torch.empty_like(q)
        _forward(*map(matrix, (q, k, v, bias, shares, out)), len(q), np.float32(scale))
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
        _backward(
            *map(matrix, (grad.contiguous(), *saved, *found)), len(grad), np.float32(ctx.scale)
        )
        return *grad_inputs, grad_scores if ctx.needs_input_grad[3] else None, None


def _differentiable(scale: float, q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    """Attends in plain operators, since torch's fused kernel has no second derivative."""
    return (q @ k.mT * scale + bias.mT).softmax(dim=-1) @ v


@serial
def _products(a: Array, b: Array, factor: Any, out: Array) -> None:
    """Multiplies for each head. `a` is (head, row, column) in fp32; the others stack their heads.

    Four rows at a time hide the latency of a sum. Any that are left over repeat the last.
    """
    heads, rows, inner = a.shape
    for head in range(heads):
        for row in range(0, rows, 4):
            i, j, k = min(row + 1, rows - 1), min(row + 2, rows - 1), min(row + 3, rows - 1)
            for column in range(0, out.shape[1], LANES):
                first = second = third = fourth = filled(0)
                for n in range(inner):
                    values = load(b, head * inner + n, column)
                    first += values * a[head, row, n]
                    second += values * a[head, i, n]
                    third += values * a[head, j, n]
                    fourth += values * a[head, k, n]
                store(out, head * rows + row, column, first * factor)
                store(out, head * rows + i, column, second * factor)
                store(out, head * rows + j, column, third * factor)
                store(out, head * rows + k, column, fourth * factor)


@serial
def _of_image(x: Array, image: int, images: int) -> Array:
    rows = len(x) // images
    return x[np.int64(image) * rows : (np.int64(image) + 1) * rows]


@serial
def _by_head(x: Array, heads: int) -> Array:
    """Copies rows to fp32 as (head, row, column), so that the values can be read one by one."""
    out = np.empty(x.shape, np.float32)
    for row in range(len(x)):
        for column in range(0, x.shape[1], LANES):
            store(out, row, column, load(x, row, column))
    return out.reshape(heads, len(x) // heads, x.shape[1])


@serial
def _dots(by_key: Array, by_query: Array, heads: int, factor: Any, out: Array) -> None:
    """Sets `out` to each key's dot products with its head's queries, a query in each lane."""
    queries = _by_head(by_query, heads)
    _, count, width = queries.shape
    turned = np.empty((heads * width, count), np.float32)
    for head in range(heads):
        for query in range(count):
            for channel in range(width):
                turned[head * width + channel, query] = queries[head, query, channel]
    _products(_by_head(by_key, heads), turned, factor, out)


@serial
def _softmax(scores: Array, bias: Array, keys: int) -> None:
    """Normalises down each head's rows, which needs no sum across lanes."""
    for first in range(0, len(scores), keys):
        shift = first % len(bias) - first
        for column in range(0, scores.shape[1], LANES):
            highest, total = filled(-np.inf), filled(0)
            for n in range(first, first + keys):
                score = load(scores, n, column) + load(bias, shift + n, column)
                highest = if_above(score, highest, score, highest)
            for n in range(first, first + keys):
                weight = decay(highest - load(scores, n, column) - load(bias, shift + n, column))
                store(scores, n, column, weight)
                total += weight
            for n in range(first, first + keys):
                store(scores, n, column, load(scores, n, column) * (1 / total))


@kernel
def _forward(
    q: Array, k: Array, v: Array, bias: Array, shares: Array, out: Array, images: int, scale: float
) -> None:
    queries = shares.shape[1]
    heads = len(q) // queries // images
    keys = len(k) // heads // images
    for n in prange(images):
        own = _of_image(shares, n, images)
        _dots(_of_image(k, n, images), _of_image(q, n, images), heads, scale, own)
        _softmax(own, bias, keys)
        by_query = own.reshape(heads, keys, queries).transpose(0, 2, 1)
        _products(by_query, _of_image(v, n, images), 1, _of_image(out, n, images))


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
    images: int,
    scale: float,
) -> None:
    queries = shares.shape[1]
    heads = len(q) // queries // images
    keys = len(k) // heads // images
    for n in prange(images):
        own, grads = _of_image(shares, n, images), _of_image(grad, n, images)
        found = _of_image(grad_scores, n, images)
        _dots(_of_image(v, n, images), grads, heads, 1, found)
        for first in range(0, len(own), keys):
            for column in range(0, queries, LANES):
                along = filled(0)
                for row in range(first, first + keys):
                    along += load(own, row, column) * load(found, row, column)
                for row in range(first, first + keys):
                    value = load(own, row, column) * (load(found, row, column) - along)
                    store(found, row, column, value)
        by_key = found.reshape(heads, keys, queries)
        by_query = by_key.transpose(0, 2, 1)
        _products(by_query, _of_image(k, n, images), scale, _of_image(grad_q, n, images))
        _products(by_key, _of_image(q, n, images), scale, _of_image(grad_k, n, images))
        _products(own.reshape(by_key.shape), grads, 1, _of_image(grad_v, n, images))
