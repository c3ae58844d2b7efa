"""Parquet shards in the Hugging Face layout."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ablations.errors import HarnessError
from harness.core.files import cache_folder, replacing
from harness.data.images import Packed
from harness.data.sources.arrays import numbered_classes
from harness.data.sources.source import (
    UNSPLIT,
    Labelled,
    Source,
    choose_splits,
    distinct,
    split_named,
    stat_signature,
)

_LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "target")


def read_parquet(root: Path, shards: list[Path], name: str) -> Source:
    """A shard's split is a word in its own name, or else in its folder's."""
    splits: dict[str, list[Path]] = {}
    for shard in shards:
        splits.setdefault(split_named(str(shard.relative_to(root))), []).append(shard)
    notes: list[str] = []
    if len(splits) > 1 and (others := splits.pop(UNSPLIT, None)):
        notes.append(f"Left out {len(others)} shards that name no split, such as {others[0]}.")
    for members in splits.values():
        # The shards of one series differ only in their numbers, and perhaps a hash after those.
        series = {(s.parent, re.sub(r"[\W_]*\d+(-of-.*)?$", "", s.stem)): s for s in members}
        if len(series) > 1:
            one, other, *_ = series.values()
            raise HarnessError(
                f"{one} and {other} are two sets of one split. Name one folder, or move one away."
            )
    chosen = choose_splits(splits, notes)
    return Source(name, notes=notes, **{role: _split(splits[s]) for role, s in chosen.items()})


def holds_images(shard: Path) -> bool:
    """False for a table that merely lies beside a folder of images. Damage is found later."""
    try:
        return any(_holds_bytes(field.type) for field in pq.read_schema(shard))
    except pa.ArrowException, OSError:
        return True


def _split(shards: list[Path]) -> Labelled:
    values: list[Any] = []
    named: dict[str, None] = {}
    counts, columns = [], []
    for shard in shards:
        try:
            with pq.ParquetFile(shard) as file:
                column, label, names = _columns(shard, file.schema_arrow)
                labels = file.read([label])[label].to_pylist()
        except (pa.ArrowException, OSError) as error:
            raise HarnessError(f"{shard} is not a whole parquet file: {error}") from error
        for row, value in enumerate(labels):
            if value is None or (names and value not in range(len(names))):
                raise HarnessError(f"{shard}, row {row}: the label {value} names no class.")
        values += [names[value] for value in labels] if names else labels
        named |= dict.fromkeys(names)
        counts.append((str(shard), len(labels)))
        columns.append(column)

    # Parquet cannot fetch one row, so the images are copied once into a file that can.
    packed = cache_folder("data") / f"{stat_signature(shards)}.packed"
    index = packed.with_suffix(".ends.npy")
    if not (packed.exists() and index.exists()):
        with replacing(packed) as file:
            sizes = [
                file.write(content)
                for shard, column in zip(shards, columns, strict=True)
                for content in _contents(shard, column)
            ]
        with replacing(index) as file:
            np.save(file, np.cumsum(sizes, dtype=np.int64))
    images = Packed(packed, np.load(index), counts)
    if not named:
        return Labelled(images, *numbered_classes(np.array(values), str(shards[0])))
    positions = {name: position for position, name in enumerate(named)}
    return Labelled(images, np.array([positions[v] for v in values], np.int64), tuple(named))


def _columns(shard: Path, schema: pa.Schema) -> tuple[str, str, list[str]]:
    """The image column, the label column, and the names of the labels if the file has them."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    names = {
        column: feature["names"]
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


def _contents(shard: Path, column: str) -> Iterator[bytes]:
    try:
        with pq.ParquetFile(shard) as file:
            for batch in file.iter_batches(256, columns=[column]):
                for cell in batch[column].to_pylist():
                    yield (cell["bytes"] if isinstance(cell, dict) else cell) or b""
    except (pa.ArrowException, OSError) as error:
        raise HarnessError(f"{shard} is damaged: {error}") from error
