"""Where and at what precision models run, and the description of that for records."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import get_args

import psutil
import torch

from ablations.errors import HarnessError, unknown_name
from harness.core.machine import Bench, Kernels, Machine, Mode, Precision
from harness.model import torch_settings
from harness.model.seeds import seed_all, seeded


@dataclass(frozen=True)
class Runtime:
    """A device that exists, and a precision that it supports."""

    device: torch.device
    precision: Precision
    kernels: Kernels = "stock"  # for training; timings are on stock kernels whatever this says

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def seed(self, seed: int) -> None:
        seed_all(seed, self.device)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    def synchronise(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize(self.device)

    def machine(self) -> Machine:
        return Machine(
            device="cuda" if self.on_gpu else "cpu",
            cpu=_cpu_name(),
            cores=psutil.cpu_count() or 1,
            gpu=torch.cuda.get_device_name(self.device) if self.on_gpu else None,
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
            seeded(seed, self.device),
            torch.cuda.device(self.device) if self.on_gpu else nullcontext(),
            torch.enable_grad(),
            torch_settings.restoring(),
        ):
            torch_settings.use_true_fp32()
            torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = True, False
            yield


def choose_runtime(device: str, precision: str, kernels: str = "auto") -> Runtime:
    """Checks the choices. The precision `auto` is bf16 where the device has instructions for it."""
    chosen = _device(device)
    if chosen.type == "cuda":
        has_bf16 = torch.cuda.get_device_capability(chosen) >= (8, 0)
    else:
        features = torch.cpu.get_capabilities()
        has_bf16 = bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    return Runtime(chosen, choose_precision(precision, has_bf16), choose_kernels(kernels, device))


def choose_kernels(kernels: str, device: str) -> Kernels:
    """`auto` takes the tuned kernels only where they have been timed and are faster.

    Those for the CPU need masked vector loads. Those for CUDA have not run on a GPU.
    """
    if kernels not in ("auto", *get_args(Kernels)):
        raise unknown_name("choice of kernels", kernels, ("auto", *get_args(Kernels)))
    proven = device == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return "tuned" if kernels == "tuned" or (kernels == "auto" and proven) else "stock"


def choose_precision(precision: str, has_bf16: bool) -> Precision:
    if precision not in ("auto", *get_args(Precision)):
        raise unknown_name("precision", precision, ("auto", *get_args(Precision)))
    if precision == "bf16" and not has_bf16:
        raise HarnessError("This device has no bf16 instructions. Use --precision fp32.")
    return "bf16" if has_bf16 and precision != "fp32" else "fp32"


def split_devices(devices: str) -> list[str]:
    """Returns a device for each worker. `cuda` is every GPU, or under torchrun its own."""
    if devices != "cuda":
        return [device.strip() for device in devices.split(",")]
    if torch.distributed.is_torchelastic_launched():
        return [f"cuda:{os.environ['LOCAL_RANK']}"]
    return _gpus() or [devices]


def _gpus() -> list[str]:
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())]


def _device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    gpus = _gpus()
    if name.startswith("cuda") and not gpus:
        raise HarnessError("torch finds no CUDA device on this machine. Use --device cpu.")
    if name not in ("cuda", *gpus):
        raise unknown_name("device", name, ["cpu", "cuda", *gpus])
    return torch.device("cuda:0" if name == "cuda" else name)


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
