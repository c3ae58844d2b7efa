import json
import shutil
from pathlib import Path

import pytest
import torch

import harness
from harness.core.inputs import SpeedInputs
from harness.deploy import runtimes
from harness.store.folder import DEFAULT_RESULTS, Store
from harness.store.records import SpeedRecord
from tests.conftest import ROOT

BRANCHING = """
from torch import nn

class Net(nn.Linear):
    def __init__(self, num_classes):
        super().__init__(3, num_classes)

    def forward(self, x):
        return super().forward(x.mean((2, 3)) if x.sum() > 0 else x.amax((2, 3)))
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
@pytest.mark.parametrize("runtime", ["compile", "aot"])
def test_a_runtime_times_what_it_can_and_names_the_rest(brief, tiny, cli, runtime):
    Path("branching.py").write_text(BRANCHING)
    words = ("--runtime", runtime, "--batch-size", 2, "--device", "cpu", "--json")
    status, out, err = cli("bench", "branching.py:Net", tiny, *words)
    failed, timed = json.loads(out)
    assert (status, failed["status"], failed["images_per_s"]) == (1, "failed", None)
    assert f"branching.py:Net at 32 px on {runtime}: " in err
    assert (timed["status"], timed["runtime"], timed["step_images_per_s"]) == ("ok", runtime, None)
    (record,) = Store(DEFAULT_RESULTS).scan(SpeedRecord)
    assert record.inputs.bench.mode.runtime == runtime
    assert timed["images_per_s"] == 2 / record.result.inference.median_s
    assert timed["latency_ms"] == 1000 * record.result.latency.median_s


def test_a_runtime_that_drops_a_branch_is_caught_and_not_stored(brief, monkeypatch, cli):
    def without_branches(model, example):
        for name, module in model.named_modules():
            if name.endswith("bn2"):  # whose scale timm starts at zero
                module.register_forward_hook(lambda _, __, output: 0 * output)
        return model

    monkeypatch.setitem(runtimes.COMPILERS, "aot", without_branches)
    words = ("--runtime", "aot", "--batch-size", 2, "--precision", "fp32")
    status, out, err = cli("bench", "timm:test_resnet", *words)
    assert (status, "(failed)" in out) == (1, True)
    assert "differs from eager torch" in err
    assert not Store(DEFAULT_RESULTS).scan(SpeedRecord)


def test_each_runtime_is_its_own_series_and_tables_use_eager(brief, tiny, monkeypatch):
    monkeypatch.setitem(runtimes.COMPILERS, "aot", lambda model, example: model)
    (run,) = harness.run(tiny, epochs=1, kernels="stock", wandb=False).runs
    eager, aot = harness.bench(tiny, runtime="eager,aot")
    assert (eager.reused, aot.reused, aot.bench.mode.runtime) == (True, False, "aot")
    assert harness.bench(tiny, runtime=["aot"]) == [aot.model_copy(update={"reused": True})]
    assert harness.table().images_per_s.tolist() == [run.images_per_s] != [aot.images_per_s]
    assert harness.runs()[0].images_per_s == eager.images_per_s


def test_stored_timings_keep_their_keys():
    paths = list((ROOT / "results" / "reference" / "speed").glob("*.json"))
    assert paths
    for path in paths:
        inputs = SpeedInputs.model_validate_json(json.dumps(json.loads(path.read_text())["inputs"]))
        assert path.name.startswith(inputs.key)


def test_compiling_that_is_turned_off_does_not_pass_as_compiled(brief, tiny):
    with torch.compiler.set_stance("force_eager"):
        (row,) = harness.bench(tiny, runtime="compile", batch_size=2)
    assert (row.status, row.images_per_s) == ("failed", None)


def test_a_list_of_sizes_gives_a_row_for_each(brief, tiny, cli):
    rows = json.loads(cli("profile", tiny, "--image-size", "32,64", "--json")[1])
    by_hand = [(size, (size // 4) ** 2 * 48 * 8 + 32 * 1000) for size in (32, 64)]
    assert [(row["image_size"], row["macs"]) for row in rows] == by_hand
    out = cli("profile", tiny, "--image-size", "32,64")[1]
    assert out.index("32 px") < out.index("56,576") < out.index("64 px") < out.index("130,304")

    small, large = harness.bench(tiny, image_size=[32, 64], batch_size=2)
    assert (small.variant, large.variant, large.image_size) == (tiny, tiny, 64)
    assert large.inference_peak_bytes > 3 * small.inference_peak_bytes
    assert len({record.sitting for record in Store(DEFAULT_RESULTS).scan(SpeedRecord)}) == 1
    assert f"{tiny} at 64 px" in cli("bench", tiny, "--image-size", "32,64", "--batch-size", 2)[1]


def test_an_unknown_runtime_or_size_is_named(tiny, cli):
    assert "Unknown runtime 'onnx'" in cli("bench", tiny, "--runtime", "eager,onnx")[2]
    assert cli("bench", tiny, "--image-size", "32,big")[0] == 2
