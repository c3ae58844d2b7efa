"""How a module is given another `forward` from outside."""

from collections.abc import Callable
from typing import Any

from torch import nn


class TunedForward:
    """A module's `forward`, replaced on the instance. Its class keeps the stock one."""

    def __init__(self, function: Callable[..., Any], module: nn.Module) -> None:
        self._function, self._module = function, module

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(self._module, *args, **kwargs)
