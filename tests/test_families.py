"""CvT, Swin, ViT and the other ConvNeXts against their papers' counts, timm and transformers."""

import itertools

import pytest
import timm
import torch
import transformers
from torch.nn import functional

import harness
from ablations import catalogue, protocols, reach
from ablations.models import build
from ablations.models.released import translate
from ablations.models.swin import WindowAttention
from ablations.specs.swin import Windows
from harness.core.network import Network
from harness.measure.dry_run import dry_run

QUICK = protocols.protocol("quick")
VARIANTS = [variant.name for variant in harness.list_variants()]

COUNTS = {
    "convnext-small": (50223688, 8683712256),
    "convnext-iso-small": (22308712, 4286367744),
    "convnext-iso-base": (87083752, 16896331776),
    "swin-tiny": (28288354, 4490566656),
    "swin-small": (49606258, 8740875264),
    "swin-base": (87768224, 15430946816),
    "swin-tiny-abs-rel-pos": (28589410, 4490566656),
    "cvt-13": (19997480, 4566089216),
    "cvt-21": (31622696, 7177985024),
    "cvt-w24": (277196392, 60917313536),
    "cvt-13-simple": (19935016, 4543682816),
    "vit-tiny": (5717416, 1253683200),
    "vit-small": (22050664, 4598882304),
    "vit-base": (86567656, 17563828224),
}
ABLATION_MACS = {
    **dict.fromkeys(["cvt-13-pos-all", "cvt-13-pos-first", "cvt-13-pos-last"], 4566089216),
    **dict.fromkeys(["cvt-13-patch", "cvt-13-patch-pos"], 4425797120),
    "cvt-13-kv-stride1": 6643074560,
    "cvt-13-convproj0": 6609205760,
    "cvt-13-convproj1": 5648536064,
    "cvt-13-convproj2": 5211854336,
}


@pytest.mark.slow
def test_whole_models_have_their_counts():
    rows = harness.profile(*COUNTS, *ABLATION_MACS)
    assert {row.variant: (row.params, row.macs) for row in rows[: len(COUNTS)]} == COUNTS
    assert {row.variant: row.macs for row in rows[len(COUNTS) :]} == ABLATION_MACS
    for row in rows:
        assert row.uncounted == ()
        assert sum(part.macs for part in row.operators if part.name != "other") == row.macs


@pytest.mark.parametrize("size", ["large", "xlarge"])
def test_the_largest_convnexts_count_as_timms(size):
    def counts(model):
        macs = dry_run(model, torch.zeros(1, 3, 224, 224)).macs
        return macs, sum(parameter.numel() for parameter in model.parameters())

    with torch.device("meta"):
        ours = counts(build(catalogue.variant(f"convnext-{size}").model))
        assert ours == counts(timm.create_model(f"convnext_{size}"))


ORACLES = {
    "swin-tiny": lambda: timm.create_model("swin_tiny_patch4_window7_224", drop_path_rate=0),
    "vit-tiny": lambda: timm.create_model("deit_tiny_patch16_224"),
    "convnext-tiny": lambda: timm.create_model("convnext_tiny"),
    "cvt-13": lambda: transformers.CvtForImageClassification(
        transformers.CvtConfig(num_labels=1000, drop_path_rate=[0.0] * 3)
    ),
}


@pytest.mark.parametrize("name", ORACLES)
@pytest.mark.slow
def test_logits_and_gradients_match_the_oracle(name):
    torch.manual_seed(0)
    spec, oracle = catalogue.variant(name).model, ORACLES[name]().double()
    with torch.no_grad():
        for key, parameter in oracle.named_parameters():
            if parameter.ndim == 1 or "bias_table" in key:
                parameter.add_(0.3 * torch.randn_like(parameter))
    model = build(spec).double()
    slots = model.state_dict()
    given = translate(spec.family, oracle.state_dict())
    model.load_state_dict({key: value.reshape(slots[key].shape) for key, value in given.items()})

    # With one image, transformers' gradients disagree with finite differences.
    images, labels = torch.randn(2, 3, 224, 224).double(), torch.tensor([3, 7])
    ours, theirs = model(images), oracle(images)
    theirs = getattr(theirs, "logits", theirs)
    torch.testing.assert_close(ours, theirs)
    for logits in (ours, theirs):
        functional.cross_entropy(logits, labels).backward()
    expected = translate(spec.family, {k: p.grad.flatten() for k, p in oracle.named_parameters()})
    torch.testing.assert_close({k: p.grad.flatten() for k, p in model.named_parameters()}, expected)


def learns_everywhere(model, size):
    logits = model(torch.randn(2, 3, size, size))
    logits.square().sum().backward()
    assert logits.shape == (2, 10)
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize("name", VARIANTS)
def test_every_variant_runs_forward_and_backward_under_quick(name):
    variant = catalogue.variant(name)
    network = Network.of(variant, QUICK.conditions, 10)
    learns_everywhere(build(network.model, 10, 32, protocols.recipe_for(variant, QUICK)), 32)


@pytest.mark.parametrize(
    "name",
    [
        "convnext-step4",
        "convnext-tiny",
        "convnext-iso-small",
        "cvt-13-pos-all",
        "cvt-13-patch",
        "cvt-13-simple",
        "swin-tiny-abs-rel-pos",
        "swin-tiny-bias-only",
        "swin-tiny-global",
        "vit-small",
    ],
)
def test_every_family_runs_at_odd_sizes_and_widths(name):
    for size, multiplier, window in [(33, 0.01, 3), (47, 0.13, 7), (75, 0.07, 4)]:
        spec = catalogue.variant(name).model.scaled(multiplier, window)
        learns_everywhere(build(type(spec).model_validate(dict(spec)), 10, size), size)


@pytest.mark.parametrize(
    "windows",
    [Windows(8, 4, 2), Windows(7, 3, 1), Windows(5, 4, 0), Windows(9, 7, 3), Windows(3, 3, 0)],
)
@pytest.mark.parametrize("name", ["swin-tiny", "swin-tiny-no-pos", "swin-tiny-bias-only"])
@torch.no_grad()
def test_window_attention_is_plain_attention_among_window_mates(name, windows):
    """timm does not mask its padding, so the oracle here is the definition, a pair at a time."""
    torch.manual_seed(0)
    spec, (side, size, shift) = catalogue.variant(name).model, windows
    attention = WindowAttention(spec, 6, 2, windows)
    if spec.relative_bias:
        attention.bias_table.normal_()
    x = torch.randn(1, side * side, 6)
    parts = attention.qkv(x)[0].unflatten(1, (-1, 2, 3)).permute(1, 2, 0, 3)
    scores = parts[0] @ parts[1].mT / 3**0.5 if spec.query_key else torch.zeros(2, side**2, side**2)
    places = list(enumerate(itertools.product(range(side), repeat=2)))
    for (i, a), (j, b) in itertools.product(places, repeat=2):
        if any((p - shift) // size != (q - shift) // size for p, q in zip(a, b, strict=True)):
            scores[:, i, j] = -torch.inf
        elif spec.relative_bias:
            row = (a[0] - b[0] + size - 1) * (2 * size - 1) + a[1] - b[1] + size - 1
            scores[:, i, j] += attention.bias_table[row]
    expected = attention.output((scores.softmax(-1) @ parts[-1]).transpose(0, 1).flatten(1))
    torch.testing.assert_close(attention(x)[0], expected)


def test_a_change_that_small_maps_hide_is_said():
    def notes(name, **conditions):
        return " ".join(
            reach.limits(
                catalogue.variant(name), protocols.protocol("quick", **conditions).conditions
            )
        )

    assert "shift acts in 1 of 6 blocks" in notes("swin-tiny-no-shift")
    assert "shift acts in none of 6 blocks" in notes("swin-tiny-no-shift", window=8)
    assert "window acts in 2 of 12 blocks" in notes("swin-tiny-global")
    assert "relative_bias acts in 10 of 12 blocks" in notes("swin-tiny-no-pos")
    assert notes("cvt-13-kv-stride1") == notes("swin-small") == ""


def test_each_knockout_undoes_one_step():
    rows = catalogue.study("convnext-knockout").variants
    assert len({row.model for row in rows}) == 8
    assert {row.parent.name for row in rows} == {"convnext-step8"}
    assert rows[-1].model == catalogue.variant("convnext-step7c").model


@pytest.mark.slow
def test_transformers_learn_well_above_chance(brief):
    names = ("cvt-13", "swin-tiny", "vit-small")
    runs = harness.run(
        *names, epochs=4, batch_size=32, settings=["learning_rate=1e-3"], wandb=False
    ).runs
    assert [run.top1 > 35 for run in runs] == [True] * 3
