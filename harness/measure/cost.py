"""Parameters and multiply-accumulates, counted by fvcore and checked against torch."""

import warnings
from collections import Counter
from collections.abc import Mapping

import torch
from torch import nn

from ablations.errors import HarnessError
from ablations.models import build
from harness.measure.dry_run import DryRun, dry_run
from harness.measure.handlers import HANDLERS, convolution_kind
from harness.measure.memory import require_memory
from harness.records import Cost, Network, Part

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # fvcore scripts a loss function as it is imported
    from fvcore.nn import FlopCountAnalysis


def count(network: Network) -> Cost:
    """The cost of one image."""
    shape = (1, 3, network.image_size, network.image_size)
    with torch.device("meta"):
        model = build(network.model, network.classes)
        check = dry_run(model, torch.zeros(shape))
    params = sum(parameter.numel() for parameter in model.parameters())
    require_memory("Counting this network", 4 * (params + check.activations), torch.device("cpu"))
    # fvcore needs real tensors, but their values do not matter, and drawing them is slow.
    model.to_empty(device="cpu")
    for tensor in model.state_dict().values():
        tensor.zero_()
    return tally(model, torch.zeros(shape), check)


def tally(model: nn.Module, image: torch.Tensor, check: DryRun) -> Cost:
    """Traces `model`. Products that only torch's counter saw are listed as "other"."""
    analysis = FlopCountAnalysis(model.eval(), image).clear_op_handles().set_op_handle(**HANDLERS)
    analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False)
    with torch.enable_grad():
        traced = analysis.tracer_warnings("none").total()
    if traced > check.macs:
        raise HarnessError(
            f"fvcore counts {traced} MACs and torch counts {check.macs}, so neither is reported."
        )
    params = sum(parameter.numel() for parameter in model.parameters())
    stages = dict(model.named_children())
    stage_params = {name: sum(p.numel() for p in s.parameters()) for name, s in stages.items()}
    by_module = analysis.by_module()
    stage_macs = {name: by_module[name] for name in stages}
    return Cost(
        params=params,
        macs=check.macs,
        activations=check.activations,
        stages=_parts(stage_params, stage_macs, params, check.macs),
        operators=_parts(_params_by_kind(model), analysis.by_operator(), params, check.macs),
        uncounted=check.uncounted,
    )


def _params_by_kind(model: nn.Module) -> Counter[str]:
    owners = {p: module for module in model.modules() for p in module.parameters(recurse=False)}
    counts: Counter[str] = Counter()
    for parameter, module in owners.items():
        if isinstance(module, nn.modules.conv._ConvNd):
            counts[convolution_kind(module.weight.shape, module.groups)] += parameter.numel()
        elif isinstance(module, nn.Linear):
            counts["linear"] += parameter.numel()
        elif "Norm" in type(module).__name__:
            counts["norm"] += parameter.numel()
    return counts


def _parts(
    params: Mapping[str, int], macs: Mapping[str, int], all_params: int, all_macs: int
) -> tuple[Part, ...]:
    """The named parts and the remainder, which together make the totals."""
    parts = [
        Part(name=name, params=params.get(name, 0), macs=macs.get(name, 0))
        for name in {**params, **macs}
    ]
    rest = Part(
        name="other", params=all_params - sum(params.values()), macs=all_macs - sum(macs.values())
    )
    return tuple(part for part in (*parts, rest) if part.params or part.macs)
