"""What the commands print: results on standard output, everything else on standard error."""

import json
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from rich import box
from rich.console import Console
from rich.table import Table

from ablations.specs.variant import Published, Variant, plain_figure
from harness import Benchmark, Description, Outcome, Profile
from harness.records import Part
from harness.reporting import table, wording
from harness.store import DEFAULT_RESULTS
from harness.tracking.publish import Tracking

_console = Console(markup=False, highlight=False, emoji=False)


def print_json(rows: Iterable[Mapping[str, Any]]) -> None:
    print(json.dumps(list(rows), indent=2, allow_nan=False))


def print_models(rows: Iterable[BaseModel]) -> None:
    print_json(row.model_dump(mode="json") for row in rows)


def variant_fields(variant: Variant) -> dict[str, Any]:
    return {"variant": variant.name} | variant.model_dump(mode="json", exclude={"name", "position"})


def _print_table(
    title: str, rows: Sequence[Mapping[str, str]], notes: Iterable[str] = (), text_columns: int = 1
) -> None:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(rows[0]):
        # Headings break at their first space, to keep the columns narrow.
        side = "left" if index < text_columns else "right"
        grid.add_column(heading.replace(" ", "\n", 1), justify=side, no_wrap=True)  # type: ignore[arg-type]
    for row in rows:
        grid.add_row(*row.values())
    # Rich would cut the digits off a number to fit a narrow terminal.
    grid.width = _console.measure(grid, options=_console.options.update_width(10_000)).maximum
    _console.print(title, style="bold")
    _console.print(grid, crop=False)
    for note in notes:
        _console.print(note, style="dim", soft_wrap=True)
    _console.print()


def print_variants(variants: Sequence[Variant]) -> None:
    for study, members in groupby(variants, key=lambda variant: variant.study):
        rows = []
        for variant in members:
            paper = plain_figure(variant.published)
            rows.append(
                {
                    "Variant": variant.name,
                    "Change": variant.title,
                    "Paper top-1": wording.percent(paper.top1 if paper else None),
                    "Paper GFLOPs": _gflops(paper),
                }
            )
        _print_table(study, rows, text_columns=2)


def print_description(found: Description) -> None:
    variant = found.variant
    fields = variant.model.model_dump(mode="json")
    sections = {
        "Also called": list(variant.aliases),
        f"Changes from {variant.parent}": wording.diff(found.changes),
        "Published": [_citation(figure) for figure in variant.published],
        "Model": [f"{name} = {wording.value(value)}" for name, value in fields.items()],
        "Recipe": [f"{name} = {wording.value(value)}" for name, value in variant.recipe.items()],
    }
    _console.print(f"{variant.name}: {variant.title} (study {variant.study})", style="bold")
    for heading, lines in sections.items():
        if lines:
            _console.print(f"\n{heading}", style="bold")
            _console.print("\n".join(f"  {line}" for line in lines), soft_wrap=True)


def _citation(figure: Published) -> str:
    facts = [
        f"top-1 {wording.percent(figure.top1, figure.std)}",
        figure.gflops and f"{figure.gflops:.2f} GFLOPs",
        f"{figure.image_size} px",
        figure.pretraining and f"pre-trained on {figure.pretraining}",
        figure.ema and "with EMA",
    ]
    note = f". {figure.note}" if figure.note else ""
    return f"{', '.join(str(fact) for fact in facts if fact)} ({figure.source}){note}"


def _gflops(figure: Published | None) -> str:
    return f"{figure.gflops:.2f}" if figure and figure.gflops else wording.MISSING


def print_profiles(profiles: Sequence[Profile]) -> None:
    rows = [
        {"Variant": each.variant, "Params": f"{each.params:,}", "MACs": f"{each.macs:,}"}
        | ({"Paper GFLOPs": _gflops(each.published)} if any(p.published for p in profiles) else {})
        for each in profiles
    ]
    notes = [
        f"{p.variant}: {p.published.note}" for p in profiles if p.published and p.published.note
    ]
    notes += [note for each in profiles for note in wording.uncounted(each.variant, each)]
    first = profiles[0]
    title = f"{first.image_size} px, width ×{first.width_multiplier:g}, {first.classes} classes"
    _print_table(title, rows, [*notes, wording.MACS_MEANING])
    if len(profiles) == 1:
        _print_table("By stage", [_share("Stage", part, first) for part in first.stages])
        _print_table("By operator", [_share("Operator", part, first) for part in first.operators])


def _share(heading: str, part: Part, whole: Profile) -> dict[str, str]:
    return {
        heading: part.name,
        "Params": f"{part.params:,}",
        "MACs": f"{part.macs:,}",
        "Share of MACs": f"{part.macs / max(1, whole.macs):.1%}",
    }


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
    _print_table(f"{first.image_size} px, width ×{first.width_multiplier:g}", rows, notes)


def print_outcome(outcome: Outcome) -> None:
    comparison = outcome.comparison
    notes = wording.caveats(comparison)
    if reused := sum(run.reused for run in outcome.runs):
        notes.insert(0, f"Reused {reused} of {len(outcome.runs)} runs from the store.")
    rows = [table.cells(comparison, row) for row in comparison.rows]
    _print_table(wording.describe_setting(comparison.setting), rows, notes)


def print_tracking(tracking: Tracking, results: Path) -> None:
    sync = "harness sync"
    if results != DEFAULT_RESULTS:
        sync += f" --results {shlex.quote(str(results))}"
    match tracking.mode:
        case "offline":
            line = f"wandb is offline. To publish: wandb login && {sync}"
        case "online" if tracking.runs:
            line = f"wandb: published {tracking.runs} runs to {tracking.url}"
        case "online":
            line = "wandb: already published."
        case "failed":
            line = f"wandb failed: {tracking.problem}\nThe results are stored. To publish: {sync}"
        case "disabled":
            return
    print(line, file=sys.stderr)
