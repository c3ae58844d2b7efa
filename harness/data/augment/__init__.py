"""Augmentation of a whole batch on the device, with separate draws for each image.

The draws are made on the host, from the seed and the step alone. Every variant, every device and
a resumed run therefore see the same images.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ablations.specs.recipe import Recipe
from harness.data.augment import crops, patches, randaugment


class Draws(NamedTuple):
    """Every array has one row for each image."""

    positions: NDArray[np.int64]  # in the training split
    crops: NDArray[np.float32]
    operations: NDArray[np.int64]
    magnitudes: NDArray[np.float64]
    erased: NDArray[np.int64]
    mix: NDArray[np.float64]
    cut: NDArray[np.int64]

    def part(self, start: int, count: int) -> Draws:
        return Draws._make(array[start : start + count] for array in self)


def draw(
    recipe: Recipe,
    key: list[int],
    positions: NDArray[np.int64],
    aspects: NDArray[np.float64],
    size: int,
) -> Draws:
    """Draws a step's augmentations, each kind from its own stream so that none moves another."""
    count = len(positions)
    for_crops, for_operations, for_erasing, for_mixing = np.random.default_rng(key).spawn(4)
    return Draws(
        positions,
        crops.draw_crops(for_crops, aspects, recipe),
        *randaugment.draw_operations(for_operations, count, recipe),
        patches.draw_erasing(for_erasing, count, size, recipe),
        *patches.draw_mixing(for_mixing, count, size, recipe),
    )


def distort(pixels: Tensor, draws: Draws, interpolation: str) -> Tensor:
    """Applies RandAugment to cropped images from 0 to 255, which it may overwrite."""
    if draws.operations.size == 0:
        return pixels
    levels = pixels.round_().to(torch.uint8) if pixels.is_floating_point() else pixels
    for operations, magnitudes in zip(draws.operations.T, draws.magnitudes.T, strict=True):
        levels = randaugment.apply_operations(levels, operations, magnitudes, interpolation)
    return levels
