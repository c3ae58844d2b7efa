"""Finds a network's head, and gives a fine-tuned model a new one."""

import torch
from torch import nn

from ablations.specs.recipe import Recipe
from harness.core.network import Network
from harness.model.build import build_network


def build_shaped(network: Network, recipe: Recipe | None = None) -> nn.Module:
    """Builds the network, and gives any lazy layers their shapes."""
    model = build_network(network, recipe)
    if any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
        with torch.no_grad():
            model.eval()(torch.zeros(2, 3, network.image_size, network.image_size))
        model.train()
    return model


def head_axes(model: nn.Module, network: Network) -> dict[str, int]:
    """Returns the names of the tensors that grow with the classes, each with the axis that does.

    Neither order nor size tells a head: there may be several, or a layer as wide as the classes.
    """
    wider = build_shaped(network.model_copy(update={"classes": network.classes + 1})).state_dict()
    return {
        name: axis
        for name, tensor in model.state_dict().items()
        for axis, size in enumerate(tensor.shape)
        if size != wider.get(name, tensor).shape[axis]
    }


@torch.no_grad()
def start_new_head(model: nn.Module, names: set[str], classes: int, scale: float) -> None:
    """Scales the initial weights of the output layers, and marks the head for `new_head`."""
    for path, module in model.named_modules():
        is_output = isinstance(module, nn.Linear | nn.Conv2d) and len(module.weight) == classes
        if is_output and f"{path}.weight" in names:
            for parameter in module.parameters():
                parameter.mul_(scale)
    vars(model)["_new_head"] = frozenset(names)


def new_head(model: nn.Module) -> list[nn.Parameter]:
    """Returns the parameters that fine-tuning started anew: none in a model built from scratch."""
    names = vars(model).get("_new_head", ())
    return [parameter for name, parameter in model.named_parameters() if name in names]
