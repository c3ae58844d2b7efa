"""Numbers and captions in words, the same in the terminal and in reports."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from ablations.specs.base import Change
from harness.analysis.comparison import Comparison
from harness.analysis.sittings import Sitting
from harness.core.machine import Bench
from harness.core.text import counted
from harness.store.results import Cost

MISSING = "-"
AT_CHANCE = "†"
CHANCE_MEANING = "No better than always guessing the commonest class."
SAW_IMAGENET = "‡"
IMAGENET_MEANING = "Its starting weights saw ImageNet, which may hold the held-out images."
WHOLE_STUDY = 20  # as many names as a finding lists, so that the roadmap's all appear
MACS_MEANING = (
    "MACs, which papers call FLOPs, are the multiply-accumulates of convolutions, linear layers"
    " and attention products for one image."
)


def meanings(marks: Iterable[str]) -> list[str]:
    """Explains each of the marks that follow rows' names."""
    used, known = "".join(marks), {AT_CHANCE: CHANCE_MEANING, SAW_IMAGENET: IMAGENET_MEANING}
    return [f"{mark} {meaning}" for mark, meaning in known.items() if mark in used]


def count(value: float | None) -> str:
    """Writes 4089184256 as 4.09G, as papers do."""
    if value is None:
        return MISSING
    size, letter = unit(value)
    return f"{value / size:.2f}{letter}" if letter else f"{value:g}"


def unit(value: float) -> tuple[float, str]:
    """Returns the size and the letter of the largest unit that a count reaches."""
    units = (1e9, "G"), (1e6, "M"), (1e3, "k")
    return next((each for each in units if value >= each[0]), (1, ""))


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
    """Spells a field's value as a study file would."""
    return "unset" if setting is None else json.dumps(setting, ensure_ascii=False)


def interval(ends: tuple[float, float] | None) -> str:
    return MISSING if ends is None else f"[{signed(ends[0])}, {signed(ends[1])}]"


def diff(found: Iterable[Change]) -> list[str]:
    return [f"{each.field}: {value(each.before)} → {value(each.after)}" for each in found]


def describe_setting(comparison: Comparison) -> str:
    conditions, setting, latest = comparison.conditions, comparison.setting, comparison.latest
    batch = f"batch {conditions.batch_size}"
    if conditions.device_batch != conditions.batch_size:
        batch += f" in micro-batches of {conditions.device_batch}"
    return (
        f"{conditions.name} on {latest.label.data}: {conditions.image_size} px,"
        f" width ×{conditions.width_multiplier:g}, {counted(conditions.epochs, 'epoch')}, {batch},"
        f" {latest.inputs.precision}{', fine-tuned' * setting.finetuned}"
        f"{', tuned rates' * setting.tuned}"
    )


def listed(items: Sequence[str], word: str = "and", most: int = 8) -> str:
    """Returns "a, b and c". A long list ends in "and 5 more"."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return f"{', '.join(items[:-1])} {word} {items[-1]}" if len(items) > 1 else items[0]


def field(name: str) -> str:
    """Returns a factor's name without `model.` or `recipe.`."""
    return name.rpartition(".")[2]


def describe_bench(bench: Bench) -> str:
    *shared, kernels, runtime = _bench_parts(bench)
    return ", ".join([*shared, kernels if bench.mode.runtime == "eager" else runtime])


def _bench_parts(bench: Bench) -> list[str]:
    machine, mode = bench.machine, bench.mode
    return [
        f"{machine.gpu} with {machine.cpu}" if machine.gpu else machine.cpu,
        f"{counted(mode.threads, 'thread')} on {counted(machine.cores, 'core')}",
        f"torch {machine.torch}",
        mode.precision,
        f"TF32 {'on' if mode.tf32 else 'off'}",
        mode.layout,
        f"batch {bench.batch_size}",
        f"{mode.kernels} kernels",
        f"{bench.mode.runtime} runtime",
    ]


def name_bench(bench: Bench, among: Iterable[Bench]) -> str:
    """Names a bench by its device, and by what sets it apart from the others on that device."""
    device = bench.machine.gpu or bench.machine.cpu
    others = [_bench_parts(b) for b in among if (b.machine.gpu or b.machine.cpu) == device]
    apart = [own for n, own in enumerate(_bench_parts(bench)) if any(o[n] != own for o in others)]
    return ", ".join([device, *apart])


def describe_sittings(sittings: Iterable[Sitting]) -> dict[str, Sitting]:
    """Names each sitting by its bench, and a bench's further ones by number too."""
    named: dict[str, Sitting] = {}
    seen: Counter[Bench] = Counter()
    for sitting in sittings:
        seen[sitting.bench] += 1
        number = f" (sitting {seen[sitting.bench]})" * (seen[sitting.bench] > 1)
        named[describe_bench(sitting.bench) + number] = sitting
    return named


def cost_caveats(cost: Cost | None) -> list[str]:
    notes = []
    if cost and cost.uncounted:
        notes.append(f"Its MACs leave out {', '.join(cost.uncounted)}, which no counter knows.")
    if cost and not cost.channels_last:
        notes.append("It cannot run in channels-last, so it is timed and trained in plain layout.")
    return notes


def noisy(names: list[str], advice: bool = True) -> list[str]:
    if not names:
        return []
    cure = (
        " When it is idle, time again with 'harness bench --fresh' and the same targets and"
        " options."
    )
    return [f"The machine was noisy while timing {listed(names)}." + cure * advice]
