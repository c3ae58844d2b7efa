"""A network, built and ready to run, with a fault in it put in the user's terms."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch
from torch import nn

from ablations.errors import HarnessError, ModelError
from ablations.models.from_file import adopting_imports
from ablations.specs.recipe import Recipe
from harness.core.network import Network
from harness.model.build import build_network
from harness.model.freezing import freeze
from harness.model.loading import build_with_weights
from harness.model.weights import Weights


@contextmanager
def blaming(network: Network) -> Iterator[None]:
    """Turns any failure inside into this network's, with its line if that is the user's."""
    try:
        with adopting_imports() if network.has_user_code else nullcontext():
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
        if notes := getattr(error, "__notes__", None):
            reason = f"{reason.rstrip('.')}. {notes[0]}"
        raise ModelError(
            f"{type(error).__name__}{place} at {network.image_size} px: {reason}"
        ) from error


def instantiate(
    network: Network,
    device: torch.device,
    recipe: Recipe | None = None,
    weights: Weights | None = None,
) -> nn.Module:
    """Builds it on the device in channels-last. A recipe with weights means fine-tuning."""
    model = (
        build_with_weights(network, weights, recipe) if weights else build_network(network, recipe)
    )
    if not network.built_in and needs_plain_layout(model, network.image_size):
        model.register_forward_pre_hook(lambda _, inputs: (inputs[0].contiguous(),))
    else:
        _channels_last(model)
    if recipe and recipe.freeze:
        freeze(model, network, recipe.freeze)
    return model.to(device)


def needs_plain_layout(model: nn.Module, image_size: int) -> bool:
    """Whether it fails in channels-last, as code that flattens a map with `view` does."""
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
