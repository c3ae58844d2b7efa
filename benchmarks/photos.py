"""Made-up photos to read."""

from pathlib import Path

import numpy as np
from PIL import Image


def make_photos(root: Path, train: int, held_out: int = 10) -> Path:
    """JPEGs of 500 x 375, as ImageNet's usually are, in ten classes."""
    random = np.random.default_rng(0)
    for split, images in (("train", train), ("val", held_out)):
        for number in range(images):
            path = root / split / f"class{number % 10}" / f"{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            coarse = Image.fromarray(random.integers(0, 256, (60, 80, 3), np.uint8))
            coarse.resize((500, 375), Image.Resampling.BILINEAR).save(path, quality=90)
    return root
