"""A folder of records, one JSON file each, named by what the measurement depends on."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import BaseFileLock, FileLock
from pydantic import ValidationError

from ablations.errors import HarnessError, explain
from harness.core.files import cache_folder, check_writable, write_atomically
from harness.store import format1
from harness.store.records import SCHEMA_VERSION, CostRecord, Record, SpeedRecord, TrainingRecord
from harness.store.rows import RowRecord

DEFAULT_RESULTS = Path("results/local")

log = logging.getLogger(__name__)


class Contents(NamedTuple):
    rows: list[RowRecord]
    runs: list[TrainingRecord]
    speeds: list[SpeedRecord]


@dataclass(frozen=True)
class Store:
    """`<root>/<kind>/<key>.<id>.json`, with a run's weights beside its record."""

    root: Path

    def check_writable(self, *kinds: type[Record]) -> None:
        for folder in (self.root, *(self.root / kind.FOLDER for kind in kinds)):
            check_writable(folder)

    def lock(self, name: str) -> BaseFileLock:
        """Returns the lock of a measurement. The system frees it if its holder dies."""
        return FileLock(self.root / "locks" / name)

    def reuse_or_measure[R: Record](
        self,
        lock: str,
        find: Callable[[], list[R]],
        measure: Callable[[], list[R]],
        wait: bool = True,
    ) -> tuple[list[R], bool]:
        """Returns the records that are found, or else measured and saved, and whether found.

        Raises filelock's `Timeout` if another command is measuring them and `wait` is false.
        """
        if found := find():
            return found, True
        with self.lock(lock).acquire(blocking=wait):
            if found := find():
                return found, True
            for record in (made := measure()):
                self.save(record)
            return made, False

    def holds(self, record: Record) -> bool:
        """Whether this very record is stored. A damaged file of its name is an error."""
        return self.path(record).exists() and bool(_read(type(record), self.path(record)))

    def finder[R: Record](self, kind: type[R]) -> Callable[[str], list[R]]:
        """Lists the folder once. Returns a function from a key to its records, the newest first."""
        paths = defaultdict(list)
        for path in self._paths(kind):
            paths[path.name.partition(".")[0]].append(path)

        def find(key: str) -> list[R]:
            records = (each for path in paths.get(key, ()) for each in _read(kind, path))
            return _newest_first(record for record in records if isinstance(record, kind))

        return find

    def scan[R: Record](self, kind: type[R]) -> list[R]:
        """Reads every record of a kind. A file that cannot be read is named in a warning."""
        return _newest_first(record for _, record in self._files(kind) if isinstance(record, kind))

    def contents(self) -> Contents:
        """Reads all that a table is made of."""
        training = [record for _, record in self._files(TrainingRecord)]
        runs = _newest_first(record for record in training if isinstance(record, TrainingRecord))
        old = _newest_first(record for record in training if isinstance(record, RowRecord))
        rows = self.scan(RowRecord) + (old and format1.completed(old, self.scan(CostRecord)))
        return Contents(rows, runs, self.scan(SpeedRecord))

    def path(self, record: Record) -> Path:
        return self.root / record.FOLDER / record.file_name

    def save(self, record: Record) -> None:
        write_atomically(self.path(record), f"{record.model_dump_json(indent=1)}\n".encode())

    def weights_path(self, run: TrainingRecord, ema: bool = False) -> Path:
        suffix = f"{'.ema' * ema}.safetensors"
        if run.id.startswith(format1.ID_PREFIX):
            return cache_folder("weights") / (run.id.removeprefix(format1.ID_PREFIX) + suffix)
        return self.path(run).with_suffix(suffix)

    def hide_weights_from_git(self) -> None:
        if not (rules := self.root / TrainingRecord.FOLDER / ".gitignore").exists():
            write_atomically(rules, b"*.safetensors\n")

    def remove(self, records: Iterable[TrainingRecord | RowRecord]) -> None:
        """Deletes every file that holds one of the records, and the weights beside them."""
        doomed = {(type(record), record.file_name): record for record in records}
        paths = [
            path
            for kind in (TrainingRecord, RowRecord)
            for path, record in self._files(kind)
            if isinstance(record, kind) and (kind, record.file_name) in doomed
        ]
        for record in doomed.values():
            paths += [self.path(record).with_suffix(f"{e}.safetensors") for e in ("", ".ema")]
        try:
            for path in paths:
                path.unlink(missing_ok=True)
        except OSError as error:
            raise HarnessError(f"Cannot delete {error.filename}: {error.strerror}.") from error

    def _files(self, kind: type[Record]) -> Iterator[tuple[Path, Record]]:
        for path in self._paths(kind):
            try:
                yield from ((path, record) for record in _read(kind, path))
            except HarnessError as problem:
                log.warning("Left out: %s", problem)

    def _paths(self, kind: type[Record]) -> list[Path]:
        # Copying from macOS leaves a hidden "._" twin beside each file.
        found = (self.root / kind.FOLDER).glob("*.json")
        return [path for path in found if not path.name.startswith(".")]


def _newest_first[R: Record](records: Iterable[R]) -> list[R]:
    """Sorts them, and keeps one of each that was copied under another file name."""
    ordered = sorted(records, key=lambda record: (record.created, record.key, record.id))
    latest = {(record.key, record.id): record for record in ordered}
    return sorted(latest.values(), key=lambda record: record.created, reverse=True)


def _read(kind: type[Record], path: Path) -> list[Record]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        match json.loads(text):
            case {"schema_version": int(version)} if version > SCHEMA_VERSION:
                raise HarnessError(
                    f"The record {path} has format {version}, and this release reads format"
                    f" {SCHEMA_VERSION}. Upgrade harness to use it."
                )
            case {"schema_version": 1}:
                key, records = format1.upgrade(kind.FOLDER, text)
            case _:
                records = [kind.model_validate_json(text)]
                key = records[0].key
    except OSError as error:
        raise HarnessError(f"The record {path} cannot be read: {error.strerror}.") from error
    except ValidationError as error:
        raise _damaged(path, explain(error)) from error
    except ValueError as error:
        raise _damaged(path, f"not JSON: {error}") from error
    if key not in path.name:
        raise _damaged(path, "its inputs do not match its name")
    return records


def _damaged(path: Path, reason: str) -> HarnessError:
    return HarnessError(f"The record {path} is damaged ({reason}). Delete it to measure again.")
