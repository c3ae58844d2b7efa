"""Freezes part of a model: its parameters, and BatchNorm's statistics too."""

from collections.abc import Sequence

from torch import Tensor, nn

from ablations.errors import ModelError, unknown_name
from ablations.specs.recipe import Freeze
from harness.core.network import Network
from harness.model.head import head_axes
from harness.model.loading import not_loaded
from harness.model.stages import stages_of


def freeze(model: nn.Module, network: Network, parts: Freeze) -> None:
    """Stops the gradients of the named parts, or of all but the head. See also `train_mode`."""
    tensors: dict[str, Tensor] = model.state_dict(keep_vars=True)
    head = {tensors[name] for name in head_axes(model, network)}
    if parts == "backbone":
        frozen = set(tensors.values()) - head - {tensors[name] for name in not_loaded(model)}
    else:
        frozen = _named(model, tensors, parts)
    if frozen & head:
        raise ModelError("recipe.freeze covers the head, which is new and has to be trained.")
    for tensor in frozen:
        tensor.requires_grad_(False)
    if not any(each.requires_grad for each in model.parameters()):
        raise ModelError("recipe.freeze leaves no parameter to train.")
    vars(model)["_frozen"] = tuple(
        name
        for name, module in model.named_modules()
        if (own := set(module.state_dict(keep_vars=True).values())) and own <= frozen
    )


def train_mode(model: nn.Module) -> nn.Module:
    """Like `model.train()`, but frozen modules keep their statistics and drop nothing."""
    model.train()
    for name in vars(model).get("_frozen", ()):
        model.get_submodule(name).eval()
    return model


def _named(model: nn.Module, tensors: dict[str, Tensor], parts: Sequence[str]) -> set[Tensor]:
    """Returns the tensors of the modules or parameters that have these dotted names."""
    found: set[Tensor] = set()
    for part in parts:
        own = {tensor for name, tensor in tensors.items() if f"{name}.".startswith(f"{part}.")}
        if not own:
            stages = [name for name, stage in stages_of(model).items() if stage.state_dict()]
            loose = [name for name in tensors if "." not in name]
            raise ModelError(str(unknown_name("stage in recipe.freeze", part, loose + stages)))
        found |= own
    return found
