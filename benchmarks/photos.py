"""Made-up photos to read."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image


def make_photos(root: Path, train: int, held_out: int = 10) -> Path:
    """Writes JPEGs of 500 x 375, as ImageNet's usually are, in ten classes."""

    def write(split: str, first: int, number: int) -> None:
        path = root / split / f"class{number % 10}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        coarse = np.random.default_rng(first + number).integers(0, 256, (60, 80, 3), np.uint8)
        Image.fromarray(coarse).resize((500, 375), Image.Resampling.BILINEAR).save(path, quality=90)

    with ThreadPoolExecutor() as pool:
        list(pool.map(partial(write, "train", 0), range(train)))
        list(pool.map(partial(write, "val", train), range(held_out)))
    return root
