"""Builds timm's models. They keep their own initial weights."""

from pathlib import Path
from typing import Any, NamedTuple

import timm
from torch import nn

from ablations.errors import HarnessError, unknown_name
from ablations.specs.external import TimmSpec


class Saved(NamedTuple):
    """Weights for timm to load itself, adapting them to the image size."""

    path: Path
    with_head: bool


def timm_config(spec: TimmSpec) -> Any:
    """timm's description of the model's released weights and their input."""
    if not timm.is_model(spec.name):
        raise unknown_name("timm model", spec.name, timm.list_models(), "See timm.list_models().")
    try:
        return timm.get_pretrained_cfg(spec.name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        raise HarnessError(f"timm:{spec.name}: {error}") from error


def build_timm(
    spec: TimmSpec, classes: int, image_size: int, drop_path: float, saved: Saved | None = None
) -> nn.Module:
    arguments: dict[str, Any] = {"num_classes": classes}
    config = timm_config(spec)
    if config.fixed_input_size and config.input_size[1:] != (image_size, image_size):
        arguments["img_size"] = image_size
    if drop_path:
        arguments["drop_path_rate"] = drop_path
    if saved:
        # timm leaves the head random, without a word, unless it is told that the sizes agree.
        overlay = {"file": str(saved.path), "num_classes": classes if saved.with_head else -1}
        arguments |= {"pretrained": True, "pretrained_cfg_overlay": overlay}
    arguments |= spec.arguments
    return timm.create_model(spec.name, **arguments)
