"""Builds a model from a user's file. It keeps its own initial weights.

Each build runs the file and the user's modules that it imports anew, so that no layer, counter or
cache of theirs passes from one model to the next.
"""

import importlib.util
import random
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from ablations import user_code
from ablations.errors import ModelError
from ablations.specs.external import PythonSpec

_INSTALLED = (
    *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
)
# Wherever these lie, harness itself runs on them.
_SHARED = {"__main__", "ablations", "harness", "numpy", "timm", "torch", "torchvision"}
_MAIN = "harness_user_"  # begins the name of the module that the target itself runs as

_loaded: dict[str, ModuleType] = {}  # the user's modules that the last model has imported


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
    with running(spec.folder, spec.code_files()) as modules:
        model = getattr(modules[spec.file], spec.function)(**arguments, **spec.arguments)
    if not isinstance(model, nn.Module):
        raise ModelError(f"{spec.function} returned {type(model).__name__}, not a torch.nn.Module.")
    return model


@contextmanager
def running(folder: Path | None, files: dict[str, str]) -> Iterator[dict[str, ModuleType]]:
    """Runs files, given with the digests of their syntax, and yields their modules by name."""
    if folder is None:
        raise ModelError(f"A record does not say where {' or '.join(files)} is.")
    with _fresh_imports(folder) as package:
        yield {name: _execute(folder / name, syntax, package) for name, syntax in files.items()}


@contextmanager
def adopting_imports() -> Iterator[None]:
    """Counts what is imported inside, as by a forward pass, as the model's and not the caller's."""
    before = _users_modules()
    try:
        yield
    finally:
        new = _users_modules().items()
        _loaded.update({name: module for name, module in new if module is not before.get(name)})


def loaded_code() -> list[str]:
    """Digests each of the user's modules that the last model has imported."""
    files = (vars(module).get("__file__") for module in _loaded.values())
    return sorted(user_code.syntax_digest(Path(file).read_bytes()) for file in files if file)


@cache
def _code(path: Path, syntax: str) -> CodeType:
    """Compiles the very code that the spec stands for, which then outlasts an edit."""
    text = user_code.local_sources(path)[path]
    if user_code.syntax_digest(text) != syntax:
        raise ModelError(f"{path.name} changed after the command began. Run it again.")
    return compile(text, path, "exec", dont_inherit=True)


def _execute(path: Path, syntax: str, package: str) -> ModuleType:
    name = f"{package}.{_MAIN}{syntax}".lstrip(".")
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[module.__name__] = module
    # A build may be on the meta device, but the file's own tensors need their values.
    with torch.device("cpu"):
        seed = int(torch.randint(2**31, ()))
        try:
            exec(_code(path, syntax), module.__dict__)
        except SystemExit as error:
            raise ModelError(
                f"{path.name} exits when imported."
                ' Put its script under `if __name__ == "__main__":`.'
            ) from error
    # A seed that is set at the top of the file would give every run the same weights.
    for reseed in (torch.default_generator.manual_seed, random.seed, np.random.seed):
        reseed(seed)
    return module


@contextmanager
def _fresh_imports(folder: Path) -> Iterator[str]:
    """Hides the user's modules, so that they are imported anew. Yields the folder's package."""
    root = folder
    while (root / "__init__.py").exists() and root != root.parent:
        root = root.parent
    # These stay on the path, for imports in a forward pass.
    first = dict.fromkeys([str(folder), str(root)])
    sys.path[:] = {**first, **dict.fromkeys(sys.path), str(Path.cwd()): None}
    importlib.invalidate_caches()

    hidden = _users_modules()
    callers = {name: module for name, module in hidden.items() if module is not _loaded.get(name)}
    for name in hidden:
        del sys.modules[name]
    # Cached bytecode is trusted by its time in whole seconds, so it can outlive a quick edit.
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield ".".join(folder.relative_to(root).parts)
    finally:
        sys.dont_write_bytecode = writes_bytecode
        _loaded.clear()
        _loaded.update(_users_modules())
        sys.modules.update(callers)


def _users_modules() -> dict[str, ModuleType]:
    """Finds the imported Python files and packages that are not installed libraries."""
    found = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in _SHARED or _MAIN in name or not isinstance(module, ModuleType):
            continue
        # Asking a lazy module for an attribute would load it.
        spec = object.__getattribute__(module, "__dict__").get("__spec__")
        if spec is None or not (spec.origin or ".py").endswith(".py"):
            continue
        place = spec.origin or next(iter(getattr(spec.submodule_search_locations, "_path", ())), "")
        if place and not place.startswith(_INSTALLED):
            found[name] = module
    return found
