"""Random resized crops and flips for a whole batch, with separate draws for each image."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ablations.specs.recipe import Recipe

_ATTEMPTS = 10  # as in torchvision, which then takes the whole image


def draw_crops(random: np.random.Generator, count: int, recipe: Recipe) -> NDArray[np.float32]:
    """One affine map (2 x 3) for each image, from the output to a square source in [-1, 1]."""
    area = random.uniform(recipe.crop_min_area, 1, (count, _ATTEMPTS))
    aspect = recipe.crop_max_aspect ** random.uniform(-1, 1, (count, _ATTEMPTS))
    sides = np.sqrt(np.stack([area * aspect, area / aspect], axis=-1))
    sides = np.concatenate([sides, np.ones((count, 1, 2))], axis=1)
    first_fit = (sides <= 1).all(axis=-1).argmax(axis=1)
    sides = sides[np.arange(count), first_fit]
    centres = random.uniform(-1, 1, (count, 2)) * (1 - sides)
    # Drawn even when unused, so that recipes with and without flips get the same later draws.
    flipped = (random.random(count) < 0.5) & recipe.flip

    maps = np.zeros((count, 2, 3), np.float32)
    maps[:, 0, 0] = np.where(flipped, -sides[:, 0], sides[:, 0])
    maps[:, 1, 1] = sides[:, 1]
    maps[:, :, 2] = centres
    return maps


def whole_images(count: int, device: torch.device) -> Tensor:
    """The maps that only resize."""
    return torch.eye(2, 3, device=device).expand(count, 2, 3)


def apply_crops(images: Tensor, maps: Tensor, size: int) -> Tensor:
    """Bilinear resampling of float images (batch, channel, row, column) to `size`."""
    grid = functional.affine_grid(maps, [len(images), 1, size, size], align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
