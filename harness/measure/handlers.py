"""fvcore handlers that count what the papers call FLOPs, by kind of operator.

They replace fvcore's own, which add norms and pooling, miss fused attention and
`padding="same"`, undercount broadcast products and round einsum.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

Values = list[Any]  # a traced node's inputs or outputs
Handler = Callable[[Values, Values], Counter[str]]


def convolution_kind(weight_shape: Sequence[int], groups: int) -> str:
    if groups > 1 and weight_shape[1] == 1:
        return "depthwise"
    return "pointwise" if prod(weight_shape[2:]) == 1 else "convolution"


def _shape(value: Any) -> list[int]:
    return list(value.type().sizes())


def _convolution(inputs: Values, outputs: Values) -> Counter[str]:
    weight = _shape(inputs[1])
    transposed = len(inputs) > 8 and inputs[6].toIValue()
    # Each value on the side that the first axis of the weight indexes meets one whole filter.
    filtered, other = (_shape(v) for v in (outputs[0], inputs[0])[:: -1 if transposed else 1])
    groups = other[1 - len(weight)] // weight[1]
    return Counter({convolution_kind(weight, groups): prod(filtered) * prod(weight[1:])})


def _product(kind: str, left: int) -> Handler:
    """Each output value sums over the last axis of the operand at the position `left`."""

    def count(inputs: Values, outputs: Values) -> Counter[str]:
        return Counter({kind: prod(_shape(outputs[0])) * _shape(inputs[left])[-1]})

    return count


def _attention(inputs: Values, outputs: Values) -> Counter[str]:
    query, key, out = _shape(inputs[0]), _shape(inputs[1]), _shape(outputs[0])
    pairs = prod(out[:-1]) * key[-2]
    return Counter({"attention": pairs * (query[-1] + out[-1])})


def _einsum(inputs: Values, outputs: Values) -> Counter[str]:
    sources, arrow, target = inputs[0].toIValue().replace(" ", "").partition("->")
    terms = sources.split(",")
    if len(terms) != 2 or not arrow:
        return Counter()  # the count depends on the order of contraction, which only torch knows
    before, _, after = terms[0].partition("...")
    shape = _shape(next(inputs[1].node().inputs()))
    sizes = dict(zip(before, shape, strict=False))
    sizes |= zip(reversed(after), reversed(shape), strict=False)
    summed = prod(size for axis, size in sizes.items() if axis in terms[1] and axis not in target)
    return Counter({"matmul": prod(_shape(outputs[0])) * summed if summed > 1 else 0})


HANDLERS: dict[str, Handler] = {
    "aten::_convolution": _convolution,
    "aten::_convolution_mode": _convolution,
    "aten::linear": _product("linear", left=0),
    "aten::addmm": _product("linear", left=1),
    "aten::matmul": _product("matmul", left=0),
    "aten::mm": _product("matmul", left=0),
    "aten::bmm": _product("matmul", left=0),
    "aten::baddbmm": _product("matmul", left=1),
    "aten::einsum": _einsum,
    "aten::scaled_dot_product_attention": _attention,
}
