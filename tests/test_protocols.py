from pathlib import Path

import pytest

import harness
from ablations import catalogue, protocols
from harness import HarnessError
from tests.conftest import paint


def recipe(name, protocol="paper", settings=(), **overrides):
    (variant,) = catalogue.select([name], settings)
    return protocols.recipe_for(variant, protocols.protocol(protocol, **overrides))


def test_the_paper_protocol_is_the_papers():
    conditions, modern = protocols.protocol("paper").conditions, recipe("convnext-step4")
    assert (conditions.batch_size, conditions.epochs, conditions.test_crop) == (4096, 300, 0.875)
    assert modern.warmup_share * conditions.epochs == pytest.approx(20)
    assert (modern.learning_rate, modern.layer_scale_init, modern.ema_decay) == (4e-3, 1e-6, 0)
    classic = recipe("resnet50")
    assert (classic.epochs, classic.batch_size, classic.learning_rate) == (90, 256, 0.1)
    names = ("convnext-tiny", "convnext-small", "convnext-base-step4")
    assert [recipe(name).drop_path for name in names] == [0.1, 0.4, 0.5]
    assert recipe("convnext-base-step4", "quick").drop_path == 0


def test_settings_apply_in_the_order_protocol_variant_command_line():
    assert recipe("convnext-small", settings=["drop_path=0.2"]).drop_path == 0.2
    assert (
        recipe(
            "convnext-small", settings=["drop_path=0.2", "recipe.paper={drop_path=0.3}"]
        ).drop_path
        == 0.3
    )
    assert recipe("resnet50", settings=["recipe.epochs=7"]).epochs == 7
    assert recipe("resnet50", settings=["recipe.epochs=7"], epochs=2).epochs is None


def test_a_users_protocol_changes_its_parent():
    text = 'parent = "paper"\r\nimage_size = 160\r\n[recipes.modern]\r\nerasing = 0 # désactivé\r\n'
    Path("mine.toml").write_bytes(text.encode("utf-8-sig"))
    conditions, modern = (
        protocols.protocol("mine.toml").conditions,
        recipe("convnext-small", "mine.toml"),
    )
    assert (conditions.name, conditions.image_size, conditions.epochs) == ("mine.toml", 160, 300)
    assert (modern.erasing, modern.mixup_alpha, modern.drop_path) == (0, 0.8, 0.4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('parent = "papr"', "Did you mean paper"),
        ('parent = "quick"\nepoch = 3', "epoch: unknown key"),
        ('parent = "quick"\nrecipes.modern.flip = "yes"', "recipes.modern.flip"),
        ('parent = "quick"\ndevice_batch = 48', "48 does not divide the batch of 128"),
        ("epochs = 3", "image_size: Field required"),
    ],
)
def test_a_fault_in_a_protocol_is_named(text, message):
    Path("mine.toml").write_text(text)
    with pytest.raises(HarnessError, match=f"mine.toml: .*{message}"):
        protocols.protocol("mine.toml")


@pytest.mark.parametrize(("side", "chosen", "size"), [(32, "cifar", 64), (160, "small", 128)])
def test_the_protocol_is_chosen_from_the_images_and_said(brief, tiny, cli, side, chosen, size):
    paint("d", {"red": 6, "green": 5, "blue": 10}, (side, side))
    status, out, err = cli(
        "run", tiny, "--data", "d", "--epochs", 1, "--batch-size", 4, "--no-wandb"
    )
    assert status == 0
    assert f"{chosen} on d: {size} px" in out
    assert "Balanced" in out
    for words in (
        f"the protocol is {chosen}",
        "is held out",
        "Plan: 1 run of",
        "at the speed of stock",
    ):
        assert words in err


def test_the_papers_recipe_runs_with_accumulation(brief, tiny):
    options = {"protocol": "paper", "epochs": 1, "image_size": 32, "wandb": False}
    (run,) = harness.run(tiny, batch_size=64, device_batch=16, **options).runs
    assert run.status == "ok"


def test_models_timed_together_share_one_size(brief):
    # Left to itself, timm tests the first at 288 px and the second at 224 px.
    rows = harness.bench("timm:resnet18", "timm:vit_tiny_patch16_224", "swin-tiny", batch_size=2)
    assert len({(row.image_size, row.bench) for row in rows}) == 1
