"""The output of `list` and `show`."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from ablations.specs.variant import Published, Variant, plain_figure
from harness import Description
from harness.cli.output.console import print_sections, print_table
from harness.reporting import wording


def variant_fields(variant: Variant) -> dict[str, Any]:
    shown = {"study", "title", "aliases", "model", "recipe", "published", "pretrained", "weights"}
    fields = variant.model_dump(mode="json", include=shown)
    return {"variant": variant.name, "parent": variant.parent and variant.parent.name} | fields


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
                }
            )
        print_table(study, rows, text_columns=2)


def print_description(found: Description) -> None:
    variant = found.variant
    parent = variant.parent.name if variant.parent else None
    print_sections(
        {
            variant.name: [variant.title, f"in the study {variant.study}"],
            "Also called": variant.aliases,
            f"Changes from {parent}": wording.diff(found.changes) or ["none"] * bool(parent),
            "Published": [_citation(figure) for figure in variant.published],
            "Released weights": [variant.pretrained] if variant.pretrained else [],
            "Starts from": [variant.weights] if variant.weights else [],
            "Model": _assignments(variant.model.settings()),
            "Recipe": _assignments(variant.recipe),
        }
    )


def _assignments(fields: dict[str, Any]) -> list[str]:
    return [f"{name} = {wording.value(value)}" for name, value in fields.items()]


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
