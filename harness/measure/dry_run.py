"""One forward pass under torch's own counter, which sees every operator that is dispatched."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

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


@dataclass(frozen=True)
class DryRun:
    macs: int
    activations: int
    uncounted: tuple[str, ...]


class _Operators(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.seen: set[Any] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen.add(func)
        return func(*args, **(kwargs or {}))


def dry_run(model: nn.Module, image: Tensor) -> DryRun:
    """Exact on the meta device, where fused attention falls apart into its two products."""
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
        _Operators() as operators,
        FlopCounterMode(display=False, custom_mapping=_VECTOR_PRODUCTS) as counter,
    ):
        model.eval()(image)
    uncounted = {
        str(operator.overloadpacket)
        for operator in operators.seen
        if operator.overloadpacket not in counter.flop_registry and not _is_free(operator)
    }
    return DryRun(counter.get_total_flops() // 2, values, tuple(sorted(uncounted)))


def _is_free(operator: Any) -> bool:
    if operator.namespace != "aten":
        return bool(operator.namespace in ("prim", "profiler"))
    tagged = any(tag.name in _FREE_TAGS for tag in operator.tags)
    return bool(operator.is_view or tagged or _FREE.fullmatch(operator.overloadpacket.__name__))
