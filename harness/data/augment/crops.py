"""Random resized crops and flips."""

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

from ablations.specs.recipe import Recipe

_ATTEMPTS = 10  # as in torchvision, which then takes the middle of the image


def draw_crops(
    random: np.random.Generator, aspects: NDArray[np.float64], recipe: Recipe
) -> NDArray[np.float32]:
    """Draws an affine map (2 x 3) for each image, from output to source, both from -1 to 1.

    `aspects` are the sources' widths over their heights.
    """
    count, limit = len(aspects), recipe.crop_max_aspect
    area = random.uniform(recipe.crop_min_area, 1, (count, _ATTEMPTS))
    stretch = limit ** random.uniform(-1, 1, (count, _ATTEMPTS)) / aspects[:, None]
    sides = np.sqrt(np.stack([area * stretch, area / stretch], axis=-1))
    nearest = aspects.clip(1 / limit, limit) / aspects
    middle = np.stack([nearest, 1 / nearest], axis=-1).clip(max=1)
    sides = np.concatenate([sides, middle[:, None]], axis=1)
    first_fit = (sides <= 1).all(axis=-1).argmax(axis=1)
    sides = sides[np.arange(count), first_fit]
    centres = random.uniform(-1, 1, (count, 2)) * (1 - sides) * (first_fit < _ATTEMPTS)[:, None]
    # Drawn even when unused, so that recipes with and without flips get the same later draws.
    flipped = (random.random(count) < 0.5) & recipe.flip

    maps = np.zeros((count, 2, 3), np.float32)
    maps[:, 0, 0] = np.where(flipped, -sides[:, 0], sides[:, 0])
    maps[:, 1, 1] = sides[:, 1]
    maps[:, :, 2] = centres
    return maps


def sampling_grid(maps: Tensor, size: int) -> Tensor:
    """Computes torch's `affine_grid`, as a sum of a row and a column and not a slow product."""
    centres = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=maps.device)
    across, down, offset = maps[..., None].unbind(2)
    grid = (across * centres)[:, :, None, :] + (down * centres + offset)[:, :, :, None]
    return grid.permute(0, 2, 3, 1)


def apply_crops(images: Tensor, maps: Tensor, size: int, interpolation: str) -> Tensor:
    """Crops on the device: float images (batch, channel, row, column) from 0 to 255."""
    grid = sampling_grid(maps, size)
    return functional.grid_sample(images, grid, interpolation, "border", False).clamp_(0, 255)


def apply_crop(
    image: Image.Image, affine: NDArray[np.float32], size: int, resampling: Image.Resampling
) -> Image.Image:
    """Crops one image at its full size, before it goes to the device."""
    half, centre = np.abs(affine.diagonal()), affine[:, 2]
    corners = np.stack([centre - half, centre + half]).astype(float).clip(-1, 1)
    left, top, right, bottom = ((corners + 1) / 2 * image.size).ravel().tolist()
    cut = image.resize((size, size), resampling, box=(left, top, right, bottom))
    return cut.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if affine[0, 0] < 0 else cut
