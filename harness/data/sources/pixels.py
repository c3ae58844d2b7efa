"""Arrays of pixels as 8-bit images, on one scale for a whole data set."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ablations.errors import HarnessError

_ROUNDING = 1e-3  # of the range: how far arithmetic may have pushed a value past its end
_DARKEST_PEAK = 16  # fractions that peak below this are on neither scale


def as_images(arrays: dict[str, NDArray[Any]]) -> dict[str, NDArray[np.uint8]]:
    """Converts the arrays of all splits, which are keyed by the names that messages give them."""
    arrays = {where: _channels_last(where, pixels) for where, pixels in arrays.items()}
    scale = _scale(arrays)
    return {where: _as_bytes(pixels, scale) for where, pixels in arrays.items()}


def _channels_last(where: str, pixels: NDArray[Any]) -> NDArray[Any]:
    if pixels.ndim == 4 and pixels.shape[-1] not in (1, 3):
        pixels = np.moveaxis(pixels, 1, -1)
    if pixels.ndim == 4 and pixels.shape[-1] == 1:
        pixels = pixels[..., 0]
    if pixels.size == 0 or not (pixels.ndim == 3 or pixels.shape[3:] == (3,)):
        raise HarnessError(f"{where} must hold images of rows and columns, with 1 or 3 channels.")
    if pixels.dtype.kind not in "biuf":
        raise HarnessError(f"{where}: pixels must be numbers from 0 to 255, or from 0 to 1.")
    return pixels


def _scale(arrays: dict[str, NDArray[Any]]) -> int:
    """Returns 255 if the pixels run from 0 to 1, and 1 if they run to 255."""
    peaks = {where: float(pixels.max()) for where, pixels in arrays.items()}
    brightest = max(peaks, key=peaks.__getitem__)
    top = 1 if peaks[brightest] <= 1 + _ROUNDING else 255
    for where, pixels in arrays.items():
        low, high = float(pixels.min()), peaks[where]
        dim = top == 255 and peaks[brightest] < _DARKEST_PEAK and bool((pixels % 1).any())
        if dim or not -_ROUNDING * top <= low <= high <= (1 + _ROUNDING) * top:
            raise HarnessError(
                f"{where}: pixels must run from 0 to 255, or from 0 to 1, but they run from"
                f" {low:g} to {high:g}. Save them without normalisation, or clip them."
            )
        if peaks[brightest] >= _DARKEST_PEAK and 0 < high <= 1 + _ROUNDING:
            raise HarnessError(
                f"The pixels of {where} reach {high:g}, and those of {brightest}"
                f" {peaks[brightest]:g}. Save all splits on one scale."
            )
    return 255 // top


def _as_bytes(pixels: NDArray[Any], scale: int) -> NDArray[np.uint8]:
    if pixels.dtype.kind == "f":
        levels = pixels * float(scale)
        return np.ascontiguousarray(np.rint(levels, out=levels).clip(0, 255, out=levels), np.uint8)
    whole = np.ascontiguousarray(pixels, np.uint8)
    return whole if scale == 1 else whole * np.uint8(scale)
