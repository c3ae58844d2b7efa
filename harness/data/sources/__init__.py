"""Finds the images and labels that `--data` points at."""

from pathlib import Path

from ablations.errors import HarnessError, unknown_name
from harness.data.sources.arrays import read_npz
from harness.data.sources.downloads import NAMES, download_shards, read_named
from harness.data.sources.folder import read_folder
from harness.data.sources.source import Source, is_litter
lazy from harness.data.sources.parquet import holds_images, read_parquet

EMBEDDED_NAME = "fashion-mnist-subset"
EMBEDDED = Path(__file__).parents[1] / "fashion_mnist" / "subset.npz"


def read_source(data: str) -> Source:
    """A path that exists wins over a name."""
    path = Path(data).expanduser()
    name = path.resolve().name
    if not data:
        raise HarnessError("--data is empty. Give a folder, a file or a name.")
    if not path.exists():
        if data == EMBEDDED_NAME:
            return read_npz(EMBEDDED, data)
        if data in NAMES:
            return read_named(data)
        if not data.startswith("hf:"):
            advice = f"It is no file or folder, not hf:owner/name, and none of {', '.join(NAMES)}."
            raise unknown_name("data", data, NAMES, advice)
        path, name = download_shards(data.removeprefix("hf:")), data
    if path.is_file() and path.suffix.lower() == ".npz":
        return read_npz(path, name)
    if path.is_file() and path.suffix.lower() != ".parquet":
        raise HarnessError(
            f"{path} is not a folder, .parquet or .npz. Unpack it if it is an archive."
        )
    root, shards = (path.parent, [path]) if path.is_file() else (path, _shards(path))
    if not shards:
        return read_folder(path, name)

    return read_parquet(root, shards, name)


def _shards(root: Path) -> list[Path]:
    """Looks no deeper than it has to, since a folder of images may hold millions of files."""
    patterns = ("*.parquet", "*/*.parquet", "data/*/*.parquet")
    found = [path for pattern in patterns for path in root.glob(pattern)]
    if not (found := [p for p in found if not any(map(is_litter, p.relative_to(root).parts))]):
        return []

    return sorted(found) if any(map(holds_images, found)) else []
