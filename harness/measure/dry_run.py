"""One forward pass under torch's own counter, which sees every operator that is dispatched."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from harness.measure.parts import convolution_kind, following_stages

aten = torch.ops.aten

# Work that the papers leave out, beyond what torch tags as a view, pointwise or a reduction.
_FREE = re.compile(
    r".*(batch_norm|layer_norm|group_norm|rms_norm|pool|upsample|softmax|pad|dropout|index|copy).*"
    r"|.*(scatter|gather|empty|zero|ones|full|fill|rand|normal|uniform|bernoulli|sort|view).*"
    r"|(hard|soft|log_sigmoid|_?prelu|glu|mish|gelu|silu|elu|leaky_relu|threshold|unsafe_).*"
    r"|cat|stack|roll|flip|repeat.*|arange|linspace|eye|tri[lu]|im2col|col2im|embedding|topk"
    r"|cumsum|pixel_(un)?shuffle|channel_shuffle|floor_divide|scalar_tensor|_local_scalar_dense"
)
_FREE_TAGS = {"pointwise", "reduction", "inplace_view", "view_copy"}

# Products with a vector, which torch's counter lacks. Like its own formulas, these count two a MAC.
_VECTOR_PRODUCTS = {
    aten.mv: lambda matrix, *_, **__: 2 * matrix.numel(),
    aten.addmv: lambda _, matrix, *__, **___: 2 * matrix.numel(),
    aten.dot: lambda vector, *_, **__: 2 * vector.numel(),
}


_ATTENTION = ("scaled_dot_product_attention", "multi_head_attention_forward")
_LINEAR = ("linear", "multi_head_attention_forward", "lstm", "gru", "rnn_tanh", "rnn_relu")


@dataclass(frozen=True)
class DryRun:
    macs: int
    stage_macs: Counter[str]
    operator_macs: Counter[str]
    activations: int
    uncounted: tuple[str, ...]


class _Caller(TorchFunctionMode):
    """Remembers the torch function being run: to the counter, attention is just two products."""

    name = ""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.name = getattr(func, "__name__", "")
        return func(*args, **(kwargs or {}))


class _Breakdown(TorchDispatchMode):
    """Books what each operator adds to the counter under its stage and its kind."""

    def __init__(self, counter: FlopCounterMode, caller: _Caller, stage: Callable[[], str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._counter, self._caller, self._stage = counter, caller, stage
        self.by_stage: Counter[str] = Counter()
        self.by_kind: Counter[str] = Counter()
        self.uncounted: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        caller, before = self._caller.name, self._counter.get_total_flops()
        result = func(*args, **(kwargs or {}))
        operator = func.overloadpacket
        if macs := (self._counter.get_total_flops() - before) // 2:
            self.by_stage[self._stage()] += macs
            self.by_kind[_kind(operator.__name__, args, caller)] += macs
        elif operator not in self._counter.flop_registry and not _is_free(func):
            self.uncounted.add(str(operator))
        return result


def _kind(operator: str, args: Any, caller: str) -> str:
    if operator in ("convolution", "_convolution"):
        return convolution_kind(args[1].shape, groups=args[8])
    if "attention" in operator or (caller in _ATTENTION and "bmm" in operator):
        return "attention"
    return "linear" if caller in _LINEAR or operator == "addmm" else "matmul"


def dry_run(model: nn.Module, image: Tensor) -> DryRun:
    """Counts one forward pass, in total and in parts. It needs no values, so meta tensors do."""
    weights = {id(tensor.untyped_storage()) for tensor in model.state_dict().values()}
    kept: dict[int, torch.UntypedStorage] = {}
    values = 0

    def keep(tensor: Tensor) -> Tensor:
        nonlocal values
        storage = tensor.untyped_storage()
        if id(storage) not in weights and id(storage) not in kept:
            kept[id(storage)] = storage
            values += storage.nbytes() // tensor.element_size()
        return tensor.detach()

    # With gradients on, nn.MultiheadAttention avoids a fused operator that no counter knows.
    with (
        torch.enable_grad(),
        torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor),
        following_stages(model) as stage,
        FlopCounterMode(display=False, custom_mapping=_VECTOR_PRODUCTS) as counter,
        _Caller() as caller,
        _Breakdown(counter, caller, stage) as parts,
    ):
        model.eval()(image)
    macs = counter.get_total_flops() // 2
    return DryRun(macs, parts.by_stage, parts.by_kind, values, tuple(sorted(parts.uncounted)))


def _is_free(operator: Any) -> bool:
    if operator.namespace != "aten":
        return bool(operator.namespace in ("prim", "profiler"))
    tagged = any(tag.name in _FREE_TAGS for tag in operator.tags)
    return bool(operator.is_view or tagged or _FREE.fullmatch(operator.overloadpacket.__name__))
