"""Reads every image once, to learn whether it decodes, its size, and what it is identical to."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness.core.files import replacing
from harness.core.progress import task
from harness.data.cache import cache_file
from harness.data.decode import Unreadable, decode
from harness.data.images import Arrays, Images, in_parallel

# Decoders may differ in the last bit between versions, so what identifies the data is the stored
# content. Pixels find the copies that differ only in format or metadata.
FACTS = np.dtype([("content", "<u8"), ("pixels", "<u8"), ("width", "<i4"), ("height", "<i4")])


@dataclass(frozen=True, eq=False)
class Survey:
    facts: NDArray[np.void]  # zeros for an unreadable image
    unreadable: dict[str, str]  # the reason, by name


def survey(images: Images, progress: bool) -> Survey:
    """Decodes every image, unless none has changed since all were found readable."""
    if isinstance(images, Arrays):
        height, width = images.pixels.shape[1:3]
        digests = (_digest(images.read(index)) for index in range(len(images)))
        return Survey(np.array([(each, each, width, height) for each in digests], FACTS), {})
    cached = cache_file(f"{images.signature}.survey.npy")
    with suppress(OSError, ValueError, EOFError):
        return Survey(np.load(cached), {})
    unreadable = {}

    def inspect(index: int) -> tuple[int, int, int, int]:
        try:
            content = images.read(index)
            image = decode(content)
        except (Unreadable, OSError) as error:
            unreadable[images.name(index)] = getattr(error, "strerror", None) or str(error)
            return 0, 0, 0, 0
        return _digest(content), _digest(image.tobytes(), image.size), *image.size

    with task("Checking images", progress) as advance:
        facts = np.fromiter(in_parallel(inspect, len(images), advance), FACTS, len(images))
    if not unreadable:
        with replacing(cached) as file:
            np.save(file, facts)
    return Survey(facts, dict(sorted(unreadable.items())))


def _digest(content: bytes, size: tuple[int, ...] = ()) -> int:
    hashed = hashlib.sha256(content)
    hashed.update(repr(size).encode())
    return int.from_bytes(hashed.digest()[:8])
