"""A user's layer inside a built-in network."""

import inspect
import re
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ablations.errors import ModelError
from ablations.models.from_file import running
from ablations.specs.family import LayerCode

_CHANNELS = re.compile(r"chan|chs$|feat|planes|width|^(embed_|hidden_)?dim$|^(c|ch|d|d_model)$")


class UserLayer(nn.Module):
    """Holds `file.py:Name`, checks what it returns, and hands that on in the network's layout.

    It is empty until `fill_user_layers`. By then the rest has its initial weights, which are thus
    drawn as if this layer were not there, while the layer keeps its own.
    """

    layer: nn.Module

    def __init__(self, reference: str, channels: int, stride: int = 1) -> None:
        super().__init__()
        self.reference, self.channels, self.stride = reference, channels, stride
        self._needs_contiguous = False

    def extra_repr(self) -> str:
        return self.reference

    def forward(self, x: Tensor) -> Tensor:
        try:
            y = self._apply_layer(x)
        except Exception as error:
            error.add_note(f"{self.reference} was given {_describe(x)}.")
            raise
        shape = list(x.shape)
        if self.stride > 1:
            shape[2:] = [-(-side // self.stride) for side in shape[2:]]
        if not isinstance(y, Tensor) or list(y.shape) != shape:
            got = _sizes(y.shape) if isinstance(y, Tensor) else f"a {type(y).__name__}"
            raise ModelError(
                f"{self.reference} was given {_describe(x)} and returned {got}."
                f" It must return a tensor of shape {_sizes(shape)}."
            )
        return y.contiguous(memory_format=torch.channels_last) if y.ndim == 4 else y.contiguous()

    def _apply_layer(self, x: Tensor) -> object:
        """Code that flattens a map with `view` fails in channels-last, and so gets a copy."""
        if not self._needs_contiguous:
            try:
                return self.layer(x)
            except RuntimeError as error:
                if "view size is not compatible" not in str(error):
                    raise
                self._needs_contiguous = True
        return self.layer(x.contiguous())


def fill_user_layers(model: nn.Module, code: LayerCode) -> None:
    """Runs the user's files, and makes a new layer for each place that names one."""
    places = [module for module in model.modules() if isinstance(module, UserLayer)]
    with running(code.folder, dict(code.files)) as modules:
        for place in places:
            file, _, name = place.reference.rpartition(":")
            place.layer = _make(getattr(modules[file], name), place)


def _make(factory: Callable[..., object], place: UserLayer) -> nn.Module:
    arguments = [place.channels] if _takes_channels(factory) else []
    options = {"stride": place.stride} if "stride" in inspect.signature(factory).parameters else {}
    if place.stride > 1 and not options:
        raise ModelError(
            f"{place.reference} must halve the map in a stage's first block. Give it an argument"
            ' `stride`, or set model.downsampling = "separate".'
        )
    try:
        layer = factory(*arguments, **options)
    except Exception as error:
        error.add_note(f"{place.reference} is called with the number of channels.")
        raise
    if not isinstance(layer, nn.Module):
        raise ModelError(
            f"{place.reference} returned {type(layer).__name__}, not a torch.nn.Module."
        )
    return layer


def _takes_channels(factory: Callable[..., object]) -> bool:
    """An activation may take no argument, or first one such as `beta=1` or `inplace=False`."""
    first = next(iter(inspect.signature(factory).parameters.values()), None)
    if first is None or inspect.getattr_static(factory, "__init__") is nn.Module.__init__:
        return False
    if first.default is first.empty:
        return first.name != "stride"
    return isinstance(first.default, int | None) and bool(_CHANNELS.search(first.name))


def _describe(x: Tensor) -> str:
    axes = "maps (batch, channel, row, column)" if x.ndim == 4 else "tokens (batch, token, channel)"
    return f"{axes} of shape {_sizes(x.shape)}"


def _sizes(shape: torch.Size | list[int]) -> str:
    return f"[{', '.join(map(str, shape))}]"
