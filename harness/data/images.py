"""Images by number, wherever they lie: in files, in a pack, or in an array."""

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ablations.errors import HarnessError
from harness.core.progress import Advance
from harness.data.decode import Unreadable, decode

_CHUNK = 64


class Images(ABC):
    signature: str | None = None
    """Changes whenever the images may have. None if they are in memory, and not worth caching."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, index: int) -> str:
        """Returns what a message calls this image."""

    @abstractmethod
    def read(self, index: int) -> bytes:
        """Returns the image as it is stored."""

    def open(self, index: int, shrink: float = 1.0) -> Image.Image:
        try:
            return decode(self.read(index), shrink)
        except (Unreadable, OSError) as error:
            raise HarnessError(f"Cannot read {self.name(index)}: {error}") from error


class Files(Images):
    def __init__(self, paths: Sequence[str], signature: str) -> None:
        self._paths, self.signature = paths, signature

    def __len__(self) -> int:
        return len(self._paths)

    def name(self, index: int) -> str:
        return self._paths[index]

    def read(self, index: int) -> bytes:
        return Path(self._paths[index]).read_bytes()


@dataclass(frozen=True, eq=False)
class Arrays(Images):
    label: str
    pixels: NDArray[np.uint8]  # (image, row, column), and 3 channels if in colour

    def __len__(self) -> int:
        return len(self.pixels)

    def name(self, index: int) -> str:
        return f"{self.label}[{index}]"

    def read(self, index: int) -> bytes:
        return bytes(self.pixels[index].tobytes())

    def open(self, index: int, shrink: float = 1.0) -> Image.Image:
        return Image.fromarray(self.pixels[index]).convert("RGB")


def decoding_threads() -> int:
    """Returns this process's share of the cores. torchrun and the workers say how many share."""
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(32, -(-(os.process_cpu_count() or 1) // processes))


def in_parallel[Result](
    function: Callable[[int], Result], count: int, advance: Advance
) -> Iterator[Result]:
    """Yields `function` of 0, 1, 2 and so on, from threads: Pillow decodes outside the GIL."""
    threads, chunks = decoding_threads(), itertools.batched(range(count), _CHUNK, strict=False)
    with ThreadPoolExecutor(threads) as pool:
        # A few chunks at a time bound the memory, and let Ctrl-C through.
        done = pool.map(lambda chunk: list(map(function, chunk)), chunks, buffersize=2 * threads)
        for number, results in enumerate(done):
            yield from results
            advance(number * _CHUNK / count)
