"""Scores a file of weights: the network that it fits, its view of an image, and its classes."""

import logging
import math
from dataclasses import replace

import numpy as np
from timm.data import ImageNetInfo

from ablations import protocols
from ablations.errors import HarnessError
from ablations.specs.variant import Variant
from harness.core.network import Network
from harness.core.preprocessing import Preprocessing
from harness.core.progress import task
from harness.data.batches import Batches, Shard
from harness.data.dataset import Split
from harness.data.inspection import Inspection
from harness.model.loading import head_size
from harness.model.networks import blaming, instantiate
from harness.model.runtime import Runtime
from harness.model.weights import Weights
from harness.train.evaluate import Score, evaluate

log = logging.getLogger(__name__)

_BATCH = 8


def score_weights(
    variant: Variant,
    weights: Weights,
    found: Inspection,
    image_size: int | None,
    runtime: Runtime,
    progress: bool,
) -> tuple[Score, Preprocessing]:
    view = weights.preprocessing
    if view is None:
        view = Preprocessing()
        log.warning(
            "%s does not say how to prepare images; assuming ImageNet's way.", weights.source
        )
    size = protocols.protocol(
        "paper", image_size=image_size or view.image_size
    ).conditions.image_size
    view = view.model_copy(update={"image_size": size})
    network, known = _network(variant, weights, found, size)
    split = _relabelled(_held_out(found, weights), found.dataset.classes, known, weights)
    batches = Batches(split, False, view, runtime.device, progress).in_order(_BATCH, Shard())
    with (
        runtime.session(seed=0),
        blaming(network),
        task(f"Scoring {variant.name}", progress) as advance,
    ):
        model = instantiate(network, runtime.device, weights=weights)
        shown = (advance(i * _BATCH / len(split)) or batch for i, batch in enumerate(batches))
        score = evaluate(model, shown, network.classes, runtime.device)
    if not math.isfinite(score.loss):
        raise HarnessError(
            f"{weights.source} gives outputs that are not finite, so it has no accuracy."
        )
    return score, view


def _network(
    variant: Variant, weights: Weights, found: Inspection, size: int
) -> tuple[Network, tuple[str, ...]]:
    """It is built from the target, never from the file. With it come the names of its outputs."""
    if (saved := weights.provenance) is not None:
        network = Network.of(variant, saved.conditions, len(saved.classes))
        if not saved.is_of(network):
            raise HarnessError(
                f"{weights.source} was trained as another network, or before an edit."
            )
        # The very same data has the same labels, even if its classes have been renamed since.
        known = found.dataset.classes if saved.data == found.dataset.info else saved.classes
        return network.model_copy(update={"image_size": size}), known
    paper = protocols.protocol("paper", image_size=size)
    network = Network.of(variant, paper.conditions, paper.classes)
    with blaming(network):
        outputs = head_size(weights, network) or paper.classes
    network = network.model_copy(update={"classes": outputs})
    classes = found.dataset.classes
    # ImageNet's heads are also known by synset, whatever names their configuration gives.
    if len(weights.classes) == outputs and (
        outputs != 1000 or set(classes) <= set(weights.classes)
    ):
        return network, weights.classes
    for subset, count in {
        "imagenet-1k": 1000,
        "imagenet-12k": 11821,
        "imagenet-22k": 21841,
    }.items():
        if outputs == count:
            return network, tuple(ImageNetInfo(subset).label_names())
    if outputs != len(classes):
        raise HarnessError(
            f"{weights.source} has {outputs} unnamed outputs for {len(classes)} classes."
        )
    log.warning("%s names no classes; assuming the data's order.", weights.source)
    return network, classes


def _held_out(found: Inspection, weights: Weights) -> Split:
    """Data with no split is scored whole, less any image that these weights have seen."""
    split = found.dataset.test if found.whole is None else found.whole
    if weights.provenance is None:
        if found.whole is not None:
            log.info("The data has no held-out split, so all %d images are scored.", len(split))
        return split
    seen = weights.provenance.training_images()
    unseen = split.take(~np.isin(split.facts["pixels"], seen))
    if not len(unseen):
        raise HarnessError(f"{weights.source} was trained on every one of these images.")
    if len(unseen) < len(split):
        log.info("Leaving out %d images that these weights trained on.", len(split) - len(unseen))
    return unseen


def _relabelled(
    split: Split, names: tuple[str, ...], known: tuple[str, ...], weights: Weights
) -> Split:
    """Labels as the head numbers them. The model still chooses among all classes."""
    outputs = {name: output for output, name in enumerate(known)}
    if strangers := [
        names[label] for label in np.unique(split.labels) if names[label] not in outputs
    ]:
        raise HarnessError(
            f"{weights.source} does not know the class {strangers[0]!r}"
            f"{f', nor {len(strangers) - 1} others' if len(strangers) > 1 else ''}."
            f" Its classes have names such as {known[0]!r}. Give --data with those names, or"
            " fine-tune with `harness run --pretrained`."
        )
    return replace(split, labels=np.array([outputs.get(name, -1) for name in names])[split.labels])
