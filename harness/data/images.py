"""Images by number, wherever they lie: in files, packed into one file, or in an array."""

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
        """How a message points the user to this image."""

    @abstractmethod
    def read(self, index: int) -> bytes:
        """The image as it is stored."""

    def open(self, index: int, shrink: float = 1.0) -> Image.Image:
        try:
            return decode(self.read(index), shrink)
        except (Unreadable, OSError) as error:
            raise HarnessError(f"Cannot read {self.name(index)}: {error}") from error


class Files(Images):
    def __init__(self, root: Path, paths: Sequence[str], signature: str) -> None:
        self.root, self.signature = root, signature
        self._paths = paths

    def __len__(self) -> int:
        return len(self._paths)

    def name(self, index: int) -> str:
        return str(self.root / self._paths[index])

    def read(self, index: int) -> bytes:
        return Path(self.name(index)).read_bytes()


class Packed(Images):
    """Image files laid end to end. `shards` names where they came from, with each one's count."""

    def __init__(self, path: Path, ends: NDArray[np.int64], shards: list[tuple[str, int]]) -> None:
        self.signature = path.stem
        self._path, self._ends, self._shards = path, ends, shards

    def __len__(self) -> int:
        return len(self._ends)

    def name(self, index: int) -> str:
        for shard, count in self._shards:
            if index < count:
                return f"{shard}, row {index}"
            index -= count
        raise IndexError(index)

    def read(self, index: int) -> bytes:
        start = int(self._ends[index - 1]) if index else 0
        with self._path.open("rb", buffering=0) as file:
            file.seek(start)
            return file.read(int(self._ends[index]) - start)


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
    return min(32, os.process_cpu_count() or 1)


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
