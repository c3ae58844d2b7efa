"""Puts existing weights into a network."""

import math

from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

from ablations.errors import ModelError
from ablations.models.from_timm import Saved, build_timm
from ablations.models.released import translate
from ablations.specs.external import TimmSpec
from ablations.specs.recipe import Recipe
from harness.core.network import Network
from harness.model.build import build_network
from harness.model.weights import Weights


def build_with_weights(network: Network, weights: Weights, recipe: Recipe | None) -> nn.Module:
    """Builds the network with these weights. A recipe means fine-tuning, with a new head."""
    spec = network.model
    if weights.preprocessing and not weights.provenance and isinstance(spec, TimmSpec):
        drop_path, saved = recipe.drop_path if recipe else 0.0, Saved(weights.path, recipe is None)
        return build_timm(spec, network.classes, network.image_size, drop_path, saved)
    model = build_network(network, recipe)
    _load(model, network, weights, new_head=recipe is not None)
    return model


def head_size(weights: Weights, network: Network) -> int | None:
    """The number of classes that the weights tell apart, if their last layer is found."""
    name = _head(build_network(network), network)
    found = _named_as_ours(weights, network, {f"{name}.weight"}).get(f"{name}.weight")
    return None if found is None else len(found)


def _head(model: nn.Module, network: Network) -> str | None:
    """The last layer with one output for each class."""
    layers = [
        n
        for n, m in model.named_modules()
        if isinstance(m, nn.Linear | nn.Conv2d) and len(m.weight) == network.classes
    ]
    return layers[-1] if layers else None


def _named_as_ours(weights: Weights, network: Network, names: set[str]) -> dict[str, Tensor]:
    tensors = weights.tensors()
    return tensors if names <= tensors.keys() else translate(network.model.family, tensors)


def _load(model: nn.Module, network: Network, weights: Weights, new_head: bool) -> None:
    slots = model.state_dict()
    tensors = _named_as_ours(weights, network, set(slots))
    if new_head:
        head = _head(model, network)
        tensors |= {name: slot for name, slot in slots.items() if name.rpartition(".")[0] == head}
    fitted = {name: _fit(name, tensors[name], slots[name]) for name in slots if name in tensors}
    faults = [f"it lacks {name}" for name in slots if name not in tensors]
    faults += [f"the network has no {name}" for name in tensors if name not in slots]
    faults += [
        f"{name} is {list(tensor.shape)}, not {list(slots[name].shape)}"
        for name, tensor in fitted.items()
        if tensor.shape != slots[name].shape
    ]
    if faults:
        more = f", and {len(faults) - 1} more faults" if len(faults) > 1 else ""
        raise ModelError(f"{weights.source} does not fit this network: {faults[0]}{more}.")
    model.load_state_dict(fitted)


def _fit(name: str, tensor: Tensor, slot: Tensor) -> Tensor:
    """Adapts what depends on the image size, and a linear layer that is a 1x1 convolution here."""
    if tensor.shape == slot.shape:
        return tensor
    if (*tensor.shape, 1, 1) == slot.shape:
        return tensor[..., None, None]
    if name.endswith(".position") and tensor.shape[2:] == slot.shape[2:]:
        side = math.isqrt(slot.shape[1])
        return resample_abs_pos_embed(tensor, [side, side], None, slot.shape[1] - side * side)
    if name.endswith(".bias_table") and len(tensor) > len(slot):
        # A smaller window has the offsets in the middle of the table.
        old, new = math.isqrt(len(tensor)), math.isqrt(len(slot))
        middle = slice((old - new) // 2, (old + new) // 2)
        return tensor.unflatten(0, (old, old))[middle, middle].flatten(0, 1)
    return tensor
