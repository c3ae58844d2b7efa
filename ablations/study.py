"""Reads a study file, and resolves each variant from its parent and its diff."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from ablations.errors import HarnessError, explain, unknown_name
from ablations.external import external_variant
from ablations.paths import user_path
from ablations.specs.base import Frozen, Items
from ablations.specs.variant import PRETRAINED, SCRATCH, Published, Variant, is_repository
from ablations.toml_file import reading
from ablations.user_layers import with_layer_code

MOST_VARIANTS = 1000

Name = Annotated[str, Field(pattern=r"^\w[\w.+-]*$", max_length=80)]


class _Entry(Frozen):
    title: str = ""
    parent: str | None = None
    aliases: Items[Name] = ()
    model: dict[str, Any] = Field(default_factory=dict)
    recipe: dict[str, Any] = Field(default_factory=dict)
    published: Items[Published] = ()
    pretrained: str | None = None
    weights: Annotated[str, Field(min_length=1)] | None = None


class _File(Frozen):
    title: str = ""
    variants: Annotated[dict[Name, _Entry], Field(min_length=1, max_length=MOST_VARIANTS)]


@dataclass(frozen=True)
class Study:
    """The variants of one file, in the file's order."""

    name: str
    title: str
    variants: tuple[Variant, ...]


def read_study(path: Path, known: Mapping[str, Variant], built_in: bool = False) -> Study:
    """A parent is in the file itself, in `known` by name or alias, or an external model."""
    with reading(path) as tables:
        file = _File.model_validate(tables)
        entries = file.variants
        owners = _owners(entries, known)
        positions = {name: position for position, name in enumerate(entries)}
        resolved: dict[str, Variant] = {}
        for name in _parents_first(entries, owners):
            entry = entries[name]
            fields = entry.model_dump(include={"aliases", "published", "pretrained", "weights"}) | {
                "name": name,
                "title": entry.title or name,
                "study": path.stem,
                "position": positions[name],
                "target": (name if built_in else f"{path.name}:{name}",),
            }
            if entry.pretrained and (path.parent / entry.pretrained).exists():
                fields["pretrained"] = str((path.parent / entry.pretrained).absolute())
            if entry.weights and entry.weights not in (SCRATCH, PRETRAINED):
                place = path.parent / user_path(entry.weights)
                if place.exists() or not is_repository(entry.weights):
                    fields["weights"] = str(place.absolute())
            parent = None
            with _about(name, "parent"):
                if entry.parent in owners:
                    parent = resolved[owners[entry.parent]]
                elif entry.parent is not None:
                    parent = _outside_parent(entry.parent, path.parent, known, owners)
            with _about(name, "model"):
                model = with_layer_code(entry.model, parent.model if parent else None, path.parent)
                if parent:
                    resolved[name] = parent.child(model, entry.recipe, **fields)
                else:
                    own = {"model": model, "recipe": {"base": "modern"} | entry.recipe}
                    resolved[name] = Variant.model_validate(fields | own)
        return Study(path.stem, file.title or path.stem, tuple(resolved[name] for name in entries))


@contextmanager
def _about(name: str, key: str) -> Iterator[None]:
    """Says which entry a fault is in."""
    try:
        yield
    except ValidationError as error:
        raise HarnessError(explain(error, f"variants.{name}")) from error
    except HarnessError as error:
        raise HarnessError(f"variants.{name}.{key}: {error}") from error


def _owners(entries: dict[str, _Entry], known: Mapping[str, Variant]) -> dict[str, str]:
    """The entry that each name or alias of the file stands for."""
    owners: dict[str, str] = {}
    for name, entry in entries.items():
        for alias in (name, *entry.aliases):
            if alias in owners or alias in known:
                raise HarnessError(f"variants.{name}: the name {alias!r} is already taken")
            owners[alias] = name
    return owners


def _parents_first(entries: dict[str, _Entry], owners: dict[str, str]) -> list[str]:
    graph = {
        name: [owners[entry.parent]] if entry.parent in owners else []
        for name, entry in entries.items()
    }
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        raise HarnessError(f"the parents form a cycle: {' -> '.join(error.args[1])}") from error


def _outside_parent(
    name: str, folder: Path, known: Mapping[str, Variant], owners: dict[str, str]
) -> Variant:
    parent = known.get(name) or external_variant(name, folder)
    if parent is None:
        raise unknown_name("parent", name, [*known, *owners], "See `harness list`.")
    return parent
