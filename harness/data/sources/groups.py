"""Which images belong together, as a patient's scans and a video's frames do."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from harness.data.sources.names import composed, is_generic


def folder_groups(paths: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Returns each image's first folder that is not its class's or everyone's, or else ""."""
    places = [(path.rpartition("/")[0], label) for path, label in zip(paths, labels, strict=True)]
    parts = {place: composed(place[0]).split("/") for place in set(places)}
    parts = _without_shared(parts)
    heads = {("".join(names[:1]), label) for (_, label), names in parts.items()}
    folders, classes = set(dict(heads)), set(labels)
    if folders == classes or len(heads) == len(folders) == len(classes):
        parts = {place: names[1:] for place, names in parts.items()}  # a folder for each class
    if all(names[:1] in ([], [label]) for (_, label), names in parts.items()):
        parts = {place: names[1:] for place, names in parts.items()}  # each wrapped once more
    parts = _without_shared(
        {place: [name for name in names if not is_generic(name)] for place, names in parts.items()}
    )
    return [names[0] if (names := parts[place]) else "" for place in places]


def numbered_groups(groups: Sequence[str]) -> NDArray[np.int64] | None:
    """Numbers the groups by name, so that a patient who is in two classes is one. "" is -1."""
    numbers = {name: number for number, name in enumerate(sorted({"", *groups}), start=-1)}
    return np.array([numbers[name] for name in groups], np.int64) if len(numbers) > 1 else None


def _without_shared[Key](parts: dict[Key, list[str]]) -> dict[Key, list[str]]:
    first, last = min(parts.values()), max(parts.values())
    pairs = enumerate(zip(first, last, strict=False))
    shared = next((depth for depth, (one, other) in pairs if one != other), len(first))
    return {key: names[shared:] for key, names in parts.items()}
