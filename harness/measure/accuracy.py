"""Scores a file of weights, on images that it is not known to have trained on."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ablations import protocols
from ablations.errors import HarnessError
from ablations.specs.variant import Variant
from harness.core.network import Network
from harness.core.preprocessing import Preprocessing
from harness.core.progress import task
from harness.data.batches import Batches, Shard
from harness.data.dataset import Dataset, Split
from harness.data.inspection import Inspection
from harness.measure.class_map import relabelled
from harness.measure.probe import probe_network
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
    """Returns the weights' score on the held-out images, and how those were prepared."""
    view = weights.for_variant(variant).preprocessing
    if view is None:
        view = Preprocessing()
        log.warning(
            "%s does not say how to prepare images; assuming ImageNet's way.", weights.source
        )
    size = protocols.protocol(
        "paper", image_size=image_size or view.image_size
    ).conditions.image_size
    view = view.model_copy(update={"image_size": size})
    network = _network(variant, weights, size)
    split = relabelled(_held_out(found, weights), found.dataset, weights, network.classes)
    batches = Batches(split, False, view, runtime.device, progress).in_order(_BATCH, Shard())
    with (
        runtime.session(seed=0),
        blaming(network),
        task(f"Scoring {variant.name}", progress) as advance,
    ):
        model = instantiate(network, runtime.device, weights=weights)
        shown = (advance(i * _BATCH / len(split)) or batch for i, batch in enumerate(batches))
        score = evaluate(model, shown, network.classes, runtime)
    if not math.isfinite(score.loss):
        raise HarnessError(
            f"{weights.source} gives outputs that are not finite, so it has no accuracy."
        )
    return score, view


def without_seen(dataset: Dataset, weights: Sequence[Weights]) -> Dataset:
    """Returns the data set without the held-out images that any of these weights trained on."""
    test = _unseen(dataset.test, weights)
    return dataset if len(test) == len(dataset.test) else replace(dataset, test=test)


def _unseen(split: Split, weights: Sequence[Weights]) -> Split:
    """Returns the images that none of these weights is known to have trained on."""
    seen, sources = np.zeros(len(split), bool), []
    for each in weights:
        if (its := np.isin(split.facts["pixels"], each.seen_images())).any():
            seen |= its
            sources.append(each.source)
    if not sources:
        return split
    names = " or ".join(dict.fromkeys(sources))
    if seen.all():
        raise HarnessError(
            f"{names} was trained on every one of these images, so none is left to score."
            " Give data with other held-out images."
        )
    log.info("Leaving out %d images that %s trained on.", seen.sum(), names)
    return split.take(~seen)


def _network(variant: Variant, weights: Weights, size: int) -> Network:
    """Returns the target's network, with a head of the size that the weights have."""
    if (saved := weights.provenance) is not None:
        network = Network.of(variant, saved.conditions, len(saved.classes))
        if not network.is_as_stored(saved.network) or (
            saved.probe and not saved.probe.agrees(probe_network(network))
        ):
            raise HarnessError(
                f"{weights.source} was trained as another network, or before an edit."
            )
        return network.model_copy(update={"image_size": size})
    paper = protocols.protocol("paper", image_size=size)
    network = Network.of(variant, paper.conditions, paper.classes)
    with blaming(network):
        return network.model_copy(update={"classes": head_size(weights, network)})


def _held_out(found: Inspection, weights: Weights) -> Split:
    """Returns the images to score: all of data with no split, less any that the weights saw."""
    if found.whole is None:
        return _unseen(found.dataset.test, [weights])
    if weights.provenance is None:
        log.info("The data has no held-out split, so all %d images are scored.", len(found.whole))
    return _unseen(found.whole, [weights])
