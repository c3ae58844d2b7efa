"""Which device is taken, on machines that the tests make up."""

import pytest
import torch

from harness import HarnessError
from harness.model import devices, runtime
from harness.model.runtime import choose_kernels, choose_runtime

A100, T4, V100 = (8, 0), (7, 5), (7, 0)
OLD_DRIVER = RuntimeError(
    "The NVIDIA driver on your system is too old (found 11080). Please update"
)


@pytest.fixture
def gpus(monkeypatch):
    def install(*cards, apple=False):
        def capability(device):
            if isinstance(card := cards[device.index], Exception):
                raise card
            return card

        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "compute_120"])
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: apple)

    return install


def found(name="auto"):
    return list(map(str, devices.find_devices(name)))


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ((), ["cpu"]),
        ((A100, (8, 9), (13, 0)), ["cuda:0", "cuda:1", "cuda:2"]),
        ((V100, T4), ["cuda:1"]),
        (((9, 0),), ["cpu"]),  # kernels do not cross generations
    ],
)
def test_auto_takes_every_gpu_that_works(gpus, cards, expected):
    gpus(*cards)
    assert found() == expected


def test_auto_takes_apples_gpu_in_fp32_on_stock_kernels(gpus, monkeypatch):
    gpus(apple=True)
    assert found() == ["cpu"] or torch.backends.mps.is_built()  # where it cannot hold a tensor
    monkeypatch.setattr(devices, "_fault", lambda _: None)
    chosen = choose_runtime("auto", "auto")
    assert (chosen.machine().device, chosen.precision, chosen.kernels) == ("mps", "fp32", "stock")


@pytest.mark.parametrize(
    ("card", "words"),
    [(V100, "no kernels for the Tesla V100.*Install"), (OLD_DRIVER, "too old.*Update or restart")],
)
def test_a_gpu_that_cannot_be_used_is_named_with_its_cure(gpus, caplog, card, words):
    gpus(card)
    with pytest.raises(HarnessError, match=words) as refusal:
        found("cuda")
    assert found() == ["cpu"]
    cause = str(refusal.value).removesuffix(" Or use --device cpu.")
    assert caplog.messages == [f"{cause} Going on with the CPU."]


def test_bf16_is_the_default_only_if_every_gpu_has_it(gpus):
    gpus(A100, T4)
    assert [choose_runtime(name, "auto").precision for name in ("cuda:0", "auto")] == [
        "bf16",
        "fp32",
    ]
    with pytest.raises(HarnessError, match="mixes kinds"):
        found("cpu,cuda:0")


@pytest.mark.parametrize(("bf16", "onednn"), [(True, True), (True, False), (False, True)])
def test_arm_has_bf16_where_torch_can_use_it(monkeypatch, bf16, onednn):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"neon": True, "bf16": bf16})
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: onednn)
    assert devices.has_bf16(torch.device("cpu")) == (bf16 and onednn)


@pytest.mark.parametrize(("threads", "kernels"), [(1, "tuned"), (8, "stock")])
def test_tuned_kernels_are_not_the_default_without_their_threads(monkeypatch, threads, kernels):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr(runtime, "_has_openmp", lambda: False)
    assert choose_kernels("auto", "cpu") == kernels
