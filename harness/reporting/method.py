"""What a paper's method section needs: only the settings that acted on some row."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from ablations.specs.external import PythonSpec
from ablations.specs.family import Family
from harness.analysis.comparison import grouped
from harness.analysis.rows import Row
from harness.reporting import wording
from harness.reporting.sheet import Sheet


def _is_initialised(row: Row) -> bool:
    return isinstance(row.network.model, Family) and row.inputs.initial_weights is None


def _takes(row: Row, argument: str) -> bool:
    model = row.network.model
    return (
        argument in model.parameters if isinstance(model, PythonSpec) else isinstance(model, Family)
    )


# The settings that some models ignore, and whether each acts on a row.
_ACTS: dict[str, Callable[[Row], bool]] = {
    "init": _is_initialised,
    "layer_scale_init": lambda row: (
        _is_initialised(row) and getattr(row.network.model, "layer_scale", False)
    ),
    "drop_path": lambda row: not any("takes no drop_path" in note for note in row.label.notes),
    "width_multiplier": lambda row: _takes(row, "width_multiplier"),
    "window": lambda row: (
        getattr(row.network.model, "window", None) == row.inputs.conditions.window
    ),
}


def facts(sheet: Sheet) -> dict[str, str]:
    """Describes the data, the protocol, each recipe and the machines, by heading."""
    if (comparison := sheet.comparison) is None:
        return {}
    rows, data = sheet.rows, comparison.data
    machines = {run.result.machine for row in rows for run in row.runs}
    protocol = comparison.conditions.model_dump()
    if protocol["base"] in (None, protocol["name"]):
        del protocol["base"]
    found = {
        "Data": (
            f"{comparison.latest.label.data}: {data.train_images:,} training and"
            f" {data.test_images:,} held-out images, fingerprint {data.fingerprint}"
        ),
        "Protocol": _applied(protocol, rows),
    }
    unstated = {"base", *["learning_rate"] * comparison.setting.tuned}
    for base, members in sorted(grouped(rows, lambda row: row.recipe.base).items()):
        usual = Counter(row.recipe for row in members).most_common(1)[0][0]
        recipe = sheet.usual_recipe if base == sheet.usual_recipe.base else usual
        settings = recipe.model_dump(exclude_defaults=True, exclude=unstated)
        found[f"Recipe: {base}"] = _applied(settings, members)
    trained_on = sorted({f"{m.gpu or m.cpu}, torch {m.torch}" for m in machines})
    return found | {"Trained on": "; ".join(trained_on)}


def _applied(settings: dict[str, Any], rows: list[Row]) -> str:
    """Lists the settings. One that acts on only some rows names them, or the others if fewer."""
    parts = []
    for name, value in settings.items():
        acts = grouped(rows, _ACTS.get(name, bool))
        reached, spared = ([row.name for row in acts.get(side, [])] for side in (True, False))
        if reached:
            words, named = ("only", reached) if len(reached) <= len(spared) else ("not", spared)
            scope = f" ({words} {wording.listed(named)})" if named else ""
            parts.append(f"{name} = {wording.value(value)}{scope}")
    return ", ".join(parts)
