"""Tries the tuned kernels before a run, on twins of its model so that the model keeps no trace.

The twins are built anew from one seed, so every run of a row, resumed or not, tries the same thing.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import chain

from torch import nn

from harness.accelerate import accelerate, discard, tally
from harness.accelerate.check import TOLERANCES, Recording, errors, shake
from harness.core.inputs import TrainingInputs
from harness.core.machine import Speedup
from harness.model.freezing import train_mode
from harness.model.networks import instantiate
from harness.model.runtime import Runtime
from harness.model.seeds import seeded
lazy from harness.accelerate.cpu.tune import fuses_with_neighbours

_PIXELS = 16 * 32**2  # of the trial's batch: enough for BatchNorm on a last map of 1 x 1
_FEWEST_IMAGES = 4

type TrainingPass = Callable[[nn.Module, int], object]
"""Runs a model forward and backward, on so many random images."""


def objection(
    speedups: Collection[Speedup],
    model: nn.Module,
    inputs: TrainingInputs,
    runtime: Runtime,
    run: TrainingPass,
) -> str | None:
    """Returns why the model must train on stock kernels, or None if the tuned ones agree."""

    def record(reference: Recording | None) -> Recording:
        with twin_of(model, inputs, runtime) as twin:
            if _layers(twin) != _layers(model):
                raise ValueError("it has other layers each time that it is built")
            shake(twin)
            recording = Recording(
                twin, lambda module: runtime.on_gpu or not fuses_with_neighbours(module), reference
            )
            accelerate(twin, speedups if reference else ())
            run(twin, trial_images(inputs))
            recording.finish()
        return recording

    calls = tally.calls()
    try:
        stock = record(None)
        tuned = record(stock)
    except Exception as error:  # a fault of the model's own shows again when it trains
        reason = " ".join(str(error).split())[:200]
        return f"The tuned kernels could not be checked ({type(error).__name__}: {reason})"
    if tally.calls() == calls:
        return "No tuned kernel fits this model's layers"
    for name, error_share in errors(stock, tuned, TOLERANCES[runtime.precision]):
        if not error_share <= 1:  # or is NaN
            return f"The tuned kernels differ from stock in {name}"
    return None


def trial_images(inputs: TrainingInputs) -> int:
    return max(min(_FEWEST_IMAGES, inputs.device_batch), _PIXELS // inputs.network.image_size**2)


@contextmanager
def twin_of(model: nn.Module, inputs: TrainingInputs, runtime: Runtime) -> Iterator[nn.Module]:
    """Builds the run's model again, and afterwards puts back every random generator."""
    with seeded(0, runtime.device):
        twin = instantiate(inputs.network, runtime.device, inputs.recipe)
        if _tensors(twin) & _tensors(model):
            raise ValueError("every model that is built shares weights with the last")
        try:
            yield train_mode(twin)
        finally:
            discard(twin)
            twin.zero_grad()


def _layers(model: nn.Module) -> list[tuple[str, str]]:
    """Lists the modules, with their classes by name: each build defines a user's classes anew."""
    return [(name, type(module).__name__) for name, module in model.named_modules()]


def _tensors(model: nn.Module) -> set[int]:
    return set(map(id, chain(model.parameters(), model.buffers())))
