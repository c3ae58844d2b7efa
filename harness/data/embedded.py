"""The default data, shipped in the package. Its folder has the credit and the licence."""

from functools import cache
from pathlib import Path

import numpy as np

from harness.data.dataset import Dataset, Split


@cache
def fashion_mnist_subset() -> Dataset:
    """1,000 training and 200 test images of each of 10 classes; grey, 28 px."""
    with np.load(Path(__file__).parent / "fashion_mnist" / "subset.npz") as arrays:
        train, test = (
            Split(arrays[f"{name}_images"][..., None], arrays[f"{name}_labels"].astype(np.int64))
            for name in ("train", "test")
        )
        return Dataset("fashion-mnist-subset", tuple(arrays["classes"].tolist()), train, test)
