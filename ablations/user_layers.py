"""Finds the files of the layers that a variant names as `file.py:Name`. None is run."""

from pathlib import Path
from typing import Any

from ablations import user_code
from ablations.errors import HarnessError
from ablations.paths import user_path
from ablations.specs.architecture import Architecture
from ablations.specs.external import PythonSpec
from ablations.specs.family import Family, LayerCode, with_files


def with_layer_code(
    diff: dict[str, Any], parent: Architecture | None, folder: Path
) -> dict[str, Any]:
    """Returns a model's diff with the `code` of its layers, and no folder in their names.

    The diff's files are looked for from `folder`, and inherited ones stay where they were.
    """
    inherited = dict(parent or {})
    family = diff.get("family", inherited.get("family"))
    if family in ("timm", "python"):
        return diff
    if "code" in diff:
        raise HarnessError("code: harness sets this itself")
    found: list[PythonSpec] = []

    def located(fields: dict[str, Any], start: Path) -> dict[str, Any]:
        def describe(file: str, name: str) -> str:
            found.append(user_code.describe(start / user_path(file), name, "layer"))
            return found[-1].file

        return with_files(fields, describe)

    if isinstance(parent, Family) and parent.folder and family == inherited["family"]:
        located({key: inherited[key] for key in inherited.keys() - diff.keys()}, parent.folder)
    return located(diff, folder) | {"code": _code(found)}


def _code(layers: list[PythonSpec]) -> LayerCode | None:
    if not layers:
        return None
    first, *others = {layer.folder: layer for layer in layers}.values()
    if others:
        raise HarnessError(
            f"The layers of one network must come from one folder, but {first.file} is in"
            f" {first.folder} and {others[0].file} in {others[0].folder}."
        )
    return LayerCode(
        files=tuple(sorted({(layer.file, layer.syntax) for layer in layers})),
        helpers="".join(sorted({layer.helpers for layer in layers})),
        folder=first.folder,
    )
