import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from torch import nn
from torchvision import transforms

import harness
from harness.deploy import formats
from tests.conftest import TINY_MODEL, paint
from tests.test_user_layers import LAYERS, SMALL

BRIEFLY = {"protocol": "quick", "batch_size": 8, "kernels": "stock", "device": "cpu"}
OWN = f"from pathlib import Path\nPath('ran').touch()\n{TINY_MODEL}"


def train(folder, target, **options):
    """Returns the weights of a real run on three colours."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("harness.measure.timing._WARMUP_S", 0)
        patch.setattr("harness.measure.timing._SAMPLE_S", 1e-9)
        counts = {"train": 16, "val": 4}
        paint(
            "photos", {f"{s}/{c}": n for s, n in counts.items() for c in ("red", "green", "blue")}
        )
        Path("own.py").write_text(OWN)
        Path("mine.py").write_text(LAYERS)
        (run,) = harness.run(target, data="photos", wandb=False, **BRIEFLY, **options).runs
        return run.weights.absolute()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("trained")


@pytest.fixture(scope="module")
def weights(home):
    return train(home, "convnext-tiny", settings=SMALL["convnext-tiny"], width=1, epochs=8)


@pytest.fixture(scope="module")
def own_weights(home):
    return train(home, "own.py:build", settings=["width=6"], epochs=2)


@pytest.fixture
def photos(home, weights):
    return home / "photos" / "val"


def logits_of(path, images):
    """Runs an exported file with no help from harness. Returns its classes too."""
    if path.endswith(".pt2"):
        extra = {"classes": ""}
        program = torch.export.load(path, extra_files=extra)
        return program.module()(images), json.loads(extra["classes"])
    onnx, reference = pytest.importorskip("onnx"), pytest.importorskip("onnx.reference")
    onnx.checker.check_model(model := onnx.load(path))
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    (logits,) = reference.ReferenceEvaluator(model).run(None, {"images": images.numpy()})
    extra = {each.key: each.value for each in model.metadata_props}
    return torch.tensor(logits), json.loads(extra["classes"])


@pytest.mark.slow
@pytest.mark.parametrize("out", ["model.pt2", "model.onnx"])
def test_from_training_to_predict_to_export_the_labels_are_the_same(weights, photos, cli, out):
    if out.endswith(".onnx"):
        pytest.importorskip("onnxscript", reason="needs the extra `onnx`")
    rows = json.loads(cli("predict", weights, photos, "--json")[1])
    assert [row["label"] for row in rows] == ["blue"] * 4 + ["green"] * 4 + ["red"] * 4
    assert cli("export", weights, "--out", out)[0] == 0
    prepare = harness.load(weights).transform
    logits, classes = logits_of(out, torch.stack([prepare(row["file"]) for row in rows]))
    assert [classes[output] for output in logits.argmax(dim=1)] == [row["label"] for row in rows]
    shares = logits.softmax(dim=1).amax(dim=1).tolist()
    assert shares == pytest.approx([row["probability"] for row in rows], abs=1e-4)
    assert str(Path(harness.__file__).parents[1]).encode() not in Path(out).read_bytes()


@pytest.mark.slow
def test_a_users_layer_is_loaded_and_exported_only_from_its_file(tmp_path):
    pytest.importorskip("onnxscript", reason="needs the extra `onnx`")
    settings = [
        *SMALL["swin-tiny"],
        "activation=mine.py:Star",
        "layers=[mine.py:Flat,to_hidden,act,to_output]",
    ]
    weights = train(tmp_path, "swin-tiny", settings=settings, width=1, epochs=1)
    with pytest.raises(harness.HarnessError, match=r"mine\.py.*--code"):
        harness.export(weights, "model.onnx")
    Path("mine.py").rename("renamed.py")
    harness.export(weights, "model.onnx", code="renamed.py")
    images = torch.randn(5, 3, 32, 32)
    expected = harness.load(weights, code="renamed.py")(images)
    torch.testing.assert_close(logits_of("model.onnx", images)[0], expected, atol=1e-4, rtol=1e-4)


def test_predict_agrees_with_eval_on_images_that_are_hard_to_tell(weights):
    random = torch.Generator().manual_seed(0)
    for number in range(90):
        folder = Path("mixed", ("red", "green", "blue")[number % 3])
        folder.mkdir(parents=True, exist_ok=True)
        coarse = torch.randint(256, (3, 4, 3), generator=random, dtype=torch.uint8).numpy()
        Image.fromarray(coarse).resize((150, 90 + number)).save(folder / f"{number}.jpg")
    rows = harness.predict(weights, "mixed")
    settings = SMALL["convnext-tiny"]
    (scored,) = harness.evaluate("convnext-tiny", settings=settings, weights=weights, data="mixed")
    assert len(rows) == scored.images == 90
    assert 10 < sum(Path(row.file).parent.name == row.label for row in rows) == scored.correct < 80


def test_load_needs_only_the_file_and_leaves_the_generator_alone(weights, photos):
    state = torch.get_rng_state()
    model = harness.load(shutil.copy(weights, "moved.safetensors"))
    assert torch.equal(state, torch.get_rng_state())
    assert (model.classes, model.training) == (("blue", "green", "red"), False)
    torch.testing.assert_close(dict(model.state_dict()), safetensors.torch.load_file(weights))
    view, file = model.preprocessing, photos / "red" / "0.png"
    theirs = transforms.Compose(
        [
            transforms.Resize(int(view.image_size / view.crop), Image.Resampling.BICUBIC),
            transforms.CenterCrop(view.image_size),
            transforms.ToTensor(),
            transforms.Normalize(view.mean, view.std),
        ]
    )(Image.open(file))
    for image in (file, Image.open(file)):
        torch.testing.assert_close(model.transform(image), theirs, atol=0.02, rtol=0)
    assert model.classes[model(theirs[None]).argmax()] == "red"


def test_an_unreadable_file_is_named_and_shifts_no_label(weights, photos, cli):
    Path("cut.png").write_bytes((photos / "red" / "0.png").read_bytes()[:200])
    files = [photos / "red" / "0.png", "cut.png", photos / "blue" / "0.png"]
    status, out, err = cli("predict", weights, *files, "--json")
    assert (status, [row["label"] for row in json.loads(out)]) == (1, ["red", None, "blue"])
    assert "Cannot read cut.png" in err
    assert cli("predict", weights, *files)[1].split()[::3][::2] == ["red", "blue"]
    assert harness.predict(weights, ["cut.png"])[0].label is None


def test_a_users_code_runs_only_when_it_is_pointed_to(own_weights, home):
    Path("own.py").write_text(OWN)
    with safetensors.safe_open(own_weights, "pt") as file:
        stored = json.loads(file.metadata()["harness"])
    stored["network"]["model"]["folder"] = str(Path.cwd())
    tensors = safetensors.torch.load_file(own_weights)
    safetensors.torch.save_file(tensors, "located.safetensors", {"harness": json.dumps(stored)})
    for weights in (own_weights, "located.safetensors"):
        with pytest.raises(harness.HarnessError, match=r"needs the code in 'own\.py'"):
            harness.load(weights)
    assert not Path("ran").exists()
    assert harness.load(own_weights, code="own.py")[0].out_channels == 6
    assert Path("ran").exists()


def test_an_edit_is_accepted_only_if_the_network_computes_the_same(own_weights, caplog):
    Path("more.py").write_text(f"{TINY_MODEL}\ndef other(): ...")
    assert harness.load(own_weights, code="more.py").classes == ("blue", "green", "red")
    assert "has been edited" in caplog.text
    Path("other.py").write_text(TINY_MODEL.replace("ReLU", "GELU"))
    with pytest.raises(harness.HarnessError, match="before an edit"):
        harness.load(own_weights, code="other.py")


def test_weights_of_format_1_load():
    old = Path(__file__).parent / "format1" / "own"
    (file,) = (old / "cache" / "weights").iterdir()
    model = harness.load(file, code=old / "mine.py")
    torch.testing.assert_close(dict(model.state_dict()), safetensors.torch.load_file(file))


def test_an_export_that_differs_from_torch_is_not_written(weights, monkeypatch):
    def slightly_off(program, metadata):
        return b"new", lambda images: 1.01 * program.module()(images)

    monkeypatch.setitem(formats._FORMATS, ".pt2", slightly_off)
    Path("model.pt2").write_text("old")
    with pytest.raises(harness.HarnessError, match=r"differs from eager torch by 1\.00%"):
        harness.export(weights, "model.pt2", overwrite=True)
    assert Path("model.pt2").read_text() == "old"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("predict W nowhere", "no file or folder nowhere"),
        ("predict W empty", "no image in empty"),
        ("predict gone.safetensors old.pt2", "no file gone.safetensors"),
        ("predict bare.safetensors old.pt2", "not from `harness run`"),
        ("predict W old.pt2 --code old.pt2", "no code of yours"),
        ("export W --out model.pt", "must end in .onnx or .pt2"),
        ("export W --out old.pt2", "exists"),
        ("export W --out model.onnx", "ablation-harness[onnx]"),
    ],
)
def test_a_mistake_is_named(weights, cli, monkeypatch, words, message):
    monkeypatch.setattr(formats, "find_spec", lambda name: None)
    Path("empty").mkdir()
    Path("old.pt2").write_text("old")
    safetensors.torch.save_file({"weight": torch.ones(1)}, "bare.safetensors")
    status, _, err = cli(*(weights if word == "W" else word for word in words.split()))
    assert status == 1
    assert message in err


def test_build_gives_a_new_model_that_follows_torchs_seed():
    def build(seed):
        torch.manual_seed(seed)
        return harness.build("vit-tiny", classes=7, settings=["depth=1"], image_size=32)

    model, peer = (
        build(0),
        timm.create_model("vit_tiny_patch16_224", num_classes=7, depth=1, img_size=32),
    )
    assert isinstance(model, nn.Module)
    assert model(torch.zeros(2, 3, 32, 32)).shape == (2, 7)
    assert sum(p.numel() for p in model.parameters()) == sum(p.numel() for p in peer.parameters())
    heads = [each.head.classifier.weight for each in (model, build(0), build(1))]
    assert (torch.equal(heads[0], heads[1]), torch.equal(heads[0], heads[2])) == (True, False)
    with pytest.raises(harness.HarnessError, match="Name one"):
        harness.build("convnext")
    with pytest.raises(harness.HarnessError, match="Expected a path"):
        harness.load(model)
