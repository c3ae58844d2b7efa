"""Speed, applied to a plain model from outside. Parameters and results stay what they were."""

import logging
from collections.abc import Collection

from torch import nn

from harness.accelerate.forward import TunedForward
from harness.core.inputs import TrainingInputs
from harness.core.machine import Speedup
from harness.model.runtime import Runtime
lazy from harness.accelerate.cpu.tune import tune
lazy from harness.accelerate.cuda.blocks import compile_blocks
lazy from harness.accelerate.cuda.depthwise import DepthwiseConv2d, covers

log = logging.getLogger(__name__)

_MICRO_BATCHES_TO_REPAY_COMPILING = 5000


def choose_speedups(
    model: nn.Module, inputs: TrainingInputs, runtime: Runtime, processes: int = 1
) -> tuple[Speedup, ...]:
    """Returns the speed-ups to try. It looks at no clock, so a resumed run takes the same path."""
    if runtime.kernels == "stock":
        return ()
    if not runtime.on_gpu:
        return ("numba",)

    built_in = inputs.network.built_in
    if not built_in:
        log.info("This model is neither compiled nor captured: a replay would skip its Python.")
    micro_batches = (
        inputs.epochs * inputs.steps_per_epoch * inputs.batch_size // inputs.device_batch
    )
    applies: dict[Speedup, bool] = {
        "triton": any(map(covers, model.modules())),
        "compiled": built_in and micro_batches >= _MICRO_BATCHES_TO_REPAY_COMPILING * processes,
        "graph": built_in and processes == 1,
    }
    return tuple(name for name in applies if applies[name])


def accelerate(model: nn.Module, speedups: Collection[Speedup]) -> None:
    """Applies the speed-ups in place, but for the graph, which is of a whole micro-batch."""
    if "numba" in speedups:
        tune(model)
    if "triton" in speedups:
        for module in filter(covers, model.modules()):
            module.__class__ = DepthwiseConv2d
    if "compiled" in speedups:
        compile_blocks(model)


def discard(model: nn.Module) -> None:
    """Frees a model that will not run again: each replaced `forward` is a reference cycle."""
    for module in model.modules():
        if type(vars(module).get("forward")) is TunedForward:
            del module.forward
