"""Two ways to get pixels to the device: all of them once, or a batch at a time from workers.

Both give float images (batch, channel, row, column) from 0 to 255, at the model's size.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from harness.data.augment.crops import apply_crop, apply_crops
from harness.data.dataset import Split
from harness.data.images import in_parallel, usable_cores
from harness.data.preprocessing import Preprocessing
from harness.data.transfer import to_device
from harness.files import cache_folder, replacing
from harness.progress import task
from harness.records import digest

Request = tuple[NDArray[np.int64], NDArray[np.float32] | None]
"""Positions in the split, and their crops; None asks for the view that is scored."""

RESIDENT_BYTES = 4 * 2**30
"""Fixed, not the machine's: crops of a resident image differ slightly from streamed ones."""

_MARGIN = 1.25  # how much larger than the model's input a resident training image is kept


def feed(
    split: Split, training: bool, view: Preprocessing, device: torch.device, progress: bool
) -> Callable[[Iterable[Request]], Iterator[Tensor]]:
    side = view.image_size
    if training:
        longest = max(split.facts["width"].max(), split.facts["height"].max())
        side = min(int(longest), math.ceil(_MARGIN * side))
    if 3 * side**2 * len(split) > RESIDENT_BYTES:
        return _Streamed(split, view, device).batches
    pixels = _decoded(split, side if training else None, view, progress)
    return _Resident(torch.from_numpy(pixels).to(device), view).batches


@dataclass(frozen=True)
class _Resident:
    pixels: Tensor
    view: Preprocessing

    def batches(self, requests: Iterable[Request]) -> Iterator[Tensor]:
        device = self.pixels.device
        for positions, maps in requests:
            images = self.pixels[to_device(positions, device)].permute(0, 3, 1, 2).float()
            if maps is not None:
                on_device = to_device(maps, device)
                images = apply_crops(
                    images, on_device, self.view.image_size, self.view.interpolation
                )
            yield images


def _decoded(
    split: Split, canvas: int | None, view: Preprocessing, progress: bool
) -> NDArray[np.uint8]:
    """Training images are squeezed onto a square canvas whole; their crops undo the squeeze."""

    def one(position: int) -> bytes:
        index, facts = int(split.indices[position]), split.facts[position]
        if canvas is None:
            return view.fit(split.images.open(index)).tobytes()
        image = split.images.open(index, shrink=min(facts["width"], facts["height"]) / canvas / 2)
        return image.resize((canvas, canvas), Image.Resampling.BICUBIC).tobytes()

    side = canvas or view.image_size
    shape = (len(split), side, side, 3)
    how = canvas or view.model_dump(exclude={"mean", "std"})
    cached = cache_folder("data") / f"{digest([split.fingerprint, how])}.pixels"
    with task("Decoding images", progress) as advance:
        decoded = in_parallel(one, len(split), advance)
        if split.images.signature is None:
            return np.frombuffer(bytearray().join(decoded), np.uint8).reshape(shape)
        if not cached.exists() or cached.stat().st_size != math.prod(shape):
            with replacing(cached) as file:
                file.writelines(decoded)
    return np.fromfile(cached, np.uint8).reshape(shape)


@dataclass(frozen=True)
class _Streamed(Dataset[Tensor]):
    split: Split
    view: Preprocessing
    device: torch.device

    def batches(self, requests: Iterable[Request]) -> Iterator[Tensor]:
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=requests,
            num_workers=min(16, usable_cores()),
            pin_memory=self.device.type == "cuda",
            generator=torch.Generator(),  # so that it draws nothing from the model's
        )
        for pixels in loader:
            yield pixels.to(self.device, non_blocking=True).permute(0, 3, 1, 2).float()

    def __getitem__(self, request: Any) -> Tensor:
        positions, maps = request
        crops = [None] * len(positions) if maps is None else maps
        images = [self._one(*pair) for pair in zip(positions, crops, strict=True)]
        return torch.from_numpy(np.stack([np.asarray(image) for image in images]))

    def _one(self, position: int, crop: NDArray[np.float32] | None) -> Image.Image:
        index, facts = int(self.split.indices[position]), self.split.facts[position]
        if crop is None:
            return self.view.fit(self.split.images.open(index))
        short = min(abs(crop[0, 0]) * facts["width"], crop[1, 1] * facts["height"])
        image = self.split.images.open(index, shrink=short / self.view.image_size)
        return apply_crop(image, crop, self.view.image_size, self.view.resampling)
