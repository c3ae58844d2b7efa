"""The hardware and the settings that a speed holds for."""

from typing import Literal, Self

from pydantic import (
    PositiveInt,
)

from ablations.specs.base import Frozen

Precision = Literal["fp32", "bf16"]

DeviceKind = Literal["cpu", "cuda", "mps"]

Kernels = Literal["stock", "tuned"]

InferenceRuntime = Literal["eager", "compile", "aot"]

Speedup = Literal["numba", "triton", "compiled", "graph"]


class Machine(Frozen):
    """The hardware and the library that set a speed. It names no host."""

    device: DeviceKind
    cpu: str
    cores: PositiveInt
    gpu: str | None = None
    torch: str


class Mode(Frozen):
    """The settings under which a speed holds."""

    precision: Precision
    layout: Literal["channels_last"]
    tf32: bool
    threads: PositiveInt
    kernels: Kernels
    runtime: InferenceRuntime = "eager"


class Bench(Frozen):
    """Two throughputs compare only if they were timed on the same bench."""

    machine: Machine
    mode: Mode
    batch_size: PositiveInt

    def on(self, runtime: InferenceRuntime) -> Self:
        """Returns the same bench with another runtime."""
        return self.model_copy(update={"mode": self.mode.model_copy(update={"runtime": runtime})})
