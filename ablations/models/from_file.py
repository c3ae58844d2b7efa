"""Builds a model from a user's file. It keeps its own initial weights."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from ablations import user_code
from ablations.errors import ModelError
from ablations.specs.external import PythonSpec


def build_python(spec: PythonSpec, classes: int, image_size: int, drop_path: float) -> nn.Module:
    supplied = {
        "num_classes": classes,
        "image_size": image_size,
        "width_multiplier": spec.width_multiplier,
        "drop_path": drop_path,
    }
    arguments: dict[str, Any] = {n: value for n, value in supplied.items() if n in spec.parameters}
    if "**" in spec.parameters:
        arguments["num_classes"] = classes
    assert spec.folder is not None  # only a spec that was read from a record has none
    path = spec.folder / spec.file
    with _importing_from(spec.folder, _sources(path, spec.source)):
        function = getattr(_module(path, spec.source), spec.function)
        model = function(**arguments, **spec.arguments)
    if not isinstance(model, nn.Module):
        raise ModelError(f"{spec.function} returned {type(model).__name__}, not a torch.nn.Module.")
    return model


@cache
def _sources(path: Path, digest: str) -> dict[Path, str]:
    sources = user_code.local_sources(path)
    if user_code.digest(sources) != digest:
        raise ModelError(f"{path.name} changed after the command began. Run it again.")
    return sources


@cache
def _module(path: Path, digest: str) -> ModuleType:
    """Runs the very text that the record's key stands for."""
    module = ModuleType(f"harness_user_{digest}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        # The first build may be on the meta device, and the file's own tensors outlive it.
        with torch.device("cpu"):
            exec(compile(_sources(path, digest)[path], path, "exec"), module.__dict__)
    except SystemExit as error:
        raise ModelError(
            f'{path.name} exits when imported. Put its script under `if __name__ == "__main__":`.'
        ) from error
    return module


@contextmanager
def _importing_from(folder: Path, sources: dict[Path, str]) -> Iterator[None]:
    """Python would hand back a namesake from another model's folder, or from before an edit."""
    helpers = [file for file in list(sources)[1:] if file.is_relative_to(folder)]
    names = {file.relative_to(folder).parts[0].removesuffix(".py") for file in helpers}
    names -= sys.stdlib_module_names
    for name, module in list(sys.modules.items()):
        local = name.partition(".")[0] in names
        if local and "site-packages" not in (getattr(module, "__file__", None) or ""):
            del sys.modules[name]
    # The folder stays on the path, for imports in a forward pass.
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    # Cached bytecode is trusted by its time in whole seconds, so it can outlive a quick edit.
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = writes_bytecode
