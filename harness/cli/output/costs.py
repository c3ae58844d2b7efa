"""The output of `profile` and `bench`."""

from collections.abc import Sequence

from harness import Benchmark, Profile
from harness.cli.output.console import print_table
from harness.reporting import wording
from harness.store.results import Part


def print_profiles(profiles: Sequence[Profile], parts: bool) -> None:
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
    rows = [
        {
            "Variant": each.variant,
            "Inference images/s": wording.rate(each.images_per_s),
            "Inference spread": f"{each.images_per_s_spread:.1%}",
            "Latency ms": f"{each.latency_ms:.2f}",
            "Training images/s": wording.rate(each.step_images_per_s),
            "Training spread": f"{each.step_images_per_s_spread:.1%}",
            "Training peak MiB": f"{each.step_peak_bytes / 2**20:,.0f}",
        }
        for each in benchmarks
    ]
    first = benchmarks[0]
    notes = [
        *wording.noisy([each.variant for each in benchmarks if each.noisy]),
        f"Timed on {wording.describe_bench(first.bench)}.",
        "Spread is the interquartile range over the median. Latency is for one image.",
    ]
    if reused := sum(each.reused for each in benchmarks):
        notes.append(f"{reused} of {len(benchmarks)} came from the store; --fresh times again.")
    print_table(f"{first.image_size} px, width ×{first.width_multiplier:g}", rows, notes)
