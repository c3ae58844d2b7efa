"""The built-in studies, and what a target stands for."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from ablations.errors import HarnessError, unknown_name
from ablations.external import external_variant
from ablations.grid import expand
from ablations.paths import user_path
from ablations.specs.variant import Variant
from ablations.study import Study, read_study

BUILT_IN = (
    "convnext",
    "convnext-base",
    "convnext-sizes",
    "convnext-knockout",
    "cvt",
    "swin",
    "vit",
)


@cache
def studies() -> dict[str, Study]:
    """Every built-in study by name. A study may take parents from those before it."""
    found: dict[str, Study] = {}
    for name in BUILT_IN:
        path = Path(__file__).parent / "studies" / f"{name}.toml"
        found[name] = read_study(path, _by_name(found.values()), built_in=True)
    return found


def is_study(target: str) -> bool:
    return target in BUILT_IN or target.lower().endswith(".toml")


def study(target: str) -> Study:
    """A built-in study, or a user's file."""
    if target in BUILT_IN:
        return studies()[target]
    if not is_study(target):
        raise unknown_name("study", target, BUILT_IN, f"Use {', '.join(BUILT_IN)} or a .toml file.")
    return read_study(user_path(target), _by_name(studies().values()))


def variant(target: str) -> Variant:
    """A name or an alias, `study.toml:name`, `timm:<name>` or `file.py:function`."""
    if is_study(target):
        raise HarnessError(f"{target!r} is a study. `harness list {target}` shows its variants.")
    if found := external_variant(target, Path()):
        return found
    file, _, name = target.rpartition(":")
    known = _by_name([study(file)] if file else studies().values())
    if name not in known:
        advice = f"`harness list{f' {file}' if file else ''}` shows them all."
        raise unknown_name("variant", name, [*known, *BUILT_IN], advice)
    return known[name]


def select(targets: Iterable[str], settings: Sequence[str] = ()) -> list[Variant]:
    """The variants that the targets name, each once and in order, under each `KEY=VALUE`."""
    chosen: dict[str, Variant] = {}
    for target in targets:
        for member in study(target).variants if is_study(target) else [variant(target)]:
            if chosen.setdefault(member.name, member) != member:
                raise HarnessError(f"Two different variants are called {member.name}. Rename one.")
    if not chosen:
        raise HarnessError("Name at least one variant or study. `harness list` shows them all.")
    return expand(list(chosen.values()), settings)


def _by_name(found: Iterable[Study]) -> dict[str, Variant]:
    return {name: v for each in found for v in each.variants for name in (v.name, *v.aliases)}
