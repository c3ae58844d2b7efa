"""A second count of MACs, by fvcore's trace, to check torch's against.

The handlers replace fvcore's own, which add norms and pooling, miss fused attention and
`padding="same"`, undercount broadcast products and round einsum.
"""

from collections.abc import Callable
from math import prod
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

# As it is imported, fvcore hands two loss functions to `torch.jit.script`, which torch has dropped.
with patch.object(torch.jit, "script", lambda function: function, create=True):
    from fvcore.nn import FlopCountAnalysis

Values = list[Any]  # a traced node's inputs or outputs
Handler = Callable[[Values, Values], int]


def traced_macs(model: nn.Module, image: Tensor) -> int:
    """Returns the MACs of the operators that have a handler here."""
    analysis = FlopCountAnalysis(model.eval(), image).clear_op_handles().set_op_handle(**_HANDLERS)
    analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False)
    with torch.enable_grad():
        return int(analysis.tracer_warnings("none").total())


def _shape(value: Any) -> list[int]:
    return list(value.type().sizes())


def _convolution(inputs: Values, outputs: Values) -> int:
    weight = _shape(inputs[1])
    transposed = len(inputs) > 8 and inputs[6].toIValue()
    # Each value on the side that the first axis of the weight indexes meets one whole filter.
    return prod(_shape(inputs[0] if transposed else outputs[0])) * prod(weight[1:])


def _product(left: int) -> Handler:
    """Each output value sums over the last axis of the operand at the position `left`."""

    def count(inputs: Values, outputs: Values) -> int:
        return prod(_shape(outputs[0])) * _shape(inputs[left])[-1]

    return count


def _attention(inputs: Values, outputs: Values) -> int:
    query, key, out = _shape(inputs[0]), _shape(inputs[1]), _shape(outputs[0])
    pairs = prod(out[:-1]) * key[-2]
    return pairs * (query[-1] + out[-1])


def _einsum(inputs: Values, outputs: Values) -> int:
    sources, arrow, target = inputs[0].toIValue().replace(" ", "").partition("->")
    terms = sources.split(",")
    if len(terms) != 2 or not arrow:
        return 0  # the count depends on the order of contraction, which only torch knows
    before, _, after = terms[0].partition("...")
    shape = _shape(next(inputs[1].node().inputs()))
    sizes = dict(zip(before, shape, strict=False))
    sizes |= zip(reversed(after), reversed(shape), strict=False)
    summed = prod(size for axis, size in sizes.items() if axis in terms[1] and axis not in target)
    return prod(_shape(outputs[0])) * summed if summed > 1 else 0


_HANDLERS: dict[str, Handler] = {
    "aten::_convolution": _convolution,
    "aten::_convolution_mode": _convolution,
    "aten::linear": _product(left=0),
    "aten::addmm": _product(left=1),
    "aten::matmul": _product(left=0),
    "aten::mm": _product(left=0),
    "aten::bmm": _product(left=0),
    "aten::baddbmm": _product(left=1),
    "aten::einsum": _einsum,
    "aten::scaled_dot_product_attention": _attention,
}
