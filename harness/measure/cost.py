"""Parameters and multiply-accumulates, counted by torch and checked by fvcore."""

from collections import Counter

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ablations.errors import HarnessError, ModelError
from harness.core.network import Network
from harness.measure.dry_run import DryRun, dry_run
from harness.measure.fvcore_count import traced_macs
from harness.measure.memory import require_memory
from harness.measure.parts import OTHER, convolution_kind
from harness.model.build import build_network
from harness.model.networks import blaming, needs_plain_layout
from harness.model.seeds import seeded
from harness.model.stages import stages_of
from harness.store.results import Cost, Part


def count(network: Network) -> Cost:
    """Counts one image, which also shows that the network builds, runs and gives logits."""
    size = network.image_size
    image = torch.zeros(1, 3, size, size)
    with blaming(network), seeded(0, torch.device("cpu")):
        shell, counted = _dry_run_on_meta(network)
        if shell is not None and counted and network.built_in:
            return tally(_zeroed(shell), image, counted)  # no built-in model looks at its values
        model = build_network(network)
        with torch.no_grad():
            model.eval()(image)  # gives lazy layers their shapes
        if counted is None:
            with sdpa_kernel(SDPBackend.MATH):
                counted = dry_run(model, image)
        cost = tally(model, image, counted)
        plain = needs_plain_layout(model, size)
    return cost.model_copy(update={"channels_last": not plain})


def count_quickly(network: Network) -> dict[str, int]:
    """Returns `macs` and `params` without fvcore's check, for a search among many networks."""
    with blaming(network), seeded(0, torch.device("cpu")):
        shell, counted = _dry_run_on_meta(network)
    if shell is None or counted is None:
        return count(network).model_dump(include={"macs", "params"})
    return {"macs": counted.macs, "params": sum(tensor.numel() for tensor in shell.parameters())}


def _dry_run_on_meta(network: Network) -> tuple[nn.Module, DryRun] | tuple[None, None]:
    """Counts without weights, and refuses what is too large. None if it needs values to run."""
    cpu, size = torch.device("cpu"), network.image_size
    try:
        with torch.device("meta"):
            model = build_network(network)
            held = sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))
            require_memory("This network", held, cpu)
            image = torch.zeros(1, 3, size, size)
            if network.has_user_code:  # a first call may do more, such as try another layout
                model.eval()(image)
            counted = dry_run(model, image)
    except HarnessError:
        raise
    except Exception:
        return None, None
    require_memory("Counting this network", held + 4 * counted.activations, cpu)
    return model, counted


def _zeroed(shell: nn.Module) -> nn.Module:
    """Moves it to the CPU, without the time that drawing its weights would take."""
    model = shell.to_empty(device="cpu")
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.detach().zero_()
    return model


def tally(model: nn.Module, image: torch.Tensor, counted: DryRun) -> Cost:
    """Joins torch's count with the parameters, unless fvcore finds work that it lacks."""
    if (traced := traced_macs(model, image)) > counted.macs:
        raise ModelError(
            f"fvcore counts {traced} MACs and torch counts {counted.macs}, so neither is reported."
        )
    params = sum(parameter.numel() for parameter in model.parameters())
    stages = stages_of(model)
    stage_params: Counter[str] = Counter(dict.fromkeys(stages, 0))
    for path, parameter in model.named_parameters():  # each once, even if two stages share it
        for name in stages:
            stage_params[name] += parameter.numel() * path.startswith(f"{name}.")
    return Cost(
        params=params,
        macs=counted.macs,
        activations=counted.activations,
        stages=_parts(stage_params, counted.stage_macs, params),
        operators=_parts(_params_by_kind(model), counted.operator_macs, params),
        uncounted=counted.uncounted,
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


def _parts(params: Counter[str], macs: Counter[str], all_params: int) -> tuple[Part, ...]:
    """Returns the named parts and the remainder, which together make the totals."""
    params[OTHER] += all_params - params.total()
    names = sorted({**params, **macs}, key=lambda name: name == OTHER)
    parts = (Part(name=name, params=params[name], macs=macs[name]) for name in names)
    return tuple(part for part in parts if part.params or part.macs)
