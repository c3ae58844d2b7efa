"""Classifies image files. They are decoded, prepared and scored as `eval` does."""

import itertools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from ablations.errors import HarnessError
from harness.core.preprocessing import Preprocessing
from harness.core.progress import task
from harness.data.images import Files, decoding_threads
from harness.data.sources.names import is_image
from harness.data.sources.tree import DiskFolder
from harness.deploy.modules import normalised
from harness.deploy.restore import Trained
from harness.model.networks import blaming, instantiate
from harness.model.runtime import Runtime

# 20 images of 224 px on a CPU: below 16, torch may take a slower kernel for 1x1 convolutions.
_PIXELS_AT_ONCE = {"cpu": 2**20, "cuda": 2**22, "mps": 2**22}

type Pixels = NDArray[np.uint8]


class Answer(NamedTuple):
    """The likeliest class of one image, or why there is none."""

    label: str | None = None
    probability: float | None = None
    error: str | None = None


def image_files(places: Sequence[Path]) -> list[str]:
    """Lists the files that are named, and the images at any depth of the folders."""
    files = []
    for place in places:
        if place.is_dir():
            if not (found := list(filter(is_image, DiskFolder(str(place)).walk()))):
                raise HarnessError(f"There is no image in {place}.")
            files += found
        elif place.exists():
            files.append(str(place))
        else:
            raise HarnessError(f"There is no file or folder {place}.")
    if not files:
        raise HarnessError("Name at least one image, or a folder of them.")
    return files


def classify(
    trained: Trained, files: Sequence[str], runtime: Runtime, progress: bool
) -> list[Answer]:
    """Returns an answer for each file. Threads decode the next batches meanwhile."""
    view, threads = trained.preprocessing, decoding_threads()
    size = max(1, _PIXELS_AT_ONCE[runtime.device.type] // view.image_size**2)
    answers: list[Answer] = []
    with (
        runtime.session(seed=0),
        blaming(trained.network),
        ThreadPoolExecutor(threads) as pool,
        task("Classifying", progress) as advance,
    ):
        read = partial(_pixels, Files(files, ""), view)
        decoded = pool.map(read, range(len(files)), buffersize=2 * max(size, threads))
        model = instantiate(trained.network, runtime.device, weights=trained.weights).eval()
        for batch in itertools.batched(decoded, size, strict=False):
            readable = [each for each in batch if not isinstance(each, Answer)]
            scored = _score(model, readable, trained, runtime.device)
            answers += [each if isinstance(each, Answer) else next(scored) for each in batch]
            advance(len(answers) / len(files))
    return answers


def _pixels(files: Files, view: Preprocessing, index: int) -> Pixels | Answer:
    try:
        return np.asarray(view.fit(files.open(index)))
    except HarnessError as error:
        return Answer(error=str(error))


def _score(
    model: nn.Module, images: list[Pixels], trained: Trained, device: torch.device
) -> Iterator[Answer]:
    with torch.no_grad():
        pixels = torch.from_numpy(np.stack(images)).to(device)
        logits = model(normalised(pixels, trained.preprocessing))
        outputs, shares = logits.argmax(dim=1), logits.softmax(dim=1).amax(dim=1)
    for output, share in zip(outputs.tolist(), shares.tolist(), strict=True):
        if math.isfinite(share):
            yield Answer(trained.classes[output], share)
        else:
            yield Answer(error=f"{trained.weights.source} gives outputs that are not finite.")
