"""`load`, `build`, `predict` and `export`: a model to use elsewhere."""

import os
from collections.abc import Sequence
from pathlib import Path

lazy from torch import nn

from ablations import catalogue, protocols
from ablations.errors import HarnessError
from ablations.paths import user_path
from ablations.specs.base import Frozen, Items
from harness.core.files import check_writable
from harness.core.network import Network
from harness.core.preprocessing import Preprocessing
lazy from harness.deploy.classify import classify, image_files
lazy from harness.deploy.formats import check_format, write
lazy from harness.deploy.modules import trained_module, untrained_module
lazy from harness.deploy.restore import restore
lazy from harness.model.runtime import choose_runtime

type Paths = str | Path | Sequence[str | Path]


class Prediction(Frozen):
    """One image's likeliest class. Where it has none, `error` says why."""

    file: str
    label: str | None
    probability: float | None
    error: str | None


class Export(Frozen):
    """`difference` is its largest error in a logit, as a share of torch's largest logit."""

    file: Path
    difference: float
    classes: Items[str]
    preprocessing: Preprocessing


def load(weights: str | Path, *, code: Paths = ()) -> nn.Module:
    """Returns a run's model in eval mode, with `classes`, `preprocessing` and `transform`.

    A model or layer of the user's is built only from the files that `code` names.
    """
    return trained_module(restore(_path(weights), _paths(code)))


def build(
    target: str,
    *,
    classes: int | None = None,
    protocol: str | Path = "paper",
    settings: Sequence[str] = (),
    image_size: int | None = None,
    width: float | None = None,
) -> nn.Module:
    """Returns a variant's untrained model, with its recipe's initial weights and drop path."""
    variant, *others = catalogue.select([target], settings)
    if others:
        raise HarnessError(f"{target} stands for {1 + len(others)} variants. Name one.")
    if classes is not None and (type(classes) is not int or classes < 1):
        raise HarnessError(f"classes must be a positive whole number, not {classes!r}.")
    scale = protocols.protocol(str(protocol), image_size=image_size, width_multiplier=width)
    network = Network.of(variant, scale.conditions, classes or scale.classes)
    return untrained_module(network, protocols.recipe_for(variant, scale, False))


def predict(
    weights: str | Path,
    *images: Paths,
    code: Paths = (),
    device: str = "auto",
    progress: bool = True,
) -> list[Prediction]:
    """Classifies files and folders with a run's weights. An unreadable file stops no other."""
    runtime = choose_runtime(device, "fp32")
    files = image_files([path for each in images for path in _paths(each)])
    answers = classify(restore(_path(weights), _paths(code)), files, runtime, progress)
    return [
        Prediction(file=file, **answer._asdict())
        for file, answer in zip(files, answers, strict=True)
    ]


def export(
    weights: str | Path, out: str | Path, *, code: Paths = (), overwrite: bool = False
) -> Export:
    """Writes a run's model as .onnx or .pt2 with a free batch size, once checked against torch."""
    check_format(out := _path(out))
    if out.is_dir():
        raise HarnessError(f"{out} is a folder. Name the file to write.")
    if out.exists() and not overwrite:
        raise HarnessError(f"{out} exists. Choose another name, or add --overwrite.")
    trained = restore(_path(weights), _paths(code))
    check_writable(out.parent)
    return Export(
        file=out,
        difference=write(trained, out),
        classes=trained.classes,
        preprocessing=trained.preprocessing,
    )


def _paths(value: Paths) -> list[Path]:
    return list(map(_path, value if isinstance(value, list | tuple) else [value]))


def _path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or value == "":
        raise HarnessError(f"Expected a path, not {value!r:.60}.")
    return user_path(os.fspath(value))
