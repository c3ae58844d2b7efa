"""Images and labels in NumPy arrays."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ablations.errors import HarnessError
from harness.data.images import Arrays
from harness.data.sources.names import plain_number, split_named, words
from harness.data.sources.pixels import as_images
from harness.data.sources.source import Labelled, Source, choose_splits, distinct

_IMAGES, _LABELS = {"x", "images", "imgs", "data"}, {"y", "labels", "targets"}


def read_npz(path: Path, name: str) -> Source:
    """Reads arrays that are known by the words in their names, as `x_train` or `val_labels`."""
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise HarnessError(f"{path} is not a whole .npz file of plain arrays: {error}") from error
    images: dict[str, str] = {}
    labels: dict[str, str] = {}
    for key in arrays:
        found = set(words(key))
        role = labels if found & _LABELS else images if found & _IMAGES else {}
        if (first := role.setdefault(split_named(key), key)) != key:
            raise HarnessError(f"{path}: `{first}` and `{key}` could each be meant. Keep one.")
    notes: list[str] = []
    if len(images) > 1 and "test" in images and _lacks_test_labels(arrays, images, labels):
        notes.append(f"{path}:{images.pop('test')} has no labels, and is left out.")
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
    names = class_names(listed, f"{path}:classes") if listed.ndim == 1 else []
    _check_one_hot(path, {labels[split]: arrays[labels[split]] for split in chosen.values()}, names)
    where = {split: f"{path}:{images[split]}" for split in chosen.values()}
    pixels = as_images({where[split]: arrays[images[split]] for split in where})
    splits = {
        role: from_arrays(where[split], pixels[where[split]], arrays[labels[split]], names)
        for role, split in chosen.items()
    }
    return Source(name, notes=notes, **splits)


def from_arrays(
    where: str, pixels: NDArray[np.uint8], labels: NDArray[Any], names: list[str]
) -> Labelled:
    """Pairs images with labels. `names` are those of the labels 0, 1, 2 and so on, if known."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif _is_one_hot(labels):
        labels = labels.argmax(axis=1)
    if labels.shape != pixels.shape[:1]:
        raise HarnessError(
            f"{where} has the shape {pixels.shape}, and its labels {labels.shape}."
            " Each image needs exactly one label."
        )
    images = Arrays(where, pixels)
    if not names or labels.dtype.kind not in "biuf":
        return Labelled(images, *numbered_classes(labels, where))
    if not np.isin(labels, range(len(names))).all():
        raise HarnessError(f"{where}: the labels must be 0 to {len(names) - 1}, as in `classes`.")
    return Labelled(images, labels.astype(np.int64), tuple(distinct(names)))


def numbered_classes(values: NDArray[Any], where: str) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    """Makes each distinct label a class that is named by it. Returns the labels and the names."""
    if values.dtype.kind == "f" and np.isfinite(values).all() and (values % 1 == 0).all():
        values = values.astype(np.int64)
    kind = values.dtype.kind
    if values.ndim != 1 or kind not in "iubUS" or (kind == "i" and (values < 0).any()):
        raise HarnessError(f"{where}: each label must be a name, or a whole number from 0 up.")
    classes, labels = np.unique(values, return_inverse=True)
    return labels.astype(np.int64), tuple(class_names(classes, where))


def class_names(values: NDArray[Any], where: str) -> list[str]:
    try:
        names = [v.decode() if isinstance(v, bytes) else str(v) for v in values.tolist()]
    except UnicodeDecodeError as error:
        raise HarnessError(f"{where}: the label {error.object!r:.60} is not UTF-8.") from error
    return [plain_number(name) for name in names]


def _lacks_test_labels(
    arrays: dict[str, NDArray[Any]], images: dict[str, str], labels: dict[str, str]
) -> bool:
    """Whether the test labels are absent, or all -1. A spare array may be them, misnamed."""
    if "test" in labels:
        return bool(
            arrays[labels["test"]].dtype.kind in "if" and (arrays[labels["test"]] < 0).all()
        )
    return all(key == images["test"] or split_named(key) != "test" for key in arrays)


def _is_one_hot(labels: NDArray[Any]) -> bool:
    if labels.ndim != 2 or labels.dtype.kind not in "biuf":
        return False
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all())


def _check_one_hot(path: Path, labels: dict[str, NDArray[Any]], names: list[str]) -> None:
    """Refuses one-hot labels that were made split by split, so that their columns differ."""
    widths = {key: values.shape[1] for key, values in labels.items() if _is_one_hot(values)}
    if names and max(widths.values(), default=1) > 1:
        widths["classes"] = len(names)
    if len(set(widths.values())) > 1:
        found = ", ".join(f"`{key}` has {width}" for key, width in widths.items())
        raise HarnessError(
            f"{path}: the one-hot labels differ in width ({found}), so a column is not the same"
            " class in each. Encode all splits together, or save the classes' numbers."
        )
