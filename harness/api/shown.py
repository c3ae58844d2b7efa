"""Lists of results that a notebook shows as tables."""

from collections.abc import Callable, Iterable


class Shown[Item](list[Item]):
    """A plain list, and the function that makes its HTML."""

    def __init__(self, items: Iterable[Item], html: Callable[[list[Item]], str]) -> None:
        super().__init__(items)
        self._html = html

    def _repr_html_(self) -> str | None:
        return self._html(self) if self else None
