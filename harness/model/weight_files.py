"""Reads a model's tensors from a training script's checkpoint, without running any of its code."""

import argparse
import logging
import pickle
import struct
from collections import OrderedDict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from ablations.errors import HarnessError

log = logging.getLogger(__name__)

_RAW = ("state_dict", "model", "model_state_dict", "model_state", "net", "module")
_AVERAGED = ("state_dict_ema", "model_ema")
_OLD_FORMAT = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)
# torch's reader raises any of these on a file that is not what it expects.
_UNREADABLE = (
    *(pickle.UnpicklingError, struct.error, RuntimeError, EOFError, OSError),
    *(LookupError, ValueError, TypeError, AttributeError),
)


def read_tensors(path: Path, source: str) -> dict[str, Tensor]:
    """Returns the model's state dict. A moving average is taken only if it is all there is."""
    found = _read(path, source)
    while not _is_state_dict(found):
        tables = found if isinstance(found, dict) else {}
        keys = [key for key in (*_RAW, *_AVERAGED) if isinstance(tables.get(key), dict)][:1]
        keys = keys or [key for key, value in tables.items() if _is_state_dict(value)]
        if not keys:
            raise HarnessError(
                f"{source} holds no state_dict of tensors. Save the model's state_dict();"
                " a whole pickled model cannot be read without running its code."
            )
        if len(keys) > 1:
            raise HarnessError(
                f"{source} holds several state dicts: {', '.join(map(str, keys))}."
                " Save the one that you mean in a file of its own."
            )
        found = tables.pop(keys[0])
        if any(tables.get(key) for key in _AVERAGED):
            log.info("Taking %r from %s, and not the moving average beside it.", keys[0], source)
    return dict(found)


def read_arguments(path: Path, source: str) -> dict[str, Any]:
    """Returns the command line that timm's script saves beside the weights, if it is there."""
    found = None if path.suffix == ".safetensors" else _read(path, source)
    arguments = found.get("args") if isinstance(found, dict) else None
    return vars(arguments) if isinstance(arguments, argparse.Namespace) else {}


def _is_state_dict(found: object) -> bool:
    return (
        isinstance(found, dict)
        and bool(found)
        and all(isinstance(k, str) and isinstance(v, Tensor) for k, v in found.items())
    )


def _read(path: Path, source: str) -> Any:
    """Returns the file's content. A class or function that it names is never imported or called."""
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with path.open("rb") as file:
            if file.read(len(_OLD_FORMAT)) == _OLD_FORMAT:
                raise HarnessError(
                    f"{source} is in the format of torch 1.5 and older, which torch cannot read"
                    " safely. If you trust the file, load it yourself and save it again."
                )
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        stand_ins = [
            (_Array if name.startswith("numpy") else _Table, name)
            for name in foreign
            if name != "argparse.Namespace"
        ]
        with torch.serialization.safe_globals([argparse.Namespace, *stand_ins]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (safetensors.SafetensorError, *_UNREADABLE) as error:
        raise HarnessError(
            f"{source} is damaged, or holds more than tensors and so could run code."
            " Save the model's state_dict() alone, or use safetensors."
        ) from error


class _Table:
    """Stands in for a script's settings, paths and other objects, as a plain dictionary.

    That is the only kind of object to which torch's reader gives both items and attributes.
    """

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


class _Array:
    """Stands in for NumPy's arrays and scalars, whose state is no dictionary."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...
