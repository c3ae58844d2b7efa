"""Two ways to get pixels to the device: all of them once, or a batch at a time from threads.

Both give float images (batch, channel, row, column) from 0 to 255, at the model's size.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from harness.core.digest import digest
from harness.core.files import replacing
from harness.core.preprocessing import Preprocessing
from harness.core.progress import task
from harness.data.augment.crops import apply_crop, apply_crops
from harness.data.cache import cache_file
from harness.data.dataset import Split
from harness.data.images import decoding_threads, in_parallel
from harness.data.transfer import to_device

BatchIndex = tuple[NDArray[np.int64], NDArray[np.float32] | None]
"""Positions in the split, and their crops; None asks for the view that is scored."""

RESIDENT_BYTES = 4 * 2**30
"""Fixed, not the machine's: crops of a resident image differ slightly from streamed ones."""

_MARGIN = 1.25  # how much larger than the model's input a resident training image is kept
_BATCHES_AHEAD = 3
_IMAGES_PER_TASK = 4  # so that all threads work on the batch that is due first
# The pixels that were last made of each split, which all its runs then use.
_RESIDENT: WeakKeyDictionary[Split, dict[object, Tensor]] = WeakKeyDictionary()


def feed(
    split: Split, training: bool, view: Preprocessing, device: torch.device, progress: bool
) -> Callable[[Iterable[BatchIndex]], Iterator[Tensor]]:
    """Returns a function from batch indices to their images, as bytes or floats of 0 to 255.

    A large split is streamed.
    """
    if not resident_bytes(split, training, view.image_size):
        return _Streamed(split, view, device).batches
    kept, key = _RESIDENT.setdefault(split, {}), (training, view.model_dump_json(), device)
    if key not in kept:
        kept.clear()
        canvas = _canvas(split, view.image_size) if training else None
        kept[key] = torch.from_numpy(_decoded(split, canvas, view, progress)).to(device)
    return _Resident(kept[key], view).batches


def resident_bytes(split: Split, training: bool, image_size: int) -> int:
    """Returns what a split takes on the device, which is nothing if it is streamed."""
    size = 3 * (_canvas(split, image_size) if training else image_size) ** 2 * len(split)
    return size if size <= RESIDENT_BYTES else 0


def _canvas(split: Split, image_size: int) -> int:
    longest = max(split.facts["width"].max(), split.facts["height"].max())
    return min(int(longest), math.ceil(_MARGIN * image_size))


@dataclass(frozen=True)
class _Resident:
    pixels: Tensor
    view: Preprocessing

    def batches(self, indices: Iterable[BatchIndex]) -> Iterator[Tensor]:
        device = self.pixels.device
        for positions, maps in indices:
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
    """Decodes a split once. Training images are resized whole to `canvas`, to be cropped later."""

    def one(position: int) -> bytes:
        index, facts = int(split.indices[position]), split.facts[position]
        if canvas is None:
            return view.fit(split.images.open(index)).tobytes()
        image = split.images.open(index, shrink=min(facts["width"], facts["height"]) / canvas / 2)
        return image.resize((canvas, canvas), Image.Resampling.BICUBIC).tobytes()

    side = canvas or view.image_size
    shape = (len(split), side, side, 3)
    how = canvas or view.model_dump(exclude={"mean", "std"})
    cached = cache_file(f"{digest([split.fingerprint, how])}.pixels")
    worth_caching = split.images.signature is not None
    if worth_caching:
        with suppress(OSError, ValueError):  # missing, or cut short
            return np.fromfile(cached, np.uint8).reshape(shape)
    pixels = np.empty(shape, np.uint8)
    with task("Decoding images", progress) as advance:
        for position, content in enumerate(in_parallel(one, len(split), advance)):
            pixels[position] = np.frombuffer(content, np.uint8).reshape(shape[1:])
    if worth_caching:
        with replacing(cached) as file:
            file.write(pixels.data)
    return pixels


@dataclass(frozen=True)
class _Streamed:
    """Decodes and crops in threads, which start at once and share one copy of the data."""

    split: Split
    view: Preprocessing
    device: torch.device

    def batches(self, indices: Iterable[BatchIndex]) -> Iterator[Tensor]:
        pool = ThreadPoolExecutor(decoding_threads())
        started = (self._start(pool, *index) for index in indices)
        try:
            ahead = deque(itertools.islice(started, _BATCHES_AHEAD))
            while ahead:
                pixels, chunks = ahead.popleft()
                ahead.extend(itertools.islice(started, 1))
                for chunk in chunks:
                    chunk.result()
                yield pixels.to(self.device, non_blocking=True)
        finally:
            pool.shutdown(cancel_futures=True)

    def _start(
        self, pool: Executor, positions: NDArray[np.int64], maps: NDArray[np.float32] | None
    ) -> tuple[Tensor, list[Future[None]]]:
        """Returns an empty batch, and the tasks that are filling it."""
        side, pinned = self.view.image_size, self.device.type == "cuda"
        pixels = torch.empty(len(positions), 3, side, side, dtype=torch.uint8, pin_memory=pinned)
        slots = pixels.numpy()

        def fill(chunk: Iterable[int]) -> None:
            for slot in chunk:
                image = self._one(positions[slot], None if maps is None else maps[slot])
                # In planes: augmenting in channels-last is several times slower on a CPU.
                slots[slot] = np.asarray(image).transpose(2, 0, 1)

        chunks = itertools.batched(range(len(positions)), _IMAGES_PER_TASK, strict=False)
        return pixels, [pool.submit(fill, chunk) for chunk in chunks]

    def _one(self, position: int, crop: NDArray[np.float32] | None) -> Image.Image:
        index, facts = int(self.split.indices[position]), self.split.facts[position]
        if crop is None:
            return self.view.fit(self.split.images.open(index))
        short = min(abs(crop[0, 0]) * facts["width"], crop[1, 1] * facts["height"])
        image = self.split.images.open(index, shrink=short / self.view.image_size)
        return apply_crop(image, crop, self.view.image_size, self.view.resampling)
