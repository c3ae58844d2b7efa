"""Where and at what precision models run, and the description of that for records."""

import ctypes
import ctypes.util
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import cast, get_args

import psutil
import torch

from ablations.errors import HarnessError, unknown_name
from harness.core.machine import Bench, DeviceKind, Kernels, Machine, Mode, Precision
from harness.model import torch_settings
from harness.model.devices import find_devices, has_bf16
from harness.model.seeds import seed_all, seeded
from harness.model.streams import Stream


@dataclass(frozen=True)
class Runtime:
    """A device that works, and a precision that it supports."""

    device: torch.device
    precision: Precision
    kernels: Kernels = "stock"  # for training; timings are on stock kernels whatever this says
    shared: bool = False  # whether other runs train on the device at the same time
    stream: Stream | None = None  # if some of them are in this process
    # What the checks of speed-ups have found here, so that a row's runs need only one.
    objections: dict[str, str | None] = field(default_factory=dict, compare=False)

    @property
    def on_gpu(self) -> bool:
        """Whether the device is a CUDA GPU."""
        return self.device.type == "cuda"

    def seed(self, seed: int) -> None:
        seed_all(seed, self.device)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    def synchronise(self) -> None:
        """Waits for the work that is queued."""
        if self.stream:
            self.stream.synchronise()
        elif self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)

    def machine(self) -> Machine:
        apple = "Apple GPU" if self.device.type == "mps" else None
        return Machine(
            device=cast(DeviceKind, self.device.type),
            cpu=_cpu_name(),
            cores=psutil.cpu_count() or 1,
            gpu=torch.cuda.get_device_name(self.device) if self.on_gpu else apple,
            torch=str(torch.__version__),
        )

    def mode(self, kernels: Kernels) -> Mode:
        """Describes what holds inside `session`."""
        return Mode(
            precision=self.precision,
            layout="channels_last",
            tf32=False,
            threads=torch.get_num_threads(),
            kernels=kernels,
        )

    def bench(self, batch_size: int) -> Bench:
        return Bench(machine=self.machine(), mode=self.mode("stock"), batch_size=batch_size)

    @contextmanager
    def session(self, seed: int) -> Iterator[None]:
        """Seeds all generators and fixes torch's settings. The caller gets theirs back after."""
        _keep_freed_memory()
        with (
            self.stream.current() if self.stream else nullcontext(),
            seeded(seed, self.device),
            torch.cuda.device(self.device) if self.on_gpu else nullcontext(),
            torch.enable_grad(),
            torch_settings.restoring(),
            torch_settings.without_triton() if self.on_gpu else nullcontext(),
        ):
            torch_settings.use_true_fp32()
            torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = True, False
            yield


def choose_runtime(device: str, precision: str, kernels: str = "auto") -> Runtime:
    """Checks the choices, and returns the runtime of the first device that `device` stands for."""
    return runtime_for(find_devices(device), precision, kernels)


def runtime_for(devices: list[torch.device], precision: str, kernels: str) -> Runtime:
    """Returns the first device's runtime. The precision `auto` is bf16 if they all have it."""
    chosen = choose_precision(precision, all(map(has_bf16, devices)))
    return Runtime(devices[0], chosen, choose_kernels(kernels, devices[0].type))


def choose_kernels(kernels: str, device: str, threads: int | None = None) -> Kernels:
    """Returns the kernels to train on. `auto` takes the tuned ones where they have proved faster.

    Those for the CPU need masked vector loads, and either one thread or a share in torch's.
    """
    if kernels not in ("auto", *get_args(Kernels)):
        raise unknown_name("choice of kernels", kernels, ("auto", *get_args(Kernels)))
    if kernels == "stock" or device == "mps":
        return "stock"
    proven = (
        device == "cpu"
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and ((threads or torch.get_num_threads()) == 1 or _has_openmp())
    )
    return "tuned" if kernels == "tuned" or proven else "stock"


def _has_openmp() -> bool:
    return sys.platform == "linux" and ctypes.util.find_library("gomp") is not None


def choose_precision(precision: str, bf16: bool) -> Precision:
    if precision not in ("auto", *get_args(Precision)):
        raise unknown_name("precision", precision, ("auto", *get_args(Precision)))
    if precision == "bf16" and not bf16:
        raise HarnessError("This device has no bf16 instructions. Use --precision fp32.")
    return "bf16" if bf16 and precision != "fp32" else "fp32"


def _cpu_name() -> str:
    # Virtual machines often give one name to several generations; the instructions tell them apart.
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"


def _keep_freed_memory() -> None:
    """Stops glibc from handing freed tensors back to the system between steps.

    It decides that from the history of the process, and faulting the pages in again can double the
    time of a step. A model's speed would then depend on which model was timed before it.
    """
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(m_trim_threshold, 2**31 - 1)
        libc.mallopt(m_mmap_threshold, 32 * 2**20)
