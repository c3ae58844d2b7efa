"""Parameters and multiply-accumulates, counted by fvcore and checked against torch."""

from collections import Counter
from collections.abc import Mapping
from unittest.mock import patch

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ablations.errors import HarnessError, ModelError
from ablations.models import build
from harness.measure.dry_run import DryRun, dry_run
from harness.measure.handlers import HANDLERS, convolution_kind
from harness.measure.memory import require_memory
from harness.networks import blaming, needs_plain_layout
from harness.records import Cost, Network, Part

# As it is imported, fvcore hands two loss functions to `torch.jit.script`, which torch has dropped.
with patch.object(torch.jit, "script", lambda function: function, create=True):
    from fvcore.nn import FlopCountAnalysis


def count(network: Network) -> Cost:
    """The cost of one image. It also shows that the network builds, runs and gives logits."""
    size = network.image_size
    image = torch.zeros(1, 3, size, size)
    with blaming(network), torch.random.fork_rng([]):
        shell, check = _dry_run_on_meta(network)
        if shell is not None and check and network.built_in:
            return tally(_zeroed(shell), image, check)  # no built-in model looks at its values
        model = build(network.model, network.classes, size)
        with torch.no_grad():
            logits = model.eval()(image)  # also gives lazy layers their shapes
        if not isinstance(logits, torch.Tensor) or logits.shape != (1, network.classes):
            got = list(logits.shape) if isinstance(logits, torch.Tensor) else type(logits).__name__
            raise ModelError(
                f"For one image it returns {got}, not logits of shape [1, {network.classes}]."
                " A function gets the number of classes as `num_classes`."
            )
        if check is None:
            with sdpa_kernel(SDPBackend.MATH):
                check = dry_run(model, image)
        cost = tally(model, image, check)
        plain = needs_plain_layout(model, size)
    return cost.model_copy(update={"channels_last": not plain})


def _dry_run_on_meta(network: Network) -> tuple[nn.Module, DryRun] | tuple[None, None]:
    """Refuses a network too large to build. None for one that needs real values to run."""
    cpu, size = torch.device("cpu"), network.image_size
    try:
        with torch.device("meta"):
            model = build(network.model, network.classes, size)
            held = sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))
            require_memory("This network", held, cpu)
            check = dry_run(model, torch.zeros(1, 3, size, size))
    except HarnessError:
        raise
    except Exception:
        return None, None
    require_memory("Counting this network", held + 4 * check.activations, cpu)
    return model, check


def _zeroed(shell: nn.Module) -> nn.Module:
    """On the CPU, without the time that drawing its weights would take."""
    model = shell.to_empty(device="cpu")
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.detach().zero_()
    return model


def stages_of(model: nn.Module) -> dict[str, nn.Module]:
    """The model's own parts, with a list such as timm's `stages` opened up."""
    stages: dict[str, nn.Module] = {}
    for name, part in model.named_children():
        is_list = isinstance(part, nn.Sequential | nn.ModuleList)
        if is_list and name in ("stages", "layers", "blocks", "features"):
            stages |= {f"{name}.{inner}": stage for inner, stage in part.named_children()}
        else:
            stages[name] = part
    return stages


def tally(model: nn.Module, image: torch.Tensor, check: DryRun) -> Cost:
    """Traces `model`. Products that only torch's counter saw are listed as "other"."""
    analysis = FlopCountAnalysis(model.eval(), image).clear_op_handles().set_op_handle(**HANDLERS)
    analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False)
    with torch.enable_grad():
        traced = analysis.tracer_warnings("none").total()
    if traced > check.macs:
        raise ModelError(
            f"fvcore counts {traced} MACs and torch counts {check.macs}, so neither is reported."
        )
    params = sum(parameter.numel() for parameter in model.parameters())
    stages = stages_of(model)
    stage_params: Counter[str] = Counter(dict.fromkeys(stages, 0))
    for path, parameter in model.named_parameters():  # each once, even if two stages share it
        for name in stages:
            stage_params[name] += parameter.numel() * path.startswith(f"{name}.")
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
