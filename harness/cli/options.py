"""Arguments and options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

Targets = Annotated[
    list[str],
    Argument(
        metavar="TARGET",
        help="A variant, a study, study.toml, study.toml:variant, timm:name or file.py:function.",
    ),
]
Study = Annotated[str | None, Argument(help="Only this study: a name or a .toml file.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a field. Several values make a grid: a=1,2."),
]
DATA_HELP = (
    "A folder or an archive of images, parquet shards, an .npz file, hf:owner/name, or one of"
    " cifar10, cifar100, fashion-mnist and imagenette."
)
Data = Annotated[str | None, Option(help=f"{DATA_HELP} By default, the embedded data.")]
Labels = Annotated[
    Path | None,
    Option(metavar="FILE", help="The file of labels, where it is not found or is ambiguous."),
]
Width = Annotated[float | None, Option(help="Width multiplier, instead of the protocol's.")]
Match = Annotated[
    str | None,
    Option(
        metavar="flops|params",
        help="Resize each row to its parent's cost, or else to the first target's.",
    ),
]
OnlyProtocol = Annotated[str | None, Option(help="Only runs under this protocol.")]
OnlyData = Annotated[str | None, Option(help="Only runs on this data: its name or fingerprint.")]
PROTOCOL_HELP = "quick, night, cifar, small, paper or a .toml file."
Protocol = Annotated[str, Option(help=PROTOCOL_HELP)]
ImageSizes = Annotated[
    str | None,
    Option(metavar="N[,N...]", help="Image sides in pixels, instead of the protocol's."),
]
BatchSize = Annotated[int | None, Option(help="Batch size, instead of the protocol's.")]
DEVICE_HELP = "cpu, cuda, cuda:N, mps, or auto: a GPU if there is one."
Device = Annotated[str, Option(help=DEVICE_HELP)]
Precision = Annotated[str, Option(help="fp32, bf16, or auto: bf16 where the device has it.")]
Results = Annotated[Path, Option(help="The folder of records.")]
Json = Annotated[bool, Option("--json", help="Print one JSON array and nothing else.")]


def numbers[Number](
    kind: Callable[[str], Number], name: str, text: str | None
) -> list[Number] | None:
    """Reads an option that takes a list, such as `--epochs 4,16`."""
    try:
        return None if text is None else [kind(word) for word in text.split(",")]
    except ValueError:
        wanted = "whole numbers" if kind is int else "numbers"
        raise BadParameter(
            f"expected {wanted} with commas between, not {text!r}.", param_hint=name
        ) from None
