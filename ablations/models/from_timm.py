"""Builds timm's models. They keep their own initial weights."""

import inspect
import re
from functools import cache
from typing import Any

import timm
import torch
from torch import Tensor, nn

from ablations.errors import HarnessError, unknown_name
from ablations.specs.external import TimmSpec

# Layers of the released Inception and DLA that no prediction uses, and that timm does not build.
_UNUSED = re.compile(r"AuxLogits\.|level\d\.(tree\d\.)*project\.")


def timm_config(spec: TimmSpec) -> Any:
    """Returns timm's description of the model's released weights and their input."""
    if not timm.is_model(spec.name):
        raise unknown_name("timm model", spec.name, timm.list_models(), "See timm.list_models().")
    try:
        return timm.get_pretrained_cfg(spec.name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        raise HarnessError(f"timm:{spec.name}: {error}") from error


def build_timm(spec: TimmSpec, classes: int, image_size: int, drop_path: float) -> nn.Module:
    """Builds the model, with this rate of drop path if it takes one."""
    arguments: dict[str, Any] = {"num_classes": classes}
    config = timm_config(spec)
    if config.fixed_input_size and config.input_size[1:] != (image_size, image_size):
        arguments["img_size"] = image_size
    arguments |= spec.arguments
    # Zero is passed too, or Swin and others would keep a rate of their own.
    with_rate: dict[str, Any] = {"drop_path_rate": drop_path, **arguments}
    try:
        return timm.create_model(spec.name, **with_rate)
    except TypeError as error:
        # Arguments go through several **kwargs, so no signature says which a model takes.
        if "drop_path_rate" not in str(error):
            raise
    return timm.create_model(spec.name, **arguments)


@cache
def takes_drop_path(spec: TimmSpec) -> bool:
    """Returns whether the recipe's drop path changes the model. No weights are allocated.

    It does not if the model refuses the argument, ignores it, or has it set in `spec`.
    """

    def rates(drop_path: float) -> list[object]:
        with torch.device("meta"):
            model = build_timm(spec, 2, timm_config(spec).input_size[-1], drop_path)
        return [rate for module in model.modules() if (rate := getattr(module, "drop_prob", 0))]

    return rates(0.0) != rates(0.5)


def converted_by_timm(
    spec: TimmSpec, model: nn.Module, tensors: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Returns the tensors as timm renames and resizes them when it loads this model."""
    module = inspect.getmodule(timm.models.model_entrypoint(spec.name))
    for name in ("checkpoint_filter_fn", "_filter_fn", "_filter_torchvision_pretrained"):
        if convert := getattr(module, name, None):
            takes_model = len(inspect.signature(convert).parameters) > 1
            tensors = convert(dict(tensors), model) if takes_model else convert(dict(tensors))
            break
    slots = model.state_dict()
    return {n: t for n, t in tensors.items() if n in slots or not _UNUSED.match(n)}
