"""Reads how to prepare an image from a configuration of timm's or transformers'.

A way that `Preprocessing` cannot follow raises NotImplementedError, which says what was asked for.
"""

import math
import re
from typing import Any

from timm.data import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD, resolve_data_config

from harness.core.preprocessing import Preprocessing

_FILTERS = {2: "bilinear", 3: "bicubic"}  # as Pillow numbers them
_COMMON: dict[str, Any] = {
    "do_resize": True,
    "do_center_crop": False,
    "crop_size": 224,
    "resample": 3,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_SHORT_SIDE = {"default_to_square": False, "size": 224, "do_center_crop": True}
_CLIP = _SHORT_SIDE | {"image_mean": OPENAI_CLIP_MEAN, "image_std": OPENAI_CLIP_STD}
# What each of transformers' processors does where its file is silent.
_PROCESSORS: dict[str, dict[str, Any]] = {
    "convnext": {"default_to_square": False, "size": 384, "crop_pct": 0.875},
    "vit": {"size": 224, "resample": 2},
    "deit": {"size": 256, "do_center_crop": True},
    "beit": {"size": 224},
    "siglip": {"size": (224, 224), "default_to_square": False},
    "bit": _CLIP,
    "clip": _CLIP,
    "mobilenetv1": _SHORT_SIDE | {"size": 256, "resample": 2},
    "mobilenetv2": _SHORT_SIDE | {"size": 256, "resample": 2},
}
# The models that have no processor of their own.
_BORROWED = dict.fromkeys(("cvt", "resnet", "regnet", "convnextv2"), "convnext") | {
    "swin": "vit",
    "swinv2": "vit",
    "dinov2": "bit",
}
_PROCESSOR_KEYS = {"image_processor_type", "feature_extractor_type", "image_mean", "size"}


def configured_preprocessing(config: dict[str, Any]) -> Preprocessing | None:
    """Returns the preprocessing that a saved model's configuration gives, if it gives one."""
    if own := config.get("pretrained_cfg"):
        return timm_preprocessing(own, {})
    return _as_transformers_does(config) if config.keys() & _PROCESSOR_KEYS else None


def timm_preprocessing(own: dict[str, Any], arguments: dict[str, Any]) -> Preprocessing:
    """Returns a timm model's preprocessing, as its scripts' arguments change it."""
    if isinstance(side := arguments.get("input_size"), int):  # the scripts of DeiT and ConvNeXt
        arguments = arguments | {"input_size": (3, side, side)}
    config = resolve_data_config(arguments, own)
    if config["crop_mode"] not in ("center", "squash"):
        raise NotImplementedError(f"asks for the crop mode {config['crop_mode']!r}")
    return Preprocessing(
        image_size=_side(config["input_size"][1:]),
        crop=config["crop_pct"],
        squash=config["crop_mode"] == "squash",
        **{name: config[name] for name in ("interpolation", "mean", "std")},
    )


def _as_transformers_does(saved: dict[str, Any]) -> Preprocessing:
    kind = _processor(saved)
    config = _COMMON | _PROCESSORS[kind] | {k: v for k, v in saved.items() if v is not None}
    if not config["do_resize"]:
        raise NotImplementedError("asks that images keep their size")
    if config["resample"] not in _FILTERS:
        raise NotImplementedError(f"asks for Pillow's resampling filter {config['resample']}")

    size = config["size"]
    if isinstance(size, int) and not config.get("default_to_square", True):
        size = {"shortest_edge": size}
    squash = not (isinstance(size, dict) and size.keys() == {"shortest_edge"})
    resized = _side(size) if squash else size["shortest_edge"]
    cropped = resized if squash else None
    if kind == "convnext" and not squash:
        # Its size is that of the crop. From 384 px up it neither crops nor keeps the aspect.
        cropped, squash = resized, resized >= 384
        resized = resized if squash else int(resized / config["crop_pct"])
    if config["do_center_crop"]:
        if _side(config["crop_size"]) > (cropped or resized):
            raise NotImplementedError("asks for a crop that is larger than the image")
        cropped = _side(config["crop_size"])
    if cropped is None:
        raise NotImplementedError("asks for images that are not square")

    crop = cropped / resized
    if math.floor(cropped / crop) < resized:  # rounding must not lose a pixel of the resized side
        crop = math.nextafter(crop, 0)
    # `Preprocessing` normalises pixels that run from 0 to 1.
    white = 255 * config["rescale_factor"] if config["do_rescale"] else 255
    mean, std = (config["image_mean"], config["image_std"]) if config["do_normalize"] else (0, 1)
    return Preprocessing.model_validate(
        {
            "image_size": cropped,
            "crop": crop,
            "squash": squash,
            "floor_margin": True,
            "interpolation": _FILTERS[config["resample"]],
            "mean": _per_channel(mean, white),
            "std": _per_channel(std, white),
        }
    )


def _processor(config: dict[str, Any]) -> str:
    """Returns the key in `_PROCESSORS` of the processor that transformers would choose."""
    keys = ("image_processor_type", "feature_extractor_type", "model_type")
    name = next((config[key] for key in keys if config.get(key)), "")
    kind = re.sub(r"(ImageProcessor|FeatureExtractor).*|_", "", name).lower()
    kind = _BORROWED.get(kind, kind)
    if kind not in _PROCESSORS:
        raise NotImplementedError(
            f"asks to prepare images as {name or 'an unnamed processor'} does"
        )
    return kind


def _side(size: Any) -> int:
    """Returns the side of a square that is given as a number, a pair or a table."""
    if isinstance(size, int):
        return size
    height, width = (size["height"], size["width"]) if isinstance(size, dict) else size
    if height != width:
        raise NotImplementedError(f"asks for images of {width} × {height} px, and so not square")
    return int(height)


def _per_channel(values: Any, white: float) -> tuple[float, ...]:
    red, green, blue = [values] * 3 if isinstance(values, int | float) else values
    return red / white, green / white, blue / white
