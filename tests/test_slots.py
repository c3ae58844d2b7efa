"""How many runs train at once, and that it changes no result."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import timm
import torch
from safetensors.torch import load_file
from torch import nn

import harness
from ablations import catalogue, protocols
from ablations.models import convnet
from harness.data import images
from harness.model.runtime import Runtime
from harness.store.results import Cost
from harness.sweep import machine, plan, slots
from tests.conftest import paint

GIB = 2**30
SMALL = Cost(params=10**6, macs=10**7, activations=10**5, stages=(), operators=(), uncounted=())
LARGE = SMALL.model_copy(update={"macs": 10**10, "activations": 3 * 10**6})  # about 5 GiB a run


@pytest.fixture
def planned(monkeypatch, little_data):
    """Plans on 16 cores with 32 GiB, of which `free` are."""
    variant, quick = catalogue.variant("convnext-step8"), protocols.protocol("quick")
    inputs = plan.training_inputs(variant, quick, little_data, "fp32", 0)
    monkeypatch.setattr(slots, "usable_cores", lambda: 16)
    monkeypatch.setattr(slots, "_host_bytes", lambda: 32 * GIB)
    monkeypatch.setattr(slots, "total_bytes", lambda _: 16 * GIB)

    def call(runs, jobs=None, cost=SMALL, names="cpu", kernels="tuned", free=32):
        memory = SimpleNamespace(available=free * GIB)
        monkeypatch.setattr(slots.psutil, "virtual_memory", lambda: memory)
        devices = list(map(torch.device, names.split(",")))
        runtime = Runtime(devices[0], "fp32", kernels)
        return slots.plan_slots([(inputs, cost)], runs, little_data, devices, runtime, jobs)

    return call


@pytest.mark.parametrize(
    ("runs", "cost", "expected"),
    [(1, SMALL, (1, 16)), (3, SMALL, (3, 5)), (50, SMALL, (16, 1)), (50, LARGE, (4, 4))],
)
def test_the_cores_are_shared_out_within_memory(planned, runs, cost, expected):
    found = planned(runs, cost=cost)
    assert (found.count, found.threads) == expected
    assert [planned(runs, jobs, cost).threads for jobs in (1, 2, 40)] == [found.threads] * 3
    crowded = planned(runs, cost=cost, free=2)
    assert (crowded.count, crowded.threads) == (1, found.threads)


def test_small_networks_share_a_gpu_and_large_ones_do_not(planned):
    def layout(**options):
        found = planned(50, names="cuda:0,cuda:1", **options).processes
        return [(process.device.index, process.slots) for process in found]

    assert layout(cost=LARGE) == [(0, 1), (1, 1)]
    assert layout(kernels="stock") == [(0, 1), (0, 1), (1, 1), (1, 1)]
    assert layout() == [(0, 4), (0, 4), (1, 4), (1, 4)]
    assert layout(jobs=3) == [(0, 2), (1, 1)]


def test_a_containers_limits_count(monkeypatch, tmp_path):
    monkeypatch.setattr(slots, "_CGROUP", tmp_path)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(slots.os, "process_cpu_count", lambda: 64)
    Path("cpu.max").write_text("max 100000\n")
    assert slots.usable_cores() == 64
    Path("cpu.max").write_text("250000 100000\n")
    Path("memory.max").write_text(f"{GIB}\n")
    assert (slots.usable_cores(), slots._host_bytes()) == (3, GIB)


def test_decoding_threads_are_shared_out_among_processes(monkeypatch):
    monkeypatch.setattr(images.os, "process_cpu_count", lambda: 64)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    assert images.decoding_threads() == 8


def test_resident_images_count_in_the_memory_check(brief, tiny, monkeypatch):
    monkeypatch.setattr(machine, "data_bytes", lambda *_: 2**50)
    with pytest.raises(harness.HarnessError, match="with its data, needs at least"):
        harness.run(tiny, wandb=False)


@pytest.mark.parametrize(
    ("owner", "name"),
    [(convnet.LayerScale, "forward"), (nn.ReLU, "forward"), (timm.layers.DropPath, "forward")],
)
def test_a_patched_model_trains_where_the_patch_is(brief, monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda _, x: x.tanh())
    with pytest.raises(harness.HarnessError, match="a worker would not see"):
        harness.run("resnet50", settings=["depths=[1,1,1,1]"], seeds=2, jobs=2, wandb=False)


@pytest.mark.slow
def test_jobs_change_no_result_and_hide_the_shared_speed(brief, monkeypatch):
    monkeypatch.setattr(slots, "usable_cores", lambda: 2)
    photos = paint("photos", {f"{s}/{c}": 20 for s in ("train", "val") for c in ("red", "blue")})
    options = {"data": photos, "protocol": "quick", "batch_size": 8, "seeds": 2, "tune": False}
    options |= {"settings": ["depths=[1,1,1,1]"], "device": "cpu", "wandb": False}
    alone = harness.run("convnext-step4", jobs=1, results="alone", **options).runs
    # Workers get the command's list of files, and so miss one that comes later.
    time_rows = machine.ThisMachine.time
    monkeypatch.setattr(
        machine.ThisMachine,
        "time",
        lambda *arguments: paint("photos", {"train/green": 1}) and time_rows(*arguments),
    )
    together = harness.run("convnext-step4", jobs=2, results="together", **options).runs
    for one, other in zip(alone, together, strict=True):
        torch.testing.assert_close(load_file(one.weights), load_file(other.weights), rtol=0, atol=0)
        assert (one.train_images_per_s > 0, other.train_images_per_s) == (True, None)


@pytest.mark.slow
def test_a_model_that_only_this_program_knows_trains_here(brief, little_npz):
    @timm.models.register_model
    def only_here(**options):
        return timm.models.ResNet(timm.models.resnet.BasicBlock, (1, 1, 1, 1), num_classes=10)

    options = {"data": little_npz, "protocol": "quick", "epochs": 1, "tune": False}
    runs = harness.run("timm:only_here", seeds=2, jobs=2, wandb=False, **options).runs
    assert [run.status for run in runs] == ["ok", "ok"]


@pytest.mark.slow
def test_a_worker_passes_on_a_network_that_the_caller_has_set_up(brief, little_npz, monkeypatch):
    """The worker's start-up also prints, which is no answer."""
    Path("sitecustomize.py").write_text("print('hello', flush=True)")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setitem(timm.layers.create_act._ACT_LAYER_DEFAULT, "relu", nn.SiLU)
    options = {"data": little_npz, "protocol": "quick", "epochs": 1, "tune": False, "seeds": 2}
    options |= {"settings": ["act_layer=relu"], "kernels": "stock", "wandb": False}
    monkeypatch.setattr(slots, "usable_cores", lambda: 1)
    alone, together = (
        harness.run("timm:test_resnet", jobs=jobs, results=str(jobs), **options).runs[0]
        for jobs in (1, 2)
    )
    torch.testing.assert_close(load_file(alone.weights), load_file(together.weights))
