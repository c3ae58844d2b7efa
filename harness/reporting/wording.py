"""Numbers, captions and caveats in words, the same in the terminal and in reports."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from ablations.specs.base import Change, changes
from harness.analysis.comparison import Comparison, Row
from harness.core.machine import Bench
from harness.core.text import counted
from harness.store.results import Cost

MISSING = "-"
MACS_MEANING = (
    "MACs, which papers call FLOPs, are the multiply-accumulates of convolutions, linear layers"
    " and attention products for one image."
)


def count(value: float | None) -> str:
    """4089184256 is 4.09G, as papers print it."""
    if value is None:
        return MISSING
    for size, unit in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:.2f}{unit}"
    return f"{value:g}"


def rate(value: float | None) -> str:
    if value is None:
        return MISSING
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def percent(mean: float | None, std: float | None = None) -> str:
    if mean is None:
        return MISSING
    return f"{mean:.2f}" if std is None else f"{mean:.2f} ± {std:.2f}"


def signed(value: float | None) -> str:
    return MISSING if value is None else f"{value:+z.2f}"


def value(setting: Any) -> str:
    """A field's value as a study file would spell it."""
    return "unset" if setting is None else json.dumps(setting, ensure_ascii=False)


def interval(ends: tuple[float, float] | None) -> str:
    return MISSING if ends is None else f"[{signed(ends[0])}, {signed(ends[1])}]"


def diff(found: Iterable[Change]) -> list[str]:
    return [f"{each.field}: {value(each.before)} → {value(each.after)}" for each in found]


def describe_setting(comparison: Comparison) -> str:
    setting = comparison.setting
    conditions = setting.conditions
    epochs = counted(conditions.epochs, "epoch")
    batch = f"batch {conditions.batch_size}"
    if conditions.device_batch != conditions.batch_size:
        batch += f" in micro-batches of {conditions.device_batch}"
    return (
        f"{conditions.name} on {comparison.data_name}: {conditions.image_size} px,"
        f" width ×{conditions.width_multiplier:g}, {epochs}, {batch}, {setting.precision}"
        + (", fine-tuned" if setting.finetuned else "")
    )


def describe_bench(bench: Bench) -> str:
    machine, mode = bench.machine, bench.mode
    parts = [
        f"{machine.gpu} with {machine.cpu}" if machine.gpu else machine.cpu,
        f"{counted(mode.threads, 'thread')} on {counted(machine.cores, 'core')}",
        f"torch {machine.torch}",
        mode.precision,
        f"TF32 {'on' if mode.tf32 else 'off'}",
        mode.layout,
        f"batch {bench.batch_size}",
        f"{mode.kernels} kernels",
    ]
    return ", ".join(parts)


def cost_caveats(cost: Cost | None) -> list[str]:
    notes = []
    if cost and cost.uncounted:
        notes.append(f"Its MACs leave out {', '.join(cost.uncounted)}, which no counter knows.")
    if cost and not cost.channels_last:
        notes.append("It cannot run in channels-last, so it is timed and trained in plain layout.")
    return notes


def noisy(names: list[str]) -> list[str]:
    if not names:
        return []
    return [
        f"The machine was noisy while timing {', '.join(names)}. When it is idle, time again with"
        " 'harness bench --fresh' and the same targets and options."
    ]


def caveats(comparison: Comparison, rows: Sequence[Row]) -> list[str]:
    """What a reader has to know before using the numbers."""
    notes = [f"{row.name}: {note}" for row in rows for note in row_caveats(comparison, row)]
    notes += noisy([row.name for row in rows if row.speed and row.speed.result.noisy])
    if any(row.recipe != comparison.usual_recipe for row in rows):
        notes.append("A star marks a row whose recipe is not the usual one.")
    notes.append(MACS_MEANING)
    if comparison.bench:
        notes.append(f"Images/s is inference on {describe_bench(comparison.bench)}.")
    if any(row.published for row in rows):
        notes.append(
            "Paper figures are for ImageNet-1k at 224 px and full width, not this setting."
        )
    if comparison.setting.conditions.base == "quick":
        notes.append(
            "The quick protocol is a first look, and supports no conclusion about a paper."
        )
    return notes


def row_caveats(comparison: Comparison, row: Row) -> list[str]:
    notes = list(row.label.notes)
    usual = comparison.usual_recipe
    if row.recipe.base != usual.base:
        notes.append(f"Trained with the {row.recipe.base} recipe.")
    elif row.recipe != usual:
        differences = diff(changes(usual.model_dump(), row.recipe.model_dump()))
        notes.append(f"Its recipe differs from the usual one ({'; '.join(differences)}).")
    inputs = row.runs[-1].inputs
    if row.recipe.epochs or row.recipe.batch_size:
        notes.append(f"Trained for {inputs.epochs} epochs at batch {inputs.batch_size}.")
    if inputs.initial_weights:
        notes.append(f"Fine-tuned from {inputs.initial_weights.source}.")
    if row.diverged:
        notes.append(f"{row.diverged} of {len(row.runs)} runs diverged; means leave them out.")
    if not row.current:
        notes.append(f"An earlier definition of {row.label.variant}.")
    return notes + cost_caveats(row.cost)
