"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Targets = Annotated[list[str], Argument(metavar="TARGET...", help="Variants or studies.")]
Study = Annotated[str | None, Argument(help="Only this study.")]
Protocol = Annotated[str, Option(help="The scale and the recipes: quick or paper.")]
ImageSize = Annotated[int | None, Option(help="Image side in pixels, instead of the protocol's.")]
BatchSize = Annotated[int | None, Option(help="Batch size, instead of the protocol's.")]
Device = Annotated[str, Option(help="cpu, cuda or cuda:N.")]
Precision = Annotated[str, Option(help="fp32, bf16, or auto: bf16 where the device has it.")]
Results = Annotated[Path, Option(help="The folder of records.")]
Json = Annotated[bool, Option("--json", help="Print one JSON array and nothing else.")]
