"""timm's models and users' own as targets."""

import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from torch.utils.flop_counter import FlopCounterMode

import harness
from ablations import catalogue
from harness import HarnessError
from tests.conftest import TINY_MODEL

TIMM_MODELS = [
    "resnet18",
    "resnext50_32x4d",
    "seresnet33ts",
    "densenet121",
    "efficientnet_b0",
    "tf_efficientnetv2_b0",
    "mobilenetv3_small_100",
    "regnety_004",
    "ghostnet_100",
    "repvgg_a0",
    "nf_regnet_b0",
    "hrnet_w18_small",
    "convnextv2_atto",
    "inception_next_atto",
    "poolformer_s12",
    "mixer_s32_224",
    "gmlp_ti16_224",
    "vit_tiny_patch16_224",
    "deit_tiny_distilled_patch16_224",
    "cait_xxs24_224",
    "xcit_nano_12_p16_224",
    "pit_ti_224",
    "pvt_v2_b0",
    "swinv2_cr_tiny_224",
    "maxvit_rmlp_pico_rw_256",
    "coatnet_nano_rw_224",
    "levit_128s",
    "mobilevit_xxs",
    "edgenext_xx_small",
    "mobileone_s0",
    "eva02_tiny_patch14_224",
    "halonet26t",
]


@pytest.mark.parametrize("name", TIMM_MODELS)
@pytest.mark.slow
def test_timm_macs_are_torchs_count_on_the_meta_device(name):
    model = timm.create_model(name, num_classes=1000).eval()
    size = model.pretrained_cfg["input_size"][-1]
    with FlopCounterMode(display=False) as counter:
        model.to("meta")(torch.zeros(1, 3, size, size, device="meta"))
    (row,) = harness.profile(f"timm:{name}", image_size=size)
    assert (row.macs, row.uncounted) == (counter.get_total_flops() // 2, ())
    assert sum(part.macs for part in row.operators if part.name != "other") == row.macs


def run(*targets, **options):
    return harness.run(
        *targets, **{"epochs": 1, "batch_size": 32, "tune": False, "wandb": False} | options
    ).runs


def test_a_timm_model_trains_at_the_protocols_size_and_says_it_is_unscaled(brief):
    (row,) = run("timm:vit_tiny_patch16_224", settings=["depth=1"])
    assert (row.variant, row.status) == ("timm:vit_tiny_patch16_224[depth=1]", "ok")
    assert row.params < 700_000
    assert "its own width" in row.notes[0]


def test_an_unknown_timm_model_gets_near_names():
    with pytest.raises(HarnessError, match=r"Did you mean .*resnet18"):
        harness.profile("timm:resnt18")


def test_a_functions_arguments_are_ablated_like_fields(brief, tiny):
    base = run(tiny)[0]
    narrow, same = run(tiny, settings=["width=4,8"])
    assert narrow.params < base.params == same.params
    assert (narrow.reused, same.reused) == (False, True)
    with pytest.raises(HarnessError, match="Did you mean width"):
        run(tiny, settings=["widht=4"])


def test_the_source_and_what_it_imports_are_in_the_key_but_its_place_is_not(brief, tmp_path):
    Path("parts.py").write_text(TINY_MODEL)
    Path("mine.py").write_text(
        "from parts import build as b\ndef build(num_classes): return b(num_classes)"
    )
    first = run("mine.py:build")[0]
    Path("moved").mkdir()
    shutil.copy("mine.py", "moved")
    Path("moved/parts.py").write_bytes(TINY_MODEL.replace("\n", "\r\n").encode("utf-8-sig"))
    assert run("moved/mine.py:build")[0].reused
    Path("parts.py").write_text(TINY_MODEL.replace("width=8", "width=4"))
    edited = run("mine.py:build")[0]
    assert not edited.reused
    assert edited.params < first.params
    assert not any(str(tmp_path) in path.read_text() for path in Path("results").rglob("*.json"))


def test_list_and_show_run_no_code(cli):
    Path("mine.py").write_text("open('ran', 'w')\n" + TINY_MODEL)
    Path("mine.toml").write_text('[variants.wide]\nparent = "mine.py:build"\nmodel.width = 16')
    assert "wide" in cli("list", "mine.toml")[1]
    assert "model.width: 8 → 16" in cli("show", "mine.toml:wide")[1]
    assert "dropout = 0.0" in cli("show", "mine.py:build")[1]
    assert not Path("ran").exists()


def define(body, arguments="num_classes"):
    Path("mine.py").write_text(
        f"import torch\nfrom torch import nn\nclass Net(nn.Module):\n"
        f"    def __init__(self, {arguments}):\n        super().__init__()\n"
        f"        self.conv, self.head = nn.Conv2d(3, 4, 16, 16), nn.LazyLinear(num_classes)\n"
        f"    def forward(self, x):\n        x = self.conv(x)\n        return {body}\n"
    )
    return "mine.py:Net"


def test_an_operator_that_no_counter_knows_is_named(cli):
    target = define("self.head(torch.fft.rfft2(x).abs().flatten(1))")
    assert "leave out aten._fft_r2c" in cli("profile", target)[1]
    assert json.loads(cli("profile", target, "--json")[1])[0]["uncounted"] == ["aten._fft_r2c"]


def test_a_model_that_needs_values_or_plain_layout_still_runs(brief):
    (row,) = run(define("self.head(x.view(len(x), -1) if x.sum().item() < 1e30 else None)"))
    assert (row.status, row.macs) == ("ok", 4 * 4 * 768 + 16 * 10)
    assert any("plain layout" in note for note in row.notes)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x.flatten(1)", r"returns \[1, 784\], not logits"),
        ("1 / 0", "ZeroDivisionError in mine.py, line 9"),
    ],
)
def test_a_broken_model_is_explained(body, message):
    with pytest.raises(HarnessError, match=f"mine.py:Net: .*{message}"):
        harness.profile(define(body))


def test_a_network_too_large_for_memory_is_refused_unbuilt():
    with pytest.raises(HarnessError, match=r"needs at least [\d,]+ GiB"):
        harness.profile("convnext-tiny", settings=["width=8192", "depths=[3,3,3,200]"])


def test_measured_time_is_broken_down_like_the_counts():
    (row,) = harness.profile("cvt-13", protocol="quick", time=True, precision="fp32")
    assert set(row.stage_ms) == {part.name for part in row.stages}
    assert {"depthwise", "attention", "linear", "norm"} <= set(row.operator_ms)
    assert all(milliseconds > 0 for milliseconds in row.operator_ms.values())


def test_a_files_own_tensors_are_real(brief):
    target = define("self.head((x * GAIN.to(x.device)).flatten(1))")
    Path("mine.py").write_text(Path("mine.py").read_text() + "GAIN = torch.ones(1)\n")
    assert run(target)[0].status == "ok"


def test_two_models_with_helpers_of_one_name_each_get_their_own():
    for folder, width in (("a", 4), ("b", 16)):
        Path(folder).mkdir()
        Path(folder, "blocks.py").write_text(TINY_MODEL.replace("width=8", f"width={width}"))
        Path(folder, f"{folder}.py").write_text(
            "def build(num_classes):\n import blocks\n return blocks.build(num_classes)"
        )
    a, b, again = (
        harness.profile(f"{f}/{f}.py:build", protocol="quick", results=str(n))[0]
        for n, f in enumerate("aba")
    )
    assert again.params == a.params < b.params


def test_arguments_merge_take_none_and_keep_their_defaults_private(brief):
    target = define(
        "self.head(x.flatten(1))", "num_classes, token='s3cret', norm='on', sizes={'a': 1, 'b': 2}"
    )
    (variant,) = catalogue.select([target], ["norm=None", "sizes={a=5}"])
    assert variant.model.arguments == {"norm": None, "sizes": {"a": 5, "b": 2}}
    assert "trains without the recipe's" in run(target, settings=["drop_path=0.1"])[0].notes[1]
    assert not any("s3cret" in path.read_text() for path in Path("results").rglob("*.json"))


@pytest.mark.parametrize(
    "body",
    [
        "(y := self.head(x.flatten(1)), -y) if self.training else self.head(x.flatten(1))",
        "[x.flatten(1), self.head(x.flatten(1))]",
        "{'side': torch.zeros(len(x), 10), 'logits': self.head(x.flatten(1))}",
        "__import__('types').SimpleNamespace(logits=self.head(x.flatten(1)))",
    ],
)
def test_the_main_logits_are_picked_from_several_outputs(brief, body):
    (plain,) = run(define("self.head(x.flatten(1))"))
    (several,) = run(define(body))
    assert (several.reused, several.top1, several.macs) == (False, plain.top1, plain.macs)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("norm=no", "norm: must be true or false"),
        ("norm=1", "norm: must be true or false"),
        ("depth=2.5", "depth: must be a whole number"),
        ("rate=fast", "rate: must be a number"),
        ("sizes=[1,a]", "each of sizes: must be a whole number"),
        ("extra=off", "takes the word 'off' as true"),
    ],
)
def test_a_value_must_have_the_type_of_its_default(setting, message):
    target = define("x", "num_classes, norm=True, depth=2, rate=0.1, sizes=(1, 2), extra=None")
    assert len(catalogue.select([target], ["norm=false", "rate=1", "sizes=[3]", "depth=None"])) == 1
    with pytest.raises(HarnessError, match=message):
        catalogue.select([target], [setting])


def test_a_files_precision_settings_neither_crash_a_timing_nor_outlast_it(brief):
    backends = torch.backends
    target = define("self.head(x.flatten(1)) if PRECISION.fp32_precision != 'bf16' else None")
    settings = "PRECISION = torch.backends.mkldnn.matmul\nPRECISION.fp32_precision = 'bf16'\n"
    settings += "torch.backends.cudnn.conv.fp32_precision = 'ieee'\n"
    Path("mine.py").write_text(Path("mine.py").read_text() + settings)
    before = backends.cudnn.allow_tf32, backends.mkldnn.matmul.fp32_precision
    assert harness.bench(target, batch_size=2)[0].images_per_s > 0
    assert (backends.cudnn.allow_tf32, backends.mkldnn.matmul.fp32_precision) == before
    assert not hasattr(torch.jit, "script")


def test_a_recurrent_layers_work_belongs_to_its_stage():
    target = define("self.head(self.rows(x.flatten(2))[0][:, -1])")
    Path("mine.py").write_text(
        Path("mine.py").read_text().replace("__init__()", "__init__(); self.rows = nn.GRU(4, 5)")
    )
    (row,) = harness.profile(target, protocol="quick")
    assert {part.name: part.macs for part in row.stages} == {
        "rows": 4 * 3 * 5 * (4 + 5),
        "conv": 4 * 4 * 768,
        "head": 5 * 10,
    }
