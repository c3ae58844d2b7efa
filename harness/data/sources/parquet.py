"""Parquet shards in the Hugging Face layout."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ablations.errors import HarnessError
from harness.data.cache import stat_signature
from harness.data.pack import Pack, Packed
from harness.data.sources.arrays import numbered_classes
from harness.data.sources.names import plain_number
from harness.data.sources.shards import check_whole, shards_by_split
from harness.data.sources.source import Labelled, Source, choose_splits, distinct

_LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "target")


def read_parquet(path: Path, shards: list[Path], name: str) -> Source:
    """Reads the shards in the folder `path`, or the one shard that it is."""
    notes: list[str] = []
    splits = shards_by_split(path if path.is_dir() else path.parent, shards, notes)
    if len(splits) > 1 and "test" in splits and all(map(_is_unlabelled, splits["test"])):
        notes.append(f"The split of {splits.pop('test')[0]} has no labels, and is left out.")
    chosen = choose_splits(splits, notes)
    if path.is_dir():
        for split in chosen.values():
            check_whole(splits[split])
    return Source(name, notes=notes, **{role: _split(splits[s]) for role, s in chosen.items()})


def holds_images(shard: Path) -> bool:
    """Whether a table has images, or merely lies beside them. Damage is found later."""
    try:
        return any(_holds_bytes(field.type) for field in pq.read_schema(shard))
    except pa.ArrowException, OSError:
        return True


def _is_unlabelled(shard: Path) -> bool:
    """Whether a shard has only images and their names, or labels that are all -1 or null."""
    try:
        schema = pq.read_schema(shard)
        if not (columns := [column for column in _LABEL_COLUMNS if column in schema.names][:1]):
            others = {field.name for field in schema if not _holds_bytes(field.type)}
            return others <= {"id", "image_id", "file_name", "path"}
        return all(
            value in (-1, None) for value in pq.read_table(shard, columns=columns)[0].to_pylist()
        )
    except pa.ArrowException, OSError:
        return False


def _split(shards: list[Path]) -> Labelled:
    values: list[Any] = []
    named: dict[str, None] = {}
    columns, kinds = {}, set()
    for shard in shards:
        try:
            with pq.ParquetFile(shard) as file:
                columns[shard], label, names = _columns(shard, file.schema_arrow)
                labels = file.read([label])[label].to_pylist()
        except (pa.ArrowException, OSError, ValueError) as error:
            raise HarnessError(f"{shard} is not a whole parquet file: {error}") from error
        values += [_label(shard, row, value, names) for row, value in enumerate(labels)]
        named |= dict.fromkeys(names)
        kinds.add(bool(names))
    if len(kinds) > 1 and not set(values) <= named.keys():
        raise HarnessError(f"Only some of the shards beside {shards[0]} name their classes.")
    # Parquet cannot fetch one row, so the images are copied once into a file that can.
    pack = Pack(stat_signature(shard.absolute() for shard in shards), lambda: _contents(columns))
    images = Packed(pack, list(pack.spans), f"{shards[0].parent}/")
    if not named:
        return Labelled(images, *numbered_classes(np.array(values), str(shards[0])))
    positions = {name: position for position, name in enumerate(named)}
    return Labelled(images, np.array([positions[v] for v in values], np.int64), tuple(named))


def _label(shard: Path, row: int, value: Any, names: list[str]) -> Any:
    """Returns a row's label, as its class's name where the shard has names."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, int | str | bytes) or (names and value not in range(len(names))):
        raise HarnessError(f"{shard}, row {row}: the label {value!r:.60} does not name one class.")
    return names[int(value)] if names else value


def _columns(shard: Path, schema: pa.Schema) -> tuple[str, str, list[str]]:
    """Returns the image column, the label column, and the labels' names if the file has them."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    names = {
        column: [plain_number(str(name)) for name in feature["names"]]
        for column, feature in features.items()
        if isinstance(feature, dict) and "names" in feature and column in schema.names
    }
    images = [field.name for field in schema if _holds_bytes(field.type)]
    labels = [column for column in _LABEL_COLUMNS if column in schema.names][:1] or list(names)
    found = f"Its columns are: {', '.join(schema.names)}."
    if len(images) != 1:
        raise HarnessError(f"{shard} needs exactly one column of image bytes. {found}")
    if len(labels) != 1:
        raise HarnessError(f"{shard} has no label column. {found} Call the classes' one `label`.")
    return images[0], labels[0], distinct(names.get(labels[0], []))


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _contents(columns: dict[Path, str]) -> Iterator[tuple[str, bytes]]:
    """Yields each image's place and content, from the given column of each shard."""
    for shard, column in columns.items():
        try:
            with pq.ParquetFile(shard) as file:
                batches = file.iter_batches(256, columns=[column])
                for row, cell in enumerate(c for b in batches for c in b[column].to_pylist()):
                    content = cell["bytes"] if isinstance(cell, dict) else cell
                    yield f"{shard.name}, row {row}", content or b""
        except (pa.ArrowException, OSError) as error:
            raise HarnessError(f"{shard} is damaged: {error}") from error
