"""Images and labels in NumPy arrays."""

import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ablations.errors import HarnessError
from harness.data.images import Arrays
from harness.data.sources.source import Labelled, Source, choose_splits, distinct, split_named

_IMAGES, _LABELS = {"x", "images", "imgs", "data"}, {"y", "labels", "targets"}


def read_npz(path: Path, name: str) -> Source:
    """Arrays are known by the words in their names, as in `x_train` or `val_labels`."""
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise HarnessError(f"{path} is not a whole .npz file of plain arrays: {error}") from error
    images: dict[str, str] = {}
    labels: dict[str, str] = {}
    for key in arrays:
        words = set(re.findall("[a-z]+", key.lower()))
        role = labels if words & _LABELS else images if words & _IMAGES else {}
        if (first := role.setdefault(split_named(key), key)) != key:
            raise HarnessError(f"{path}: `{first}` and `{key}` could each be meant. Keep one.")
    notes: list[str] = []
    chosen = choose_splits(images, notes)
    if (
        not chosen
        or not labels.keys() >= set(chosen.values())
        or ("whole" in chosen and len(chosen) > 1)
    ):
        raise HarnessError(
            f"{path} needs the arrays `images` and `labels`, or `train_images`, `train_labels`,"
            f" `test_images` and `test_labels`. It has: {', '.join(arrays)}."
        )
    listed = arrays.get("classes", np.array(0))
    names = listed.astype(str).tolist() if listed.ndim == 1 else []
    splits = {
        role: from_arrays(
            f"{path}:{images[split]}", arrays[images[split]], arrays[labels[split]], names
        )
        for role, split in chosen.items()
    }
    return Source(name, notes=notes, **splits)


def from_arrays(
    where: str, pixels: NDArray[Any], labels: NDArray[Any], names: list[str]
) -> Labelled:
    """`names` are those of the labels 0, 1, 2 and so on, if they are known."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.shape != pixels.shape[:1]:
        raise HarnessError(
            f"{where} has the shape {pixels.shape}, and its labels {labels.shape}."
            " Each image needs exactly one label."
        )
    images = Arrays(where, _as_pixels(where, pixels))
    if not names or labels.dtype.kind in "US":
        return Labelled(images, *numbered_classes(labels, where))
    if not np.isin(labels, range(len(names))).all():
        raise HarnessError(f"{where}: the labels must be 0 to {len(names) - 1}, as in `classes`.")
    return Labelled(images, labels.astype(np.int64), tuple(distinct(names)))


def numbered_classes(values: NDArray[Any], where: str) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    """Each distinct label as a class that is named by it."""
    if values.dtype.kind == "f" and np.isfinite(values).all() and (values % 1 == 0).all():
        values = values.astype(np.int64)
    kind = values.dtype.kind
    if values.ndim != 1 or kind not in "iubUS" or (kind == "i" and (values < 0).any()):
        raise HarnessError(f"{where}: each label must be a name, or a whole number from 0 up.")
    classes, labels = np.unique(values, return_inverse=True)
    return labels.astype(np.int64), tuple(classes.astype(str).tolist())


def _as_pixels(where: str, pixels: NDArray[Any]) -> NDArray[np.uint8]:
    if pixels.ndim == 4 and pixels.shape[-1] not in (1, 3):
        pixels = np.moveaxis(pixels, 1, -1)
    if pixels.ndim == 4 and pixels.shape[-1] == 1:
        pixels = pixels[..., 0]
    if pixels.size == 0 or not (pixels.ndim == 3 or pixels.shape[3:] == (3,)):
        raise HarnessError(f"{where} must hold images of rows and columns, with 1 or 3 channels.")
    if pixels.dtype != np.uint8:
        if pixels.dtype.kind not in "biuf" or not 0 <= pixels.min() <= pixels.max() <= 255:
            raise HarnessError(f"{where}: pixels must run from 0 to 255, or from 0 to 1.")
        pixels = np.rint(pixels * (255.0 if pixels.max() <= 1 else 1)).astype(np.uint8)
    return np.ascontiguousarray(pixels)
