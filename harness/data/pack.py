"""Files laid end to end in one cached file, for sources that cannot fetch one image at a time."""

import json
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import BinaryIO

from ablations.errors import HarnessError
from harness.core.digest import digest
from harness.core.files import replacing
from harness.data.cache import cache_file
from harness.data.images import Images

_FOOTER_BYTES = 8  # where the index starts


class Pack:
    """The contents, then an index of where each lies. It is written again if it goes missing."""

    def __init__(self, signature: str, contents: Callable[[], Iterable[tuple[str, bytes]]]) -> None:
        self.signature, self._contents = signature, contents
        self._path, self._lock = cache_file(f"{signature}.pack"), threading.Lock()
        self.spans: dict[str, list[int]] = {}  # the start and size, by name
        with self._open() as file:
            end = file.seek(-_FOOTER_BYTES, 2)
            start = file.seek(int.from_bytes(file.read()))
            self.spans = json.loads(file.read(end - start))

    def read(self, name: str) -> bytes:
        start, size = self.spans[name]
        with self._open() as file:
            file.seek(start)
            return file.read(size)

    def _open(self) -> BinaryIO:
        with self._lock:
            if not self._path.exists():
                self._write()
            return self._path.open("rb")

    def _write(self) -> None:
        with replacing(self._path) as file:
            spans = {name: [file.tell(), file.write(content)] for name, content in self._contents()}
            if self.spans and spans != self.spans:
                raise HarnessError("The data has changed since the command began. Run it again.")
            start = file.tell()
            file.write(json.dumps(spans).encode() + start.to_bytes(_FOOTER_BYTES))


class Packed(Images):
    """Some of a pack's files. Messages call each by `prefix` and its name in the pack."""

    def __init__(self, pack: Pack, names: Sequence[str], prefix: str) -> None:
        self.signature = digest([pack.signature, names])
        self._pack, self._names, self._prefix = pack, names, prefix

    def __len__(self) -> int:
        return len(self._names)

    def name(self, index: int) -> str:
        return self._prefix + self._names[index]

    def read(self, index: int) -> bytes:
        return self._pack.read(self._names[index])
