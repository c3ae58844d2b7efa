"""Data sets that torchvision or the Hugging Face hub can fetch."""

from pathlib import Path

import numpy as np
from filelock import FileLock
lazy import huggingface_hub
lazy from torchvision import datasets

from ablations.errors import HarnessError
from harness.core.files import cache_folder, check_writable
from harness.data.sources.arrays import from_arrays
from harness.data.sources.folder import read_folder
from harness.data.sources.source import Source
from harness.data.sources.tree import DiskFolder

NAMES = {
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
    "fashion-mnist": "FashionMNIST",
    "imagenette": "Imagenette",
}


def read_named(name: str) -> Source:
    """Reads a data set that torchvision knows, downloading it the first time."""
    root, kind = cache_folder("downloads"), getattr(datasets, NAMES[name])
    check_writable(root)
    try:
        with FileLock(root / f"{name}.lock"):
            if name == "imagenette":
                kind(root, size="320px", download=True)
                return read_folder(DiskFolder((root / "imagenette2-320").as_posix()), name)
            halves = [kind(root, train=train, download=True) for train in (True, False)]
    except (OSError, RuntimeError) as error:
        raise HarnessError(f"Cannot download {name}: {error}") from error
    train, test = (
        from_arrays(name, np.asarray(half.data), np.asarray(half.targets), half.classes)
        for half in halves
    )
    return Source(name, train, test)


def download_shards(repository: str) -> Path:
    """Downloads `owner/name`, or `owner/name/folder` for one of several configurations."""
    owner, _, rest = repository.partition("/")
    name, _, folder = rest.partition("/")
    try:
        root = huggingface_hub.snapshot_download(
            f"{owner}/{name}", repo_type="dataset", allow_patterns=f"{folder}*.parquet"
        )
    except Exception as error:  # the hub's client raises those of its HTTP library too
        raise HarnessError(f"Cannot download {repository} from the hub: {error}") from error
    return Path(root, folder)
