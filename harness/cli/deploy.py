"""The commands that use a run's weights, and their output."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import harness
from harness.cli import options
from harness.cli.output.console import print_models, quietly
from harness.core.text import counted
from harness.reporting import wording

Weights = Annotated[str, Argument(help="A run's .safetensors file. See `harness runs --json`.")]
Code = Annotated[
    list[str] | None,
    Option(metavar="FILE", help="The .py file of your own model or layer. It is run."),
]


def predict(
    weights: Weights,
    images: Annotated[list[str], Argument(metavar="IMAGE", help="Files, or folders of them.")],
    code: Code = None,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Classify images with a run's weights."""
    rows = quietly(harness.predict)(weights, *images, code=code or (), device=device)
    if json:
        print_models(rows)
    else:  # a table would take longer to lay out than a small model takes to fill it
        width = max(len(row.label or "") for row in rows)
        for row in rows:
            share = wording.MISSING if row.probability is None else f"{row.probability:.1%}"
            print(f"{row.label or wording.MISSING:{width}}  {share:>6}  {row.file}")
    if errors := [row.error for row in rows if row.error]:
        summary = f"No label for {counted(len(errors), 'image')} of {len(rows):,}."
        raise harness.HarnessError("\n".join([summary, *dict.fromkeys(errors)]))


def export(
    weights: Weights,
    out: Annotated[Path, Option(help="The file to write: model.onnx or model.pt2.")],
    code: Code = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing file.")] = False,
    json: options.Json = False,
) -> None:
    """Write a run's model as ONNX or a torch.export program, checked against torch."""
    made = quietly(harness.export)(weights, out, code=code or (), overwrite=overwrite)
    if json:
        print_models([made])
        return
    side = made.preprocessing.image_size
    print(
        f"Wrote {made.file}: normalised images [batch, 3, {side}, {side}] to logits"
        f" [batch, {len(made.classes)}].\nThey differ from torch's by {made.difference:.1e} of the"
        " largest. The file also holds `classes` and `preprocessing`."
    )
