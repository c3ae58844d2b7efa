"""Makes the embedded data set: the first images of each class of Fashion-MNIST, in file order.

apt-get install dataset-fashion-mnist
python scripts/make_fashion_mnist.py
"""

import gzip
from pathlib import Path

import numpy as np
import typer
from numpy.typing import NDArray

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
TARGET = Path(__file__).parents[1] / "harness" / "data" / "fashion_mnist" / "subset.npz"
CLASSES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)


def read_idx(path: Path) -> NDArray[np.uint8]:
    """An IDX file of bytes: a magic number that ends in the rank, the shape, then the values."""
    raw = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
    return np.frombuffer(raw, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def balanced(
    source: Path, prefix: str, per_class: int
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Images and labels of one split."""
    images = read_idx(source / f"{prefix}-images-idx3-ubyte.gz")
    labels = read_idx(source / f"{prefix}-labels-idx1-ubyte.gz")
    firsts = [np.flatnonzero(labels == label)[:per_class] for label in range(len(CLASSES))]
    chosen = np.sort(np.concatenate(firsts))
    return images[chosen], labels[chosen]


def main(source: Path = DEBIAN_FOLDER, target: Path = TARGET) -> None:
    """Write 10,000 training and 2,000 test images."""
    train_images, train_labels = balanced(source, "train", per_class=1000)
    test_images, test_labels = balanced(source, "t10k", per_class=200)
    np.savez_compressed(
        target,
        train_images=train_images,
        train_labels=train_labels,
        test_images=test_images,
        test_labels=test_labels,
        classes=np.array(CLASSES),
    )


if __name__ == "__main__":
    typer.run(main)
