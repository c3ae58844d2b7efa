"""Which devices a name stands for, and whether torch can use them."""

import logging
import os
import re
import warnings

import torch

from ablations.errors import HarnessError, unknown_name

log = logging.getLogger(__name__)

_BUILDS = "https://pytorch.org/get-started"


def find_devices(names: str) -> list[torch.device]:
    """Returns the devices of `auto`, or of a list with commas. Raises if one cannot be used."""
    if names == "auto":
        return _best()
    found = [device for name in names.split(",") for device in _named(name.strip())]
    if len({device.type for device in found}) > 1:
        raise HarnessError(f"--device {names} mixes kinds of device. Name one kind.")
    for device in found:
        if fault := _fault(device):
            raise HarnessError(f"{fault} Or use --device cpu.")
    return found


def has_bf16(device: torch.device) -> bool:
    """Returns whether the device has bf16 instructions that torch uses."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    listed = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return listed and torch.backends.mkldnn.is_available()


def _best() -> list[torch.device]:
    """Returns every CUDA GPU that works, else Apple's, else the CPU."""
    apple = [torch.device("mps")] * torch.backends.mps.is_available()
    faults = {device: _fault(device) for device in _gpus() or apple}
    usable = [device for device, fault in faults.items() if not fault]
    for fault in dict.fromkeys(filter(None, faults.values())):
        log.warning("%s Going on %s.", fault, "without it" if usable else "with the CPU")
    return usable or [torch.device("cpu")]


def _named(name: str) -> list[torch.device]:
    if name == "mps" and not torch.backends.mps.is_available():
        raise HarnessError("torch finds no Apple GPU on this machine. Use --device cpu.")
    if name in ("cpu", "mps"):
        return [torch.device(name)]
    every = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name.startswith("cuda") and not every:
        raise HarnessError("torch finds no CUDA device on this machine. Use --device cpu.")
    if name not in ("cuda", *every):
        raise unknown_name("device", name, ["auto", "cpu", "cuda", "mps", *every])
    return _gpus() if name == "cuda" else [torch.device(name)]


def _gpus() -> list[torch.device]:
    """Lists every CUDA GPU, or under torchrun the process's own."""
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    if not (gpus and torch.distributed.is_torchelastic_launched()):
        return gpus
    if (rank := int(os.environ["LOCAL_RANK"])) >= len(gpus):
        raise HarnessError(
            f"torchrun has started more processes than this machine has GPUs ({len(gpus)})."
            " Lower --nproc-per-node, or use --device cpu."
        )
    return [gpus[rank]]


def _fault(device: torch.device) -> str | None:
    """Returns why torch cannot use a device that it counts, and the cure."""
    try:
        with warnings.catch_warnings(action="ignore"):  # they say the same at length
            if device.type == "cuda":
                return _missing_kernels(device)
            torch.zeros(1, device=device)
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        reason = re.split(r"\.\s|\n", str(error).strip())[0]
        cure = "Update or restart the GPU's driver"
        if device.type == "cuda":
            cure += f", or install a torch for a CUDA older than {torch.version.cuda} ({_BUILDS})"
        return f"torch cannot use the GPU: {reason}. {cure}."
    return None


def _missing_kernels(gpu: torch.device) -> str | None:
    """Compiled kernels run within one generation, and those kept as PTX on all later ones."""
    has = torch.cuda.get_device_capability(gpu)
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not builds or any(  # ROCm has other names
        (int(major), int(minor)) <= has and (kind == "compute" or int(major) == has[0])
        for kind, major, minor in builds
    ):
        return None
    return (
        f"This torch has no kernels for the {torch.cuda.get_device_name(gpu)}, whose compute"
        f" capability is {has[0]}.{has[1]}. Install a build that has ({_BUILDS})."
    )
