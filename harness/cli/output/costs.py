"""The output of `profile` and `bench`."""

from collections.abc import Sequence
from itertools import groupby

from harness import Benchmark, Profile
from harness.cli.output.console import print_table
from harness.reporting import wording
from harness.store.results import Part


def print_profiles(profiles: Sequence[Profile], parts: bool) -> None:
    """Prints a table for each image size."""
    for _, group in groupby(profiles, key=lambda each: each.image_size):
        _print_counts(list(group), parts)


def _print_counts(profiles: Sequence[Profile], parts: bool) -> None:
    rows = [
        {"Variant": p.variant, "Params": f"{p.params:,}", "MACs": f"{p.macs:,}"} for p in profiles
    ]
    printed = [each.published and each.published.gflops for each in profiles]
    if any(printed):
        for row, gflops in zip(rows, printed, strict=True):
            row["Paper GFLOPs"] = f"{gflops:.2f}" if gflops else wording.MISSING
    notes = [
        f"{each.variant}: {note}"
        for each in profiles
        for note in (
            each.published and each.published.note,
            *each.notes,
            *wording.cost_caveats(each),
        )
        if note
    ]
    first = profiles[0]
    if first.bench:
        notes.append(f"Times are for inference on {wording.describe_bench(first.bench)}.")
    title = f"{first.image_size} px, width ×{first.width_multiplier:g}, {first.classes} classes"
    print_table(title, rows, [*notes, wording.MACS_MEANING])
    for each in profiles if parts else []:
        _print_parts(each, "Stage", each.stages, each.stage_ms)
        _print_parts(each, "Operator", each.operators, each.operator_ms)


def _print_parts(
    whole: Profile, heading: str, parts: Sequence[Part], times: dict[str, float] | None
) -> None:
    counted = {part.name: part for part in parts}
    rows = []
    for name in {**counted, **(times or {})}:
        part = counted.get(name) or Part(name=name, params=0, macs=0)
        row = {heading: name, "Params": f"{part.params:,}", "MACs": f"{part.macs:,}"}
        row["Share of MACs"] = f"{part.macs / max(1, whole.macs):.1%}"
        if times:
            row["Time ms"] = f"{times.get(name, 0):.2f}"
            row["Share of time"] = f"{times.get(name, 0) / sum(times.values()):.1%}"
        rows.append(row)
    if rows:
        print_table(f"{whole.variant} by {heading.lower()}", rows)


def print_benchmarks(benchmarks: Sequence[Benchmark]) -> None:
    """Prints a table for each runtime."""
    for _, group in groupby(benchmarks, key=lambda each: each.runtime):
        _print_speeds(list(group))


def _print_speeds(benchmarks: Sequence[Benchmark]) -> None:
    first, sizes = benchmarks[0], dict.fromkeys(str(each.image_size) for each in benchmarks)
    names = [each.variant + f" at {each.image_size} px" * (len(sizes) > 1) for each in benchmarks]
    rows = []
    for name, each in zip(names, benchmarks, strict=True):
        row = {
            "Variant": name + " (failed)" * (each.status == "failed"),
            "Inference images/s": _rate(each.images_per_s),
            "Inference spread": _figure(each.images_per_s_spread, ".1%"),
            "Latency ms": _figure(each.latency_ms, ".2f"),
        }
        if each.runtime == "eager":
            row["Training images/s"] = _rate(each.step_images_per_s)
            row["Training spread"] = _figure(each.step_images_per_s_spread, ".1%")
            row["Training peak MiB"] = _figure(each.step_peak_bytes, ",.0f", unit=2**20)
        rows.append(row)
    notes = [
        *wording.noisy([name for name, each in zip(names, benchmarks, strict=True) if each.noisy]),
        f"Timed on {wording.describe_bench(first.bench)}.",
        "Spread is the interquartile range over the median. Latency is for one image.",
    ]
    if reused := sum(each.reused for each in benchmarks):
        notes.append(f"{reused} of {len(benchmarks)} came from the store; --fresh times again.")
    title = f"{', '.join(sizes)} px, width ×{first.width_multiplier:g}, {first.runtime}"
    print_table(title, rows, notes)


def _rate(images_per_s: float | None) -> str:
    return wording.MISSING if images_per_s is None else wording.rate(images_per_s)


def _figure(value: float | None, spec: str, unit: int = 1) -> str:
    return wording.MISSING if value is None else format(value / unit, spec)
