"""Builds timm's models and users' own. They keep their own initial weights."""

import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import timm
from torch import nn

from ablations import user_code
from ablations.errors import HarnessError, ModelError, unknown_name
from ablations.specs.external import PythonSpec, TimmSpec


def timm_config(spec: TimmSpec) -> Any:
    """timm's description of the model's released weights and their input."""
    if not timm.is_model(spec.name):
        raise unknown_name("timm model", spec.name, timm.list_models(), "See timm.list_models().")
    try:
        return timm.get_pretrained_cfg(spec.name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        raise HarnessError(f"timm:{spec.name}: {error}") from error


def build_timm(
    spec: TimmSpec, classes: int, image_size: int, drop_path: float, weights: Path | None = None
) -> nn.Module:
    arguments: dict[str, Any] = {"num_classes": classes}
    config = timm_config(spec)
    if config.fixed_input_size and config.input_size[1:] != (image_size, image_size):
        arguments["img_size"] = image_size
    if drop_path:
        arguments["drop_path_rate"] = drop_path
    if weights:
        arguments |= {"pretrained": True, "pretrained_cfg_overlay": {"file": str(weights)}}
    arguments |= spec.arguments
    return timm.create_model(spec.name, **arguments)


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
    function, defaults = _load(path, spec.function, spec.source)
    # An argument left at its default is not passed: as JSON, a tuple would have become a list.
    for name, value in spec.arguments.items():
        if name not in defaults or repr(defaults[name]) != repr(value):
            arguments[name] = value
    model = function(**arguments)
    if not isinstance(model, nn.Module):
        raise ModelError(f"{spec.function} returned {type(model).__name__}, not a torch.nn.Module.")
    return model


@cache
def _load(path: Path, name: str, source: str) -> tuple[Callable[..., object], dict[str, Any]]:
    """Runs the very text that `source` is the digest of."""
    current, sources = user_code.describe(path, name), user_code.local_sources(path)
    if current.source != source:
        raise ModelError(f"{path.name} changed after the command began. Run it again.")
    # In a long-lived session, Python would hand back what it imported before an edit.
    files = {str(file) for file in sources}
    for key, loaded in list(sys.modules.items()):
        if key != "__main__" and getattr(loaded, "__dict__", {}).get("__file__") in files:
            del sys.modules[key]
    module = ModuleType(f"harness_user_{source}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) in sys.path:
        sys.path.remove(str(path.parent))
    sys.path.insert(0, str(path.parent))
    # Cached bytecode is trusted by its time in whole seconds, so it can outlive a quick edit.
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        exec(compile(sources[path], path, "exec"), module.__dict__)
    except SystemExit as error:
        raise ModelError(
            f'{path.name} exits when imported. Put its script under `if __name__ == "__main__":`.'
        ) from error
    finally:
        sys.dont_write_bytecode = writes_bytecode
    return getattr(module, name), current.arguments
