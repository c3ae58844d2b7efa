"""A network as a plain module that returns logits."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import Tensor, nn

from ablations.errors import ModelError
from ablations.models import build
from ablations.specs.family import Family
from ablations.specs.recipe import Recipe
from harness.core.network import Network
from harness.model import torch_settings


@torch_settings.restoring()
def build_network(network: Network, recipe: Recipe | None = None) -> nn.Module:
    """Builds the plain module. What a user's file sets in torch ends with that."""
    model = build(network.model, network.classes, network.image_size, recipe)
    return model if isinstance(network.model, Family) else returning_logits(model, network.classes)


def returning_logits(model: nn.Module, classes: int) -> nn.Module:
    """Makes a model that returns several things return its main logits alone."""
    last = model[-1] if type(model) is nn.Sequential and len(model) else model
    if type(last) is not nn.Linear or last.out_features != classes:  # a hook keeps layers unfused
        model.register_forward_hook(partial(_logits, classes))
    return model


def _logits(classes: int, _model: nn.Module, _inputs: Any, output: Any) -> Tensor:
    """Takes what is called `logits`, or else the first output with a column for each class."""
    output = getattr(output, "logits", output)
    if isinstance(output, Mapping):
        output = output.get("logits", list(output.values()))
    outputs = output if isinstance(output, tuple | list) else [output]
    for each in outputs:
        if isinstance(each, Tensor) and each.shape[1:] == (classes,):
            return each
    got = (str(list(o.shape)) if isinstance(o, Tensor) else type(o).__name__ for o in outputs)
    raise ModelError(
        f"It returns {' and '.join(got)}, not logits of shape [images, {classes}]."
        " A function gets the number of classes as `num_classes`."
    )
