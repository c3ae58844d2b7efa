"""Finds the images and labels that `--data` points at."""

from pathlib import Path

from ablations.errors import HarnessError, unknown_name
from ablations.paths import user_path
from harness.data.sources.archive import ARCHIVE_SUFFIXES, ArchiveFolder
from harness.data.sources.arrays import read_npz
from harness.data.sources.downloads import NAMES, download_shards, read_named
from harness.data.sources.folder import read_folder
from harness.data.sources.source import Source
from harness.data.sources.tree import DiskFolder, Folder
lazy from harness.data.sources.parquet import holds_images, read_parquet

EMBEDDED_NAME = "fashion-mnist-subset"
EMBEDDED = Path(__file__).parents[1] / "fashion_mnist" / "subset.npz"


def read_source(data: str, labels: str | Path | None = None) -> Source:
    """Reads a folder, a file or a named data set. A path that exists wins over a name."""
    if not data:
        raise HarnessError("--data is empty. Give a folder, a file or a name.")
    path = user_path(data)
    if not path.exists():
        if data != EMBEDDED_NAME and data not in NAMES and not data.startswith("hf:"):
            advice = f"It is no file or folder, not hf:owner/name, and none of {', '.join(NAMES)}."
            raise unknown_name("data", data, NAMES, advice)
        _refuse_labels(data, labels)
        if data == EMBEDDED_NAME:
            return read_npz(EMBEDDED, data)
        if data in NAMES:
            return read_named(data)
        return _read_path(download_shards(data.removeprefix("hf:")), data, None)
    return _read_path(path, path.resolve().name, labels)


def _read_path(path: Path, name: str, labels: str | Path | None) -> Source:
    if not path.is_file():
        top = DiskFolder(path.as_posix())
        if not (shards := _shards(top)):
            return read_folder(top, name, labels)
        _refuse_labels(name, labels)
        return read_parquet(path, shards, name)
    if path.name.lower().endswith(ARCHIVE_SUFFIXES):
        return read_folder(ArchiveFolder.open(path), name, labels)
    if path.suffix.lower() not in (".npz", ".parquet"):
        raise HarnessError(
            f"{path} is not a folder, a zip or tar archive, .parquet or .npz. If it holds labels,"
            " give the images' folder as the data, and this file as --labels."
        )
    _refuse_labels(name, labels)
    return (
        read_npz(path, name) if path.suffix.lower() == ".npz" else read_parquet(path, [path], name)
    )


def _refuse_labels(name: str, labels: str | Path | None) -> None:
    if labels is not None:
        raise HarnessError(f"{name} has its own labels. --labels is for a folder or an archive.")


def _shards(top: Folder) -> list[Path]:
    """Returns the parquet files in `top`, its subfolders and those of `data`, if of images."""
    deeper = [each for folder in top.folders if folder.name == "data" for each in folder.folders]
    found = [
        Path(folder.path, name)
        for folder in (top, *top.folders, *deeper)
        for name, subfolder in folder.entries.items()
        if name.endswith(".parquet") and not subfolder
    ]
    return sorted(found) if found and any(map(holds_images, found)) else []
