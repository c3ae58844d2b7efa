"""Zip and tar archives as trees of folders. No member's name is ever used as a path on disk."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from compression.zstd import ZstdError
from pathlib import Path

from ablations.errors import HarnessError
from harness.data.cache import stat_signature
from harness.data.images import Images
from harness.data.pack import Pack, Packed
from harness.data.sources.names import TABLE_SUFFIXES, is_image, is_litter
from harness.data.sources.tree import Folder, check_size

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
MOST_MEMBERS = 20_000_000
MOST_DEPTH = 100
MOST_EXPANSION = 100  # times the archive's size, once it unpacks to more than ALWAYS_ALLOWED_BYTES
ALWAYS_ALLOWED_BYTES = 4 * 2**30

# zipfile raises RuntimeError for a password, and for an unknown method of compression.
_DAMAGE = (
    *(OSError, EOFError, ValueError, KeyError, RuntimeError),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, ZstdError),
)


class ArchiveFolder(Folder):
    def __init__(self, path: str, pack: Pack, prefix: str) -> None:
        super().__init__(path)
        self._pack, self._prefix = pack, prefix
        self._members: list[str] = []  # their paths from this folder

    @classmethod
    def open(cls, archive: Path) -> ArchiveFolder:
        """Returns an archive's top folder. Its images and tables are copied into the cache once."""
        pack = Pack(stat_signature([archive]), lambda: _contents(archive))
        top = cls(str(archive), pack, f"{archive}/")
        top._members = list(pack.spans)
        return top

    def _list(self) -> dict[str, Folder | None]:
        files: dict[str, Folder | None] = {}
        folders: dict[str, ArchiveFolder] = {}
        for member in self._members:
            name, _, rest = member.partition("/")
            if not rest:
                files[name] = None
                continue
            if name not in folders:
                folders[name] = ArchiveFolder(f"{self.path}/{name}", self._pack, self._prefix)
            folders[name]._members.append(rest)
        return files | folders

    def read(self, path: str) -> bytes:
        return self._pack.read(path.removeprefix(self._prefix))

    def images(self, paths: Sequence[str]) -> Images:
        return Packed(self._pack, [path.removeprefix(self._prefix) for path in paths], self._prefix)


def _contents(archive: Path) -> Iterator[tuple[str, bytes]]:
    """Yields each file's name and content, which is empty unless it is an image or a table."""
    try:
        yield from (_zip if archive.suffix.lower() == ".zip" else _tar)(archive)
    except _DAMAGE as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise HarnessError(f"Cannot read the archive {archive}: {reason}.") from error


def _zip(archive: Path) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(archive) as file:
        members = [member for member in file.infolist() if not member.is_dir()]
        _check_totals(archive, len(members), sum(member.file_size for member in members))
        for member in members:
            if name := _name(archive, member.filename):
                wanted = _is_wanted(archive, name, member.file_size)
                with file.open(member) as content:
                    yield name, content.read(member.file_size * wanted)


def _tar(archive: Path) -> Iterator[tuple[str, bytes]]:
    with tarfile.open(archive) as file:
        total = 0
        for count, member in enumerate(file, start=1):
            _check_totals(archive, count, total := total + member.size)
            if member.isdir() or not (name := _name(archive, member.name)):
                continue
            if member.issym() or not (content := file.extractfile(member)):
                raise HarnessError(
                    f"{archive}/{name} is a link or a special file. Pack it with `tar -h`."
                )
            size = member.size
            if member.islnk():
                size = file.getmember(member.linkname).size
                total += size
            yield name, content.read(size * _is_wanted(archive, name, size))
        # tarfile takes a header that is cut off or damaged for the end, which is all zeros.
        rest = file.fileobj.read(2**24)
        if not rest or rest.strip(b"\0"):
            raise tarfile.ReadError("it is cut short or damaged")


def _name(archive: Path, stored: str) -> str:
    """Returns a member's path with forward slashes, or nothing for litter."""
    parts = [part for part in stored.replace("\\", "/").split("/") if part not in ("", ".")]
    if ".." in parts:
        raise HarnessError(f"{archive} has a member outside its own folder: {stored}.")
    if len(parts) > MOST_DEPTH:
        raise HarnessError(f"{archive} has folders past the limit of {MOST_DEPTH} deep.")
    return "" if any(map(is_litter, parts)) else "/".join(parts)


def _is_wanted(archive: Path, name: str, size: int) -> bool:
    """Whether a member is copied. Refuses one that is too large, or that may hold more images."""
    if name.lower().endswith(ARCHIVE_SUFFIXES):
        raise HarnessError(f"{archive} holds another archive, {name}. Unpack them first.")
    if wanted := is_image(name) or name.lower().endswith(TABLE_SUFFIXES):
        check_size(f"{archive}/{name}", size)
    return wanted


def _check_totals(archive: Path, members: int, size: int) -> None:
    if members > MOST_MEMBERS:
        raise HarnessError(f"{archive} is past the limit of {MOST_MEMBERS:,} files. Unpack it.")
    if size > ALWAYS_ALLOWED_BYTES and size > MOST_EXPANSION * archive.stat().st_size:
        raise HarnessError(
            f"{archive} unpacks to {size:,} bytes or more, past the limit of {MOST_EXPANSION}"
            " times its size. If that is right, unpack it yourself."
        )
