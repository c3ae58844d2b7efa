"""`eval`: the accuracy of weights that exist."""

from collections.abc import Sequence
from pathlib import Path

from ablations import catalogue
from ablations.errors import HarnessError
from ablations.paths import user_path
from ablations.specs.base import Frozen
from harness.api.arguments import checked
from harness.core.cache import using_cache
from harness.core.preprocessing import Preprocessing
from harness.sweep.work import naming
lazy from harness.data.inspection import inspect
lazy from harness.data.sources import EMBEDDED_NAME
lazy from harness.measure.accuracy import score_weights
lazy from harness.model.runtime import choose_runtime
lazy from harness.model.weights import local, released


class Evaluation(Frozen):
    """It belongs to the weights and their recipe, so it is not stored beside a variant's runs."""

    variant: str
    weights: str
    data: str
    images: int
    correct: int
    top1: float
    top5: float | None
    balanced_top1: float | None
    preprocessing: Preprocessing


@using_cache()
@checked
def evaluate(
    *targets: str,
    data: str | Path | None = None,
    labels: str | Path | None = None,
    pretrained: bool = False,
    weights: str | Path | None = None,
    settings: str | Sequence[str] = (),
    image_size: int | None = None,
    device: str = "auto",
    progress: bool = True,
) -> list[Evaluation]:
    """Scores released weights, or a file's, on the held-out images of `data`."""
    variants = catalogue.select(targets, settings)
    if pretrained == (weights is not None):
        raise HarnessError("Say which weights to score: either --pretrained or --weights FILE.")

    runtime = choose_runtime(device, "fp32")
    files = [released(v) if weights is None else local(user_path(weights)) for v in variants]
    found = inspect(EMBEDDED_NAME if data is None else str(data), progress, labels)
    found.require_usable(training=False)
    rows = []
    for variant, file in zip(variants, files, strict=True):
        with naming(variant.name):
            score, view = score_weights(variant, file, found, image_size, runtime, progress)
        rows.append(
            Evaluation(
                variant=variant.name,
                weights=file.source,
                data=found.dataset.name,
                images=score.images,
                correct=score.correct,
                top1=score.top1,
                top5=score.top5,
                balanced_top1=score.balanced_top1,
                preprocessing=view,
            )
        )
    return rows
