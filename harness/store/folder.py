"""A folder of records, one JSON file each, named by what the measurement depends on."""

import glob
import json
import logging
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from filelock import BaseFileLock, FileLock
from pydantic import ValidationError

from ablations.errors import HarnessError, explain
from ablations.specs.base import Frozen
from harness.core.digest import digest
from harness.core.files import check_writable, write_atomically
from harness.store.records import SCHEMA_VERSION, Record, TrainingRecord

DEFAULT_RESULTS = Path("results/local")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Store:
    """`<root>/<kind>/<key>.json`. A training record's name starts with its variant and seed."""

    root: Path

    def check_writable(self, *kinds: type[Record]) -> None:
        for folder in (self.root, *(self.root / kind.KIND for kind in kinds)):
            check_writable(folder)

    def lock(self, kind: type[Record], inputs: Frozen) -> BaseFileLock:
        """Held while a measurement is made. The system frees it if its holder dies."""
        return FileLock(self.root / "locks" / kind.key_of(inputs, kind.REVISION))

    def find[R: Record](self, kind: type[R], inputs: Frozen) -> list[R]:
        """The records of exactly this measurement: one for each name it was asked for under."""
        key = kind.key_of(inputs, kind.REVISION)
        return [_read(kind, path) for path in self._paths(kind, f"*{key}.json")]

    def scan[R: Record](self, kind: type[R], variant: str | None = None) -> list[R]:
        """Every readable record of a kind, or of one variant. The others are named in a warning."""
        records = []
        prefix = glob.escape(_file_prefix(variant)) if variant else ""
        for path in self._paths(kind, f"{prefix}*.json"):
            try:
                records.append(_read(kind, path))
            except HarnessError as problem:
                log.warning("Left out: %s", problem)
        return records

    def save(self, record: Record) -> None:
        name = f"{record.key}.json"
        if isinstance(record, TrainingRecord):
            name = f"{_file_prefix(record.label.variant)}{record.inputs.seed}.{name}"
        content = record.model_dump_json(indent=1) + "\n"
        write_atomically(self.root / record.KIND / name, content.encode())

    def _paths(self, kind: type[Record], pattern: str) -> list[Path]:
        # Copying from macOS leaves a hidden "._" twin beside each file.
        found = (self.root / kind.KIND).glob(pattern)
        return sorted(path for path in found if not path.name.startswith("."))


def _file_prefix(variant: str) -> str:
    safe = quote(variant, safe="[]=,")
    return f"{safe if len(safe) <= 120 else safe[:104] + digest(safe)}.seed"


def _read[R: Record](kind: type[R], path: Path) -> R:
    try:
        text = path.read_text(encoding="utf-8-sig")
        fields = json.loads(text)
    except OSError as error:
        raise HarnessError(f"The record {path} cannot be read: {error.strerror}.") from error
    except ValueError as error:
        raise _damaged(path, f"not JSON: {error}") from error
    match fields:
        case {"schema_version": int(version)} if version > SCHEMA_VERSION:
            raise HarnessError(
                f"The record {path} has format {version}, and this release reads format"
                f" {SCHEMA_VERSION}. Upgrade harness to use it."
            )
    try:
        record = kind.model_validate_json(text)
    except ValidationError as error:
        raise _damaged(path, explain(error)) from error
    if record.key not in path.name:
        raise _damaged(path, "its inputs do not match its name")
    return record


def _damaged(path: Path, reason: str) -> HarnessError:
    return HarnessError(f"The record {path} is damaged ({reason}). Delete it to measure again.")
