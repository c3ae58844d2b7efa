"""Reads how a `forward` connects its layers, by running it once on symbols.

torch.fx would freeze every attribute and global that a `forward` looks at. Here it runs with no
globals and a `self` that holds only names, so whatever can be read at all holds for every later
call. Any other `forward` is unreadable, and simply runs as it is written.
"""

import dis
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from types import CellType, CodeType, FunctionType, SimpleNamespace
from typing import Any

# What a symbol cannot notice: a choice, a loop, or a value that is kept.
_UNSEEN = ("JUMP", "IS_OP", "COMPARE_OP", "STORE_ATTR", "STORE_GLOBAL", "DELETE_GLOBAL")
_ALONG_CHANNELS = (slice(None), None, None)


@dataclass(frozen=True)
class Call:
    """`self.<name>(x)`"""

    name: str


@dataclass(frozen=True)
class Sum:
    """`shortcut(x) + branch(x)`"""

    shortcut: Wiring
    branch: Wiring


@dataclass(frozen=True)
class ChannelScale:
    """`x * self.<name>[:, None, None]`"""

    name: str


@dataclass(frozen=True)
class Permute:
    """`x.permute(*dims)`"""

    dims: tuple[int, ...]


@dataclass(frozen=True)
class Inherited:
    """`super().forward(x)`"""


type Operation = Call | Sum | ChannelScale | Permute | Inherited
type Wiring = tuple[Operation, ...]


def read(forward: object) -> Wiring | None:
    """Returns the operations that `forward(self, x)` applies in turn, or None if it does more."""
    return _read(forward.__code__) if type(forward) is FunctionType else None


def operations(wiring: Wiring) -> Iterator[Operation]:
    """Yields every operation in the order in which it runs, those inside sums too."""
    for operation in wiring:
        if isinstance(operation, Sum):
            yield from operations(operation.shortcut + operation.branch)
        yield operation


@cache
def _read(code: CodeType) -> Wiring | None:
    opnames = {instruction.opname for instruction in dis.get_instructions(code)}
    if code.co_exceptiontable or any(word in name for name in opnames for word in _UNSEEN):
        return None
    if code.co_argcount != 2 or code.co_freevars not in ((), ("__class__",)):
        return None
    parent = SimpleNamespace(forward=lambda x: x.then(Inherited()))
    scope = {"__builtins__": {}, "super": lambda: parent}
    function = FunctionType(code, scope, closure=(CellType(object),) * len(code.co_freevars))
    tape: list[Operation] = []
    try:
        wiring: Wiring = function(_Self(), _Tensor((), tape)).wiring
    except Exception:  # it did something that no symbol does
        return None
    # A result that is dropped, used twice or made out of turn may matter for its side effects.
    in_turn = list(map(id, operations(wiring))) == list(map(id, tape))
    return wiring if in_turn else None


@dataclass(frozen=True)
class _Tensor:
    wiring: Wiring
    tape: list[Operation]

    __iadd__ = __imul__ = None  # or Python would take them for `+` and `*`

    def then(self, operation: Operation) -> _Tensor:
        self.tape.append(operation)
        return _Tensor((*self.wiring, operation), self.tape)

    def __add__(self, other: _Tensor) -> _Tensor:
        pairs = zip(self.wiring, other.wiring, strict=False)
        fork = len(list(takewhile(lambda pair: pair[0] is pair[1], pairs)))
        left, right = self.wiring[fork:], other.wiring[fork:]
        both = Sum(left, right) if right else Sum(right, left)
        return _Tensor(self.wiring[:fork], self.tape).then(both)

    def __mul__(self, factor: _Attribute) -> _Tensor:
        if factor._index != _ALONG_CHANNELS:
            raise TypeError
        return self.then(ChannelScale(factor._name))

    def permute(self, *dims: int) -> _Tensor:
        return self.then(Permute(dims))


@dataclass(frozen=True)
class _Attribute:
    _name: str
    _index: Any = ()

    def __getitem__(self, index: Any) -> _Attribute:
        if self._index != () or index != _ALONG_CHANNELS:
            raise TypeError
        return _Attribute(self._name, index)

    def __call__(self, x: _Tensor, /) -> _Tensor:
        if self._index != ():
            raise TypeError
        return x.then(Call(self._name))


class _Self:
    def __getattr__(self, name: str) -> _Attribute:
        return _Attribute(name)
