"""Remembers in the cache what this project's own code computes, until that code changes."""

import os
import site
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from types import FunctionType

from pydantic import BaseModel, ValidationError

from harness.core.digest import digest
from harness.core.files import cache_folder, write_atomically

_ROOT = Path(__file__).parents[2]
_PACKAGES = ("ablations", "harness")
_PROBED = ("ablations.models", "harness.data.augment", "harness.train", "timm.", "torch.nn.")
_LIBRARIES = ("numpy", "pillow", "timm", "torch", "torchvision")


def _source_times() -> list[tuple[str, int]]:
    files = (path for name in _PACKAGES for path in (_ROOT / name).rglob("*.py"))
    return sorted((str(path), path.stat().st_ctime_ns) for path in files)


_AT_IMPORT = _source_times()


def runs_as_on_disk() -> bool:
    """Returns whether a new process would run the same models and training code as this one."""
    return _source_times() == _AT_IMPORT and not _is_patched()


class Memo:
    """For one command. It is off if the code that runs may not be the code on disk."""

    def __init__(self, fresh: bool = False) -> None:
        self._on = not fresh and runs_as_on_disk()
        self._code = digest([_AT_IMPORT, [version(name) for name in _LIBRARIES]])
        self._known: dict[str, BaseModel] = {}

    def get[Value: BaseModel](
        self, kind: type[Value], key: list[str], compute: Callable[[], Value], keep: bool = True
    ) -> Value:
        """Computes a value at most once. Unless `keep` is false, later commands find it too."""
        name = digest([self._code, kind.__name__, key])
        if isinstance(known := self._known.get(name), kind):
            return known
        path, value = cache_folder("measured") / f"{name}.json", None
        if keep and self._on:
            with suppress(OSError, ValidationError):
                value = kind.model_validate_json(path.read_bytes())
                os.utime(path)
        if value is None:
            value = compute()
            if keep and self._on:
                write_atomically(path, value.model_dump_json().encode())
        self._known[name] = value
        return value


def _is_patched() -> bool:
    """Whether the program has given layers or training code a function from elsewhere."""
    if (base := sys.modules.get("torch.nn.modules.module")) and base._has_any_global_hook():
        return True
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(_PROBED)]
    members = [member for module in modules for member in vars(module).values()]
    classes = [each for each in members if issubclass(type(each), type)]
    members += [member for each in classes for member in vars(each).values()]
    # A library may lie outside the environment, as on a cluster or when installed for editing.
    packages = (sys.modules.get(name) for name in (*_PACKAGES, *_LIBRARIES, "pydantic"))
    ours = [folder for package in packages if package for folder in package.__path__]
    known = (*ours, sys.prefix, sys.base_prefix, site.getusersitepackages(), "<string>", "<frozen")
    return any(
        not member.__code__.co_filename.startswith(known)
        for member in members
        if type(member) is FunctionType
    )
