"""Sorts parquet shards into splits, and checks that each series is whole."""

import re
from collections import Counter
from pathlib import Path

from ablations.errors import HarnessError
from harness.data.sources.names import UNSPLIT, split_named


def shards_by_split(root: Path, shards: list[Path], notes: list[str]) -> dict[str, list[Path]]:
    """Sorts the shards by a word in their own names, or else in their folders'."""
    splits: dict[str, list[Path]] = {}
    for shard in shards:
        splits.setdefault(split_named(str(shard.relative_to(root))), []).append(shard)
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
    return splits


def check_whole(shards: list[Path]) -> None:
    """Refuses a series that lacks a shard or has one twice, as a broken download leaves it."""
    found = [m for shard in shards if (m := re.search(r"(\d+)(?:-of-(\d+).*)?$", shard.stem))]
    numbers = Counter(int(match[1]) for match in found)
    totals = {int(match[2]) for match in found if match[2]}
    if not numbers or (not totals and (len(numbers) == 1 or min(numbers) > 1)):
        return  # a lone number, or years
    if len(totals) > 1 or max(numbers.values()) > 1:
        raise HarnessError(f"{shards[0]} and its neighbours mix two series of shards. Keep one.")
    total = totals.pop() if totals else max(numbers) - min(numbers) + 1
    if len(numbers) != total:
        raise HarnessError(
            f"{shards[0]} is of a series of {total} shards, but {len(numbers)} are there."
            " Fetch those that are missing."
        )
