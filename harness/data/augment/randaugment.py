"""RandAugment (arXiv:1909.13719) with the operations of timm's `rand-m9-mstd0.5-inc1`.

An operation takes uint8 images, and for each a strength from -1 to 1, shaped (image, 1, 1, 1).
Masks multiply and images are taken by `index_select`, since `torch.where` and indexing are several
times slower on a CPU.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.v2.functional import autocontrast, equalize

from ablations.specs.recipe import Recipe
from harness.data.augment.crops import sampling_grid
from harness.data.transfer import to_device

SKIP = -1
_FILL = (124, 116, 104)  # ImageNet's mean colour


def _posterize(images: Tensor, strength: Tensor) -> Tensor:
    dropped = 4 + (4 * strength.abs()).to(torch.uint8)
    return (images >> dropped) << dropped


def _solarize(images: Tensor, strength: Tensor) -> Tensor:
    highest_kept = 255 - (256 * strength.abs()).floor().short()
    return images ^ 255 * (images > highest_kept).byte()


def _solarize_add(images: Tensor, strength: Tensor) -> Tensor:
    return images + (~images >> 7) * (110 * strength.abs()).byte()  # below 128


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (0.299 * red + 0.587 * green + 0.114 * blue).round()


def _smoothed(images: Tensor) -> Tensor:
    smooth = images.clone()
    rows = images[..., :-2, :] + images[..., 1:-1, :] + images[..., 2:, :]
    around = rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]
    smooth[..., 1:-1, 1:-1] = ((around + 4 * images[..., 1:-1, 1:-1]) / 13).round()
    return smooth


def _enhance(plain: Callable[[Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    """Moves toward or away from a version of the image that lacks some quality."""

    def enhance(images: Tensor, strength: Tensor) -> Tensor:
        values = images.float()
        return torch.lerp(plain(values), values, 1 + 0.9 * strength).clamp(0, 255).to(torch.uint8)

    return enhance


_COLOUR: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "autocontrast": lambda images, _: autocontrast(images),
    "equalize": lambda images, _: equalize(images),
    "invert": lambda images, _: 255 - images,
    "posterize": _posterize,
    "solarize": _solarize,
    "solarize_add": _solarize_add,
    "colour": _enhance(_grey),
    "contrast": _enhance(lambda images: _grey(images).mean((1, 2, 3), keepdim=True).round()),
    "brightness": _enhance(torch.zeros_like),
    "sharpness": _enhance(_smoothed),
}
OPERATIONS = (*_COLOUR, "rotate", "shear_x", "shear_y", "translate_x", "translate_y")


def draw_operations(
    random: np.random.Generator, count: int, recipe: Recipe
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Draws for each image and layer an operation or `SKIP`, equally often, and a strength."""
    shape = (count, recipe.randaugment_layers)
    operations = np.where(
        random.random(shape) < 0.5, random.integers(len(OPERATIONS), size=shape), SKIP
    )
    strengths = random.normal(recipe.randaugment_magnitude, 0.5, shape).clip(0, 10) / 10
    return operations, strengths * random.choice([-1, 1], shape)


def apply_operations(
    images: Tensor,
    operations: NDArray[np.int64],
    strengths: NDArray[np.float64],
    interpolation: str,
) -> Tensor:
    """Applies one layer in place. The host knows which images get what, so it need not ask."""
    device = images.device
    on_device = to_device(strengths.astype(np.float32), device)
    for number, operation in enumerate(_COLOUR.values()):
        if len(given := np.flatnonzero(operations == number)):
            chosen = to_device(given, device)
            strength = on_device[chosen, None, None, None]
            images[chosen] = operation(images.index_select(0, chosen), strength)
    if len(moved := np.flatnonzero(operations >= len(_COLOUR))):
        maps = _affine_maps(operations[moved] - len(_COLOUR), strengths[moved])
        chosen = to_device(moved, device)
        taken = images.index_select(0, chosen)
        images[chosen] = _warp(taken, to_device(maps, device), interpolation)
    return images


def _affine_maps(kinds: NDArray[np.int64], strengths: NDArray[np.float64]) -> NDArray[np.float32]:
    """Returns maps from output to source, both from -1 to 1. Shears pivot on the top left."""
    angle, shear_x, shear_y, shift_x, shift_y = (
        np.where(kinds == kind, strengths * most, 0)
        for kind, most in enumerate([np.radians(30), 0.3, 0.3, 0.9, 0.9])
    )
    rows = [
        [np.cos(angle), shear_x - np.sin(angle), shear_x + shift_x],
        [shear_y + np.sin(angle), np.cos(angle), shear_y + shift_y],
    ]
    return np.array(rows, np.float32).transpose(2, 0, 1)


def _warp(images: Tensor, maps: Tensor, interpolation: str) -> Tensor:
    grid = sampling_grid(maps, images.shape[-1])
    warped = functional.grid_sample(images.float(), grid, interpolation, "border", False)
    inside = (torch.maximum(grid[..., 0].abs(), grid[..., 1].abs()) <= 1).byte()[:, None]
    fill = to_device(np.array(_FILL, np.uint8), images.device)[:, None, None]
    return warped.round_().clamp_(0, 255).byte() * inside + fill * (1 - inside)
