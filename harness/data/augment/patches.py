"""Random erasing (arXiv:1708.04896), mixup (arXiv:1710.09412) and CutMix (arXiv:1905.04899).

A box is top, left, bottom and right, in pixels; all zeros is none.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ablations.specs.recipe import Recipe
from harness.data.transfer import to_device

_ATTEMPTS = 10


def draw_erasing(
    random: np.random.Generator, count: int, size: int, recipe: Recipe
) -> NDArray[np.int64]:
    """Draws boxes with timm's ranges: 2% to a third of the image, and an aspect of up to 10:3."""
    area = random.uniform(0.02, 1 / 3, (count, _ATTEMPTS)) * size**2
    aspect = 0.3 ** random.uniform(-1, 1, (count, _ATTEMPTS))
    sides = np.sqrt(np.stack([area * aspect, area / aspect], axis=-1)).round().astype(np.int64)
    fits = sides.max(axis=-1) < size
    sides = sides[np.arange(count), fits.argmax(axis=1)].clip(max=size)
    corners = random.integers(0, size - sides + 1)
    erased = (random.random(count) < recipe.erasing) & fits.any(axis=1)
    return np.concatenate([corners, corners + sides], axis=1) * erased[:, None]


def erase(images: Tensor, boxes: NDArray[np.int64], random: np.random.Generator) -> Tensor:
    """Fills the boxes of normalised images with standard normal noise, in place."""
    if not boxes.any():
        return images
    noise = to_device(random.standard_normal(images.shape[1:], np.float32), images.device)
    erased = np.flatnonzero(boxes.any(axis=1))
    chosen = to_device(erased, images.device)
    images[chosen] = images.index_select(0, chosen).lerp_(noise, _inside(boxes[erased], images))
    return images


def draw_mixing(
    random: np.random.Generator, count: int, size: int, recipe: Recipe
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Draws for each image its partner's weight in a blend, or the box that its partner fills."""
    alphas = np.array([alpha for alpha in (recipe.mixup_alpha, recipe.cutmix_alpha) if alpha])
    if not len(alphas):
        return np.zeros(count), np.zeros((count, 4), np.int64)
    kinds = random.integers(len(alphas), size=count)
    weights = random.beta(alphas[kinds], alphas[kinds])
    cut = (kinds == len(alphas) - 1) & (recipe.cutmix_alpha > 0)
    half = (size * np.sqrt(weights)).astype(np.int64)[:, None] // 2
    centres = random.integers(size, size=(count, 2))
    boxes = np.concatenate([centres - half, centres + half], axis=1).clip(0, size)
    return weights * ~cut, boxes * cut[:, None]


def mix(
    images: Tensor,
    labels: Tensor,
    weights: NDArray[np.float64],
    boxes: NDArray[np.int64],
    classes: int,
) -> tuple[Tensor, Tensor]:
    """Mixes each image with its neighbour, and makes the labels probabilities."""
    if not (weights.any() or boxes.any()):
        return images, labels
    partners = (torch.arange(len(images), device=images.device) ^ 1).clamp(max=len(images) - 1)
    blend = to_device(weights.astype(np.float32), images.device)
    shares = _inside(boxes, images).clamp_(min=blend[:, None, None, None])
    targets = functional.one_hot(labels, classes).float()
    return (
        images.index_select(0, partners).lerp_(images, 1 - shares),
        torch.lerp(targets, targets[partners], shares.mean(dim=(2, 3))),
    )


def _inside(boxes: NDArray[np.int64], images: Tensor) -> Tensor:
    """Returns ones inside the boxes and zeros outside, as (image, 1, row, column)."""
    top, left, bottom, right = to_device(boxes, images.device).T[..., None, None, None]
    columns = torch.arange(images.shape[-1], device=images.device)
    rows = columns[:, None]
    return ((top <= rows) & (rows < bottom)).float() * (
        (left <= columns) & (columns < right)
    ).float()
