"""Reads a study file, and resolves each variant from its parent and its diff."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from ablations.errors import HarnessError, explain, unknown_name
from ablations.specs.base import Frozen, Items
from ablations.specs.variant import Published, Variant

Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9._-]*$", max_length=80)]


class _Entry(Frozen):
    title: str
    parent: str | None = None
    aliases: Items[Name] = ()
    model: dict[str, Any] = Field(default_factory=dict)
    recipe: dict[str, Any] = Field(default_factory=dict)
    published: Items[Published] = ()


class _File(Frozen):
    title: str
    variants: dict[Name, _Entry]


@dataclass(frozen=True)
class Study:
    """The variants of one file, in the file's order."""

    name: str
    title: str
    variants: tuple[Variant, ...]


def read_study(path: Path, known: Mapping[str, Variant]) -> Study:
    """Parents come from the file itself or from `known`, by name or alias."""
    try:
        file = _File.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        return Study(path.stem, file.title, _resolve_all(path.stem, file.variants, known))
    except ValidationError as error:
        raise HarnessError(f"{path}: {explain(error)}") from error
    except (OSError, ValueError, HarnessError) as error:
        raise HarnessError(f"{path}: {error}") from error


def _resolve_all(
    study: str, entries: dict[str, _Entry], known: Mapping[str, Variant]
) -> tuple[Variant, ...]:
    owners = {alias: variant.name for alias, variant in known.items()}
    for name, entry in entries.items():
        for alias in (name, *entry.aliases):
            if alias in owners:
                raise HarnessError(f"variants.{name}: the name {alias!r} is already taken")
            owners[alias] = name
    parents = {}
    for name, entry in entries.items():
        if entry.parent is not None and entry.parent not in owners:
            problem = unknown_name("parent", entry.parent, owners, "See `harness list`.")
            raise HarnessError(f"variants.{name}.parent: {problem}")
        parents[name] = [owners[entry.parent]] if entry.parent else []
    try:
        order = [name for name in TopologicalSorter(parents).static_order() if name in entries]
    except CycleError as error:
        raise HarnessError(f"the parents form a cycle: {' -> '.join(error.args[1])}") from error

    resolved = {variant.name: variant for variant in known.values()}
    positions = {name: position for position, name in enumerate(entries)}
    for name in order:
        parent = resolved[parents[name][0]] if parents[name] else None
        resolved[name] = _resolve(study, name, positions[name], entries[name], parent)
    return tuple(resolved[name] for name in entries)


def _resolve(
    study: str, name: str, position: int, entry: _Entry, parent: Variant | None
) -> Variant:
    fields = dict(entry) | {
        "name": name,
        "study": study,
        "position": position,
        "parent": parent.name if parent else None,
        "model": (parent.model.model_dump() if parent else {}) | entry.model,
        "recipe": (parent.recipe if parent else {"base": "modern"}) | entry.recipe,
    }
    try:
        return Variant.model_validate(fields)
    except ValidationError as error:
        raise HarnessError(explain(error, f"variants.{name}")) from error
