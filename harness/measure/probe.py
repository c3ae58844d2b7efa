"""Probes what code does, on seeded inputs and on the CPU.

Stored records hold these numbers. A change to how they are found would orphan them all.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ablations.models.from_file import loaded_code
from ablations.specs.recipe import Recipe
from harness.core.inputs import TrainingInputs
from harness.core.network import Network
from harness.core.preprocessing import Preprocessing
from harness.core.probe import Probe
from harness.data.dataset import Dataset, Split
from harness.model.build import build_network
from harness.model.networks import blaming
from harness.model.runtime import Runtime
from harness.train.loop import fit
from harness.train.optimizer import make_optimizer

_CPU = Runtime(torch.device("cpu"), "fp32")
_BUILT_IN_SIDE = 96  # enough for every stage to have a map, and for windows to shift
_IMAGES = 8


def probe_network(network: Network) -> Probe:
    """Sums up a network's outputs, when it is scored and when it trains, and its gradients."""
    with _probing(network, None) as (model, images):
        for parameter in model.parameters():  # a bias or a scale of zero would hide a branch
            if parameter.ndim == 1:
                parameter.data += 0.1 * _wave(parameter)
        trained = _in_training(model, network)(images)
        if trained.requires_grad:
            trained.backward(_wave(trained))
        gradients = [each.grad for each in model.parameters() if each.grad is not None]
        with torch.no_grad():
            scored = model.eval()(images)  # with the statistics that training has left
    code = loaded_code() if network.has_user_code else ()
    return Probe(code=tuple(code)) + _summary(network, [scored], [trained], gradients)


def probe_start(network: Network, recipe: Recipe) -> Probe:
    """Sums up what a recipe does to a network: its first weights, drop path and weight decay."""
    with _probing(network, recipe) as (model, images), torch.no_grad():
        weights = list(model.parameters())
        found = _summary(network, weights, [_in_training(model, network)(images)])
        for parameter in weights:
            parameter.copy_(_wave(parameter)).grad = torch.zeros_like(parameter)
        make_optimizer(model, recipe.model_copy(update={"learning_rate": 1.0})).step()
        return found + _summary(network, (each - _wave(each) for each in weights))


def probe_loop(inputs: TrainingInputs, data: Dataset, view: Preprocessing) -> Probe:
    """Sums up a few real steps of a toy model, from decoding the images to the optimizer."""
    batch = max(2, min(_IMAGES, len(data.train)) // 2)
    few = replace(data, train=_spread(data.train), test=_spread(data.test))
    sizes = {"epochs": 3, "batch_size": batch, "device_batch": batch}
    small = inputs.model_copy(
        update={
            "recipe": inputs.recipe.model_copy(update=sizes | {"learning_rate": 0.02}),
            "data": inputs.data.model_copy(update={"train_images": len(few.train)}),
        }
    )

    def toy() -> nn.Module:
        layers = [nn.AdaptiveAvgPool2d(8), nn.Conv2d(3, 8, 2, 2, bias=False), nn.BatchNorm2d(8)]
        head = [nn.Flatten(), nn.Linear(128, inputs.network.classes)]
        return nn.Sequential(*layers, nn.Tanh(), *head)

    result, _ = fit(toy, small.at_seed(0), few, _CPU, view)
    losses = (loss for epoch in result.epochs for loss in (epoch.train_loss, epoch.test_loss))
    return Probe(rough=tuple(round(math.log1p(loss), 6) for loss in losses))


def _spread(split: Split) -> Split:
    return split.take(slice(0, None, max(1, len(split) // _IMAGES))).take(slice(_IMAGES))


@contextmanager
def _probing(network: Network, recipe: Recipe | None) -> Iterator[tuple[nn.Module, Tensor]]:
    """Yields the model and a batch: in fp64 if it is built in, as others may not allow."""
    with blaming(network), _CPU.session(seed=0):
        if network.built_in:
            side = min(network.image_size, _BUILT_IN_SIDE)
            fits = getattr(network.model, "patch_size", 4) <= 16
            network = network.model_copy(update={"image_size": side} if fits else {})
            torch.set_default_dtype(torch.float64)
        model = build_network(network, recipe).eval()
        count = 8 if network.image_size <= 48 else 3  # BatchNorm on few values magnifies rounding
        images = torch.rand(count, 3, network.image_size, network.image_size) * 4 - 2
        if any(map(nn.parameter.is_lazy, model.parameters())):
            model(images)
        yield model, images


def _in_training(model: nn.Module, network: Network) -> nn.Module:
    """In fp32, a small batch's own statistics would blow rounding up into a difference."""
    for module in model.train().modules():
        if isinstance(module, _BatchNorm) and not network.built_in:
            module.eval()
    return model


def _wave(like: Tensor, phase: int = 0) -> Tensor:
    """Returns fixed values of the same shape, which are the same on every machine."""
    angles = torch.arange(like.numel(), dtype=torch.float64) * 2.399963 + phase
    return angles.cos().to(like.dtype).view(like.shape)


def _summary(network: Network, *groups: Iterable[Tensor]) -> Probe:
    """Gives two numbers for each group: the log of its size, and its direction."""
    values: list[float] = []
    for group in groups:
        squares = along = 0.0
        for number, tensor in enumerate(group):
            flat = tensor.detach().double().flatten().nan_to_num(0, 0, 0)
            squares += float(flat @ flat)
            along += float(flat @ _wave(flat, number))
        values += [math.log(squares) / 2, along / squares**0.5] if squares else [0.0, 0.0]
    if network.built_in:
        return Probe(precise=tuple(round(value, 9) for value in values))
    return Probe(rough=tuple(round(value, 6) for value in values))
