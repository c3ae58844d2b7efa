"""Scoring and fine-tuning weights that exist."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

import harness
from ablations import catalogue, protocols
from ablations.models import build
from harness import HarnessError
from harness.core.network import Network
from harness.core.preprocessing import Preprocessing
from harness.data.inspection import load
from harness.measure.accuracy import without_seen
from harness.model import weights
from harness.model.networks import instantiate
from tests.conftest import SHARED, needs_shared, paint

CPU = torch.device("cpu")


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "correct"),
    {"resnet50": 168, "convnext-tiny": 166, "swin-tiny": 164, "vit-small": 164}.items(),
)
def test_released_weights_get_timms_count(name, correct):
    try:
        weights.released(catalogue.variant(name))
    except HarnessError as error:
        pytest.skip(f"needs a download: {error}")
    (row,) = harness.evaluate(name, pretrained=True, data=SHARED / "imagenet-val-200")
    assert row.images == 200
    assert abs(row.correct - correct) <= 1


@pytest.mark.parametrize("squash", [False, True])
@pytest.mark.parametrize("size", [(227, 227), (500, 375), (161, 333), (30, 41)])
def test_preprocessing_is_timms(size, squash):
    noise = np.random.default_rng(0).integers(0, 256, (size[1] // 4, size[0] // 4, 3), np.uint8)
    image = Image.fromarray(noise).resize(size)
    oracle = timm.data.create_transform(
        96,
        interpolation="bicubic",
        crop_pct=0.9,
        crop_mode="squash" if squash else None,
        normalize=False,
    )
    ours = np.asarray(Preprocessing(image_size=96, crop=0.9, squash=squash).fit(image), int)
    assert np.abs(ours - oracle(image).permute(1, 2, 0).numpy()).max() <= 1


@pytest.fixture
def saved_cvt():
    """A small random CvT as transformers saves one, and a study whose variant it fits."""
    torch.manual_seed(0)
    config = transformers.CvtConfig(num_labels=1000, embed_dim=[8, 12, 24], depth=[1, 2, 3])
    model = transformers.CvtForImageClassification(config).eval()
    model.save_pretrained("saved")
    processor = {
        "size": {"shortest_edge": 64},
        "crop_pct": 0.8,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    Path("saved/preprocessor_config.json").write_text(json.dumps(processor))
    Path("mine.toml").write_text(
        '[variants.small]\nparent = "cvt-13"\npretrained = "saved"\n'
        "model.widths = [8, 12, 24]\nmodel.depths = [1, 2, 3]"
    )
    return model


@torch.no_grad()
def test_a_saved_transformers_folder_loads_with_its_own_preprocessing(saved_cvt):
    variant = catalogue.variant("mine.toml:small")
    found = weights.released(variant)
    model = instantiate(
        Network(model=variant.model, image_size=64, classes=1000), CPU, weights=found
    )
    images = torch.randn(2, 3, 64, 64)
    torch.testing.assert_close(model.eval()(images), saved_cvt(images).logits)
    view = found.preprocessing
    assert (view.image_size, view.crop, view.mean) == (64, 0.8, (0.5, 0.5, 0.5))


def test_synsets_map_to_their_classes_when_only_some_are_present(saved_cvt):
    with torch.no_grad():
        saved_cvt.classifier.bias[217] = 1e4  # n02102040, the English springer
    saved_cvt.save_pretrained("saved")
    paint("photos", {"n01440764": 1, "n02102040": 3})
    (row,) = harness.evaluate("mine.toml:small", weights="saved", data="photos")
    assert (row.correct, row.images, row.balanced_top1) == (3, 4, 50)
    paint("photos", {"dog": 1})
    with pytest.raises(HarnessError, match="does not know the class 'dog'"):
        harness.evaluate("mine.toml:small", weights="saved", data="photos")


def test_fine_tuning_is_a_comparison_of_its_own(brief, saved_cvt):
    options = {"epochs": 1, "batch_size": 32, "wandb": False}
    scratch = harness.run("mine.toml:small", **options)
    tuned = harness.run("mine.toml:small", pretrained=True, **options)
    assert not tuned.runs[0].reused
    assert tuned.sheets[0].comparison.setting.finetuned
    assert not scratch.sheets[0].comparison.setting.finetuned
    assert "Fine-tuned from saved." in tuned.runs[0].notes
    ended = weights.local(tuned.runs[0].weights).tensors()
    started = saved_cvt.cvt.encoder.stages[0].embedding.convolution_embeddings.projection.weight
    torch.testing.assert_close(ended["stage1.embedding.conv.weight"], started, rtol=0, atol=3e-3)
    assert len(ended["head.classifier.weight"]) == 10


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        ("vit-tiny", "deit_tiny_patch16_224", {"depth": 1}),
        ("swin-tiny", "swin_tiny_patch4_window7_224", {"depths": [1, 1, 1, 1]}),
    ],
)
def test_weights_are_fitted_to_a_smaller_image(ours, theirs, options):
    torch.save(timm.create_model(theirs, **options).state_dict(), "weights.pt")
    (variant,) = catalogue.select([ours], [f"{key}={value}" for key, value in options.items()])
    network = Network(model=variant.model.scaled(1), image_size=64, classes=1000)
    model = instantiate(network, CPU, weights=weights.local(Path("weights.pt")))
    assert model(torch.zeros(1, 3, 64, 64)).isfinite().all()


def test_a_runs_weights_score_as_the_run_did(brief):
    (run,) = harness.run("convnext-step4", epochs=2, batch_size=32, wandb=False).runs
    assert harness.evaluate("convnext-step4", weights=run.weights)[0].top1 == run.top1
    with pytest.raises(HarnessError, match="trained as another network"):
        harness.evaluate("convnext-step6", weights=run.weights)


def test_a_runs_weights_are_scored_on_held_out_images_and_by_class_name(brief, tiny):
    paint("photos", {"red": 20, "green": 20, "blue": 20})
    options = {"protocol": "quick", "epochs": 10, "batch_size": 8, "wandb": False}
    (run,) = harness.run(tiny, data="photos", **options).runs
    assert (run.top1, run.top5) == (100, None)
    assert harness.evaluate(tiny, weights=run.weights, data="photos")[0].images == 12
    Path("photos/red").rename("photos/scarlet")
    assert harness.evaluate(tiny, weights=run.weights, data="photos")[0].top1 == 100
    Path("photos/scarlet").rename("photos/red")
    shutil.rmtree("photos/blue")
    (row,) = harness.evaluate(tiny, weights=run.weights, data="photos")
    assert (row.top1, row.images) == (100, 8)


@torch.no_grad()
def test_a_fine_tuned_timm_folder_keeps_its_head_and_its_class_names():
    model = timm.create_model("test_resnet", num_classes=2)
    model.fc.bias[0] = 1e4
    timm.models._hub.save_for_hf(
        model, "tuned", model_config={"label_names": ["red", "blue"]}, safe_serialization=True
    )
    paint("photos", {"red": 9, "blue": 1})
    assert harness.evaluate("timm:test_resnet", weights="tuned", data="photos")[0].top1 == 90
    network = Network(model=catalogue.variant("timm:test_resnet").model, image_size=32, classes=2)
    found, recipe = weights.local(Path("tuned")), protocols.protocol("quick").recipes["finetune"]
    assert torch.equal(instantiate(network, CPU, weights=found).fc.weight, model.fc.weight)
    anew = instantiate(network, CPU, recipe, found)
    assert torch.equal(anew.bn1.weight, model.bn1.weight)
    assert anew.fc.bias[0] < 1


def test_a_plain_state_dict_needs_as_many_outputs_as_classes(tiny):
    torch.save({"state_dict": build(catalogue.variant(tiny).model, 10).state_dict()}, "own.pt")
    assert harness.evaluate(tiny, weights="own.pt", image_size=32)[0].images == 2000
    with pytest.raises(HarnessError, match="10 unnamed outputs for 2 classes"):
        harness.evaluate(tiny, weights="own.pt", data=paint("photos", {"red": 2, "blue": 2}))


def always_predicting(tiny, output, outputs):
    model = build(catalogue.variant(tiny).model, outputs).requires_grad_(False)
    model[-1].bias[output] = 1e4
    Path("saved").mkdir(exist_ok=True)
    torch.save(model.state_dict(), "saved/pytorch_model.bin")
    return {"weights": "saved", "image_size": 32, "progress": False}


@pytest.mark.parametrize(("outputs", "named"), [(12, False), (1000, False), (1000, True)])
def test_numeric_class_names_are_the_index_of_their_output(tiny, outputs, named):
    options = always_predicting(tiny, 10, outputs)
    if named:
        names = {n: f"thing {n}" for n in range(outputs)}
        Path("saved/config.json").write_text(json.dumps({"id2label": names}))
    paint("all/val", {str(n): 1 for n in range(12)} | {"10": 5})
    paint("some/val", {"003": 1, "010": 5})
    labels = np.array([*range(12), *[10] * 4])
    pixels = np.random.default_rng(0).integers(0, 256, (16, 32, 32, 3), np.uint8)
    np.savez("arrays.npz", val_images=pixels, val_labels=labels)
    for data in ("all", "some", "arrays.npz"):
        assert harness.evaluate(tiny, data=data, **options)[0].correct == 5


def test_numbers_from_one_are_taken_only_where_their_order_is_certain(tiny):
    paint("few/val", {"1": 1, "2": 1, "3": 4})
    assert harness.evaluate(tiny, data="few", **always_predicting(tiny, 2, 3))[0].correct == 4
    paint("many/val", {str(n): 1 for n in range(1, 13)})
    with pytest.raises(HarnessError, match=r"numbered 1 to 12, but .* 0 to 11"):
        harness.evaluate(tiny, data="many", **always_predicting(tiny, 2, 12))


def test_a_heads_own_numeric_names_come_before_the_index(tiny):
    options = always_predicting(tiny, 0, 3)
    Path("saved/config.json").write_text(json.dumps({"label_names": ["2", "1", "7"]}))
    paint("photos/val", {"1": 1, "2": 4})
    assert harness.evaluate(tiny, data="photos", **options)[0].correct == 4
    paint("photos/val", {"0": 1})
    with pytest.raises(HarnessError, match="does not know the class '0'"):
        harness.evaluate(tiny, data="photos", **options)


def test_fine_tuning_is_not_scored_on_what_its_start_trained_on(brief, tiny):
    paint("first", {"train/red": 4, "train/blue": 4, "val/red": 2, "val/blue": 2})
    options = {"protocol": "quick", "epochs": 1, "batch_size": 8, "wandb": False}
    start = weights.local(harness.run(tiny, data="first", **options).runs[0].weights)
    unknown = weights.Weights("other", start.path, None)
    paint("second", {"train/red": 3, "train/blue": 3}, seed=1)
    shutil.copytree("first/train", "second/val")
    with pytest.raises(HarnessError, match="trained on every one"):
        without_seen(load("second"), [unknown, start])
    shutil.copy("first/val/red/0.png", "second/val/red/new.png")
    data = load("second")
    left = without_seen(data, [unknown, start])
    assert (len(left.train), len(left.test), left.info.test_images) == (6, 1, 1)
    assert left.test.name(0).endswith("new.png")
    assert without_seen(data, [unknown]) is data


def test_a_pickle_that_would_run_code_is_refused():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save({"weight": Trap()}, "trap.pt")
    with pytest.raises(HarnessError, match="could run code"):
        harness.evaluate("vit-tiny", weights="trap.pt")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["vit-tiny"], "either --pretrained or --weights"),
        (["convnext-step4", "--pretrained"], "has no released weights"),
        (["vit-tiny", "--weights", "nothing.pt"], "There is no file"),
        (["vit-tiny", "--weights", "bad.safetensors"], "is damaged"),
        (["vit-tiny", "--weights", "other.pt", "--data", "photos"], "does not fit this network"),
    ],
)
def test_weights_that_cannot_be_scored_say_why(cli, arguments, message):
    Path("bad.safetensors").write_text("not weights")
    torch.save({"weight": torch.zeros(1)}, "other.pt")
    paint("photos", {"n01440764": 1})
    status, _, err = cli("eval", *arguments)
    assert status == 1
    assert message in err
