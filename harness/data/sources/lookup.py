"""Finds the image that a label file's row names."""

from collections.abc import Iterable

from harness.data.sources.names import composed, is_image


class Lookup:
    """A name may lack its first folders or its suffix, or start with folders of another machine."""

    def __init__(self, top: str, paths: Iterable[str], starts: list[list[str]]) -> None:
        """`starts` are the folders that a name most likely starts from, in tiers of priority."""
        self._start, self._paths = len(top) + 1, [path for path in paths if is_image(path)]
        self._starts = starts
        self._indexes: dict[tuple[int, bool], dict[str, list[str]]] = {}

    def find(self, name: str) -> list[str]:
        """Returns the images that `name` may mean."""
        name = composed(name).replace("\\", "/")
        parts = [part for part in name.lower().split("/") if part not in ("", ".", "..")]
        if not parts:
            return []
        whole = is_image(name)
        found = self._index(len(parts), whole).get("/".join(parts), [])
        for start in range(1, len(parts)):
            found = found or self._index(0, whole).get("/".join(parts[start:]), [])
        if len(found) < 2:
            return found
        for tier in self._starts:
            keys = (composed(f"{folder}/{'/'.join(parts)}"[self._start :]) for folder in tier)
            if nearer := [p for key in keys for p in self._index(0, whole).get(key.lower(), [])]:
                found = nearer
                break
        if len(found) == 2:  # names that differ only in letter case
            return [path for path in found if composed(path).endswith(f"/{name}")] or found
        return found

    def _index(self, depth: int, whole: bool) -> dict[str, list[str]]:
        """Returns the images by the last `depth` parts of their paths, or by all for 0."""
        if (depth, whole) not in self._indexes:
            index = self._indexes[depth, whole] = {}
            for path in self._paths:
                key = "/".join(composed(path[self._start :]).lower().split("/")[-depth:])
                index.setdefault(key if whole else key.rpartition(".")[0], []).append(path)
        return self._indexes[depth, whole]
