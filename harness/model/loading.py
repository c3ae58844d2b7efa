"""Puts existing weights into a network, or refuses them."""

import re
from collections.abc import Collection, Iterator, Mapping

from torch import Tensor, nn

from ablations.errors import ModelError
from ablations.models.from_timm import converted_by_timm
from ablations.models.released import DERIVED, translate
from ablations.specs.external import TimmSpec
from ablations.specs.recipe import Recipe
from harness.core.network import Network
from harness.model.head import build_shaped, head_axes, start_new_head
from harness.model.resizing import depends_on_image_size, resized
from harness.model.weights import Weights

type Tensors = dict[str, Tensor]

# What a training script keeps beside the model: its loss, its metrics and a moving average.
_BESIDE = re.compile(
    r"(\w+_)?(criterion|loss|metrics?|acc|accuracy|ema)(_\w+)?\.|n_averaged$", re.IGNORECASE
)


def build_with_weights(network: Network, weights: Weights, recipe: Recipe | None) -> nn.Module:
    """Builds the network with these weights. A recipe means fine-tuning, with a new head."""
    model = build_shaped(network, recipe)
    head = set(head_axes(model, network)) if recipe else set()
    tensors = _fitted(model, network, weights, head)
    model.load_state_dict(model.state_dict() | {n: t for n, t in tensors.items() if n not in head})
    if recipe:
        start_new_head(model, head, network.classes, recipe.head_init_scale)
        vars(model)["_not_loaded"] = frozenset(_absent_head(model.state_dict(), tensors))
    return model


def not_loaded(model: nn.Module) -> frozenset[str]:
    """Returns the names of the tensors in a head that the starting weights came without."""
    names: frozenset[str] = vars(model).get("_not_loaded", frozenset())
    return names


def head_size(weights: Weights, network: Network) -> int:
    """Returns the number of classes that the weights tell apart."""
    model = build_shaped(network)
    slots, axes = model.state_dict(), head_axes(model, network)
    tensors = _fitted(model, network, weights, axes)
    for name, axis in axes.items():
        if name not in tensors or tensors[name].ndim <= axis:
            raise ModelError(f"{weights.source} has no head to score with: it lacks {name}.")
        if slots[name].shape[axis] == network.classes:
            return tensors[name].shape[axis]
    return network.classes


def _fitted(model: nn.Module, network: Network, weights: Weights, head: Collection[str]) -> Tensors:
    """Returns the tensors as the model names and shapes them. Only `head` need not fit."""
    slots, attempts = model.state_dict(), []
    for unwrapped in _unwrapped(weights.tensors()):
        for named in _renamed(model, network, unwrapped):
            tensors = {
                name: resized(model, name, tensor, slots[name]) if name in slots else tensor
                for name, tensor in named.items()
                if name in slots or not name.endswith(DERIVED)
            }
            if not (faults := _faults(tensors, slots, head)):
                return tensors
            attempts.append(faults)
    first, *others = min(attempts, key=len)
    more = f", and {len(others)} more faults" if others else ""
    raise ModelError(f"{weights.source} does not fit this network: {first}{more}.")


def _unwrapped(tensors: Tensors) -> Iterator[Tensors]:
    """Yields the tensors as they are, and then without each wrapper's prefix in turn.

    A prefix goes only if all tensors share it, so that no layer outside it is lost unseen.
    """
    yield tensors
    tensors = {name.replace("_orig_mod.", ""): tensor for name, tensor in tensors.items()}
    while tensors:
        yield tensors
        inner = {name: tensor for name, tensor in tensors.items() if not _BESIDE.match(name)}
        prefixes = {name.partition(".")[0] if "." in name else None for name in inner}
        if len(prefixes) != 1 or None in prefixes:
            return
        tensors = {name.partition(".")[2]: tensor for name, tensor in inner.items()}


def _renamed(model: nn.Module, network: Network, tensors: Tensors) -> Iterator[Tensors]:
    """Yields the tensors under their own names, and then under this network's."""
    yield tensors
    if not isinstance(network.model, TimmSpec):
        yield translate(network.model.family, tensors)
        return
    try:
        converted = converted_by_timm(network.model, model, tensors)
    except LookupError, AttributeError, RuntimeError, ValueError, AssertionError:
        return  # timm's converters fail in these ways on another network's tensors
    # timm would also resample the patch embedding of a network with other patches.
    originals = set(tensors.values())
    yield converted | {
        name: tensors[name]
        for name, new in converted.items()
        if name in tensors
        and new not in originals  # not merely renamed
        and new.numel() != tensors[name].numel()
        and not depends_on_image_size(name)
    }


def _absent_head(slots: Mapping[str, Tensor], tensors: Tensors) -> list[str]:
    """Names the whole head, with its norm, if it is missing, as in self-supervised weights."""
    has_head = any(name.startswith("head.") for name in tensors)
    return [] if has_head else [name for name in slots if name.startswith("head.")]


def _faults(tensors: Tensors, slots: Mapping[str, Tensor], head: Collection[str]) -> list[str]:
    """Returns each way in which the tensors differ from those that the network needs."""
    spared = {*head, *_absent_head(slots, tensors)} if head else set()
    needed = [name for name in slots if name not in spared]
    return [
        # Old files lack BatchNorm's count of batches, on which no output depends.
        *(f"it lacks {n}" for n in needed if n not in tensors and "num_batches_tracked" not in n),
        *(f"the network has no {name}" for name in tensors if name not in slots),
        *(
            f"{name} is {list(tensors[name].shape)}, not {list(slots[name].shape)}"
            for name in needed
            if name in tensors and tensors[name].shape != slots[name].shape
        ),
    ]
