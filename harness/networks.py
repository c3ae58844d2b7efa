"""A network, built and ready to run, with a fault in it put in the user's terms."""

import math
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

from ablations.errors import HarnessError, ModelError
from ablations.models import build
from ablations.models.external import Saved, build_timm
from ablations.models.released import translate
from ablations.specs.external import TimmSpec
from ablations.specs.recipe import Recipe
from harness.records import Network
from harness.weights import Weights


@contextmanager
def blaming(network: Network) -> Iterator[None]:
    """Whatever goes wrong inside is this network's failure, at its line if it is the user's."""
    try:
        yield
    except HarnessError:
        raise
    except torch.OutOfMemoryError as error:
        raise ModelError(
            "The device ran out of memory. Lower --device-batch, which keeps the batch of a step,"
            " or --batch-size or --image-size."
        ) from error
    except Exception as error:
        folder = getattr(network.model, "folder", None)
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if Path(f.filename).parent == folder]
        place = f" in {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
        reason = " ".join(str(error).split())[:300]
        raise ModelError(
            f"{type(error).__name__}{place} at {network.image_size} px: {reason}"
        ) from error


def instantiate(
    network: Network,
    device: torch.device,
    recipe: Recipe | None = None,
    weights: Weights | None = None,
) -> nn.Module:
    """In channels-last. A recipe with weights means fine-tuning, with a new head."""
    spec = network.model
    if weights and weights.preprocessing and not weights.provenance and isinstance(spec, TimmSpec):
        drop_path = recipe.drop_path if recipe else 0.0
        model = build_timm(
            spec,
            network.classes,
            network.image_size,
            drop_path,
            Saved(weights.path, with_head=recipe is None),
        )
    else:
        model = build(spec, network.classes, network.image_size, recipe)
        if weights:
            _load(model, network, weights, new_head=recipe is not None)
    if not network.built_in and needs_plain_layout(model, network.image_size):
        model.register_forward_pre_hook(lambda _, inputs: (inputs[0].contiguous(),))
        return model.to(device)
    return _channels_last(model).to(device)


def needs_plain_layout(model: nn.Module, image_size: int) -> bool:
    """Much code flattens a map with `view`, which fails in channels-last."""
    images = torch.zeros(2, 3, image_size, image_size)
    with torch.no_grad():
        model.eval()(images)  # also gives lazy layers their shapes
        try:
            _channels_last(model)(images.contiguous(memory_format=torch.channels_last))
        except RuntimeError:
            model.to(memory_format=torch.contiguous_format)
            return True
    return False


def _channels_last(model: nn.Module) -> nn.Module:
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.ndim == 4:
            tensor.data = tensor.data.to(memory_format=torch.channels_last)
    return model


def head_size(weights: Weights, network: Network) -> int | None:
    """The number of classes that the weights tell apart, if their last layer is found."""
    name = _head(build(network.model, network.classes, network.image_size), network)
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
