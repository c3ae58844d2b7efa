"""`--set KEY=VALUE`: variants made on the command line, a grid of them for several values."""

import itertools
import json
import math
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ablations.errors import HarnessError, explain, unknown_name
from ablations.specs.external import PythonSpec, TimmSpec
from ablations.specs.protocol import Conditions
from ablations.specs.recipe import Recipe
from ablations.specs.variant import SCRATCH, Variant, weights_name
from ablations.study import MOST_VARIANTS
from ablations.user_layers import with_layer_code

_LAYER = r"[\w./~-]+\.py:\w+"
# Quoted text, or else a user's layer or a word that is not part of a number or a table's key.
_WORD = re.compile(rf""""(?:[^"\\]|\\.)*"|'[^']*'|(?<![\w.])({_LAYER}|[A-Za-z_][\w.-]*+)(?!\s*=)""")


_NONE = r'"\u0000"'  # TOML has no null, so a text that nobody types stands in for it
_CONSTANTS = {"true": "true", "false": "false", "null": _NONE}


def expand(variants: list[Variant], settings: Sequence[str]) -> list[Variant]:
    """Each variant at each point of the grid.

    A new variant's parent is the one it was made from. If that one's own parent is being changed
    too, the two keep their relation, so that a whole study still reads step by step.
    """
    axes = _axes([settings] if isinstance(settings, str) else settings)
    if not axes:
        return variants
    size = len(variants) * math.prod(map(len, axes.values()))
    if size > MOST_VARIANTS:
        raise HarnessError(f"--set makes {size:,} variants; the limit is {MOST_VARIANTS:,}.")
    expanded = []
    for index, values in enumerate(itertools.product(*axes.values())):
        point = dict(zip(axes, values, strict=True))
        made = {variant.name: _apply(variant, point, index) for variant in variants}
        for variant in variants:
            twin = made.get(variant.parent.name) if variant.parent else None
            expanded.append(made[variant.name].model_copy(update={"parent": twin} if twin else {}))
    if len({variant.name for variant in expanded}) < len(expanded):
        raise HarnessError(
            "--set names two files of one name, so their rows would have one too. Rename one."
        )
    return expanded


def _axes(settings: Sequence[str]) -> dict[str, list[Any]]:
    axes: dict[str, dict[str, Any]] = {}
    for setting in settings:
        key, _, text = setting.partition("=")
        try:
            values = tomllib.loads(f"values = [{_WORD.sub(_quoted, text)}]")["values"]
            values = json.loads(json.dumps(values).replace(_NONE, "null"))
            spelled = {_spell(value): value for value in values}
        except tomllib.TOMLDecodeError, TypeError:
            spelled = {}
        if key.strip() == "weights" and not spelled:  # a path or a repository needs no quotes
            spelled = {_spell(word): word for word in text.split(",") if word}
        if not spelled:
            raise HarnessError(
                f"--set {setting}: expected KEY=VALUE, such as kernel_size=3,5 or depths=[2,2,6,2]."
            )
        axes.setdefault(key.strip(), {}).update(spelled)
    return {key: list(values.values()) for key, values in axes.items()}


def _quoted(match: re.Match[str]) -> str:
    word = match[1]
    if word is None:
        return match[0]
    return _CONSTANTS.get(word.lower(), f'"{word}"') if word != "None" else _NONE


def _spell(value: Any) -> str:
    """Text that `--set` reads back as this value."""
    if isinstance(value, list):
        return f"[{','.join(map(_spell, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}={_spell(item)}' for key, item in value.items())}}}"
    bare = (
        isinstance(value, str) and value.isascii() and re.fullmatch(rf"(?!\d)\w+|{_LAYER}", value)
    )
    plain = bare and value != "None" and value.lower() not in _CONSTANTS
    return value if plain else json.dumps(value)


def _apply(variant: Variant, point: dict[str, Any], index: int) -> Variant:
    diff: dict[str, dict[str, Any]] = {"model": {}, "recipe": {}}
    start: dict[str, Any] = {}
    for key, value in point.items():
        table, field = _locate(variant, key)
        if not table:
            start = {field: SCRATCH if value in (None, "none") else value}
            continue
        if field in diff[table]:
            raise HarnessError(f"--set names {table}.{field} in two ways. Use one.")
        diff[table][field] = value
    try:
        diff["model"] = with_layer_code(changed := diff["model"], variant.model, Path())
    except HarnessError as error:
        raise HarnessError(f"--set on {variant.name}: {error}") from error
    pairs = [
        (table, field, _spell(diff[table][field]))
        for table in diff
        for field in sorted(changed if table == "model" else diff[table])
    ]
    factors = [(field, weights_name(str(value))) for field, value in start.items()]
    factors += [(f"{table}.{field}", value) for table, field, value in pairs]
    summary = ",".join(f"{key.rpartition('.')[2]}={value}" for key, value in factors)
    words = [word for key, value in factors for word in ("--set", f"{key}={value}")]
    try:
        return variant.child(
            **diff,
            **start,
            name=f"{variant.name}[{summary}]",
            title=f"{variant.name} with {summary}",
            study=variant.study,
            position=variant.position + MOST_VARIANTS * (index + 1),
            target=(*variant.target, *words),
            origin=variant,
            factors=tuple(factors),
            pretrained=None if changed else variant.pretrained,
        )
    except ValidationError as error:
        raise HarnessError(f"--set on {variant.name}: {explain(error)}") from error


def _locate(variant: Variant, key: str) -> tuple[str, str]:
    """A key may leave out `model.` or `recipe.`. The variant's own `weights` is in no table."""
    table, _, field = key.rpartition(".")
    model = variant.model
    own = model.parameters if isinstance(model, PythonSpec) else tuple(model.settings())
    if table in ("model", "recipe"):
        return table, field
    if table.startswith(("model.", "recipe.")):
        raise HarnessError(f"--set {key}: give the whole table, as in {table}={{{field}=...}}.")
    if key == "weights" and key not in own:
        return "", key
    if key in Recipe.model_fields and (key not in own or key == "drop_path"):
        return "recipe", key
    if key in Conditions.model_fields and key not in own:
        raise HarnessError(
            f"--set {key}: all rows share this, so it belongs to the protocol. Use its own option"
            " if it has one, such as --epochs, or else a protocol file."
        )
    if not table and (key in own or isinstance(model, TimmSpec | PythonSpec)):
        return "model", key
    advice = f"`harness show {variant.target[0]}` lists the model's fields."
    raise unknown_name(f"field of {variant.name}", key, [*own, *Recipe.model_fields], advice)
