"""The built-in studies, and what a target's name stands for."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from ablations.errors import HarnessError, unknown_name
from ablations.specs.variant import Variant
from ablations.study import Study, read_study

_BUILT_IN = ("convnext", "convnext-base")


@cache
def studies() -> dict[str, Study]:
    """Every built-in study by name. A study may take parents from those before it."""
    found: dict[str, Study] = {}
    for name in _BUILT_IN:
        path = Path(__file__).parent / "studies" / f"{name}.toml"
        found[name] = read_study(path, _by_name(found.values()))
    return found


def study(name: str) -> Study:
    """One built-in study."""
    if name not in studies():
        raise unknown_name("study", name, studies())
    return studies()[name]


def variant(name: str) -> Variant:
    """One variant, by its name or an alias."""
    known = _by_name(studies().values())
    if name in studies():
        raise HarnessError(f"{name!r} is a study. `harness list {name}` shows its variants.")
    if name not in known:
        raise unknown_name("variant", name, [*known, *studies()], "`harness list` shows them all.")
    return known[name]


def parent_of(child: Variant) -> Variant | None:
    """The variant that `child` changes, unless it starts a study."""
    return variant(child.parent) if child.parent else None


def select(targets: Iterable[str]) -> list[Variant]:
    """The variants that the targets name, each once, in the order asked for."""
    chosen = {
        member.name: member
        for target in targets
        for member in (study(target).variants if target in studies() else [variant(target)])
    }
    if not chosen:
        raise HarnessError("Name at least one variant or study. `harness list` shows them all.")
    return list(chosen.values())


def _by_name(found: Iterable[Study]) -> dict[str, Variant]:
    return {name: v for each in found for v in each.variants for name in (v.name, *v.aliases)}
