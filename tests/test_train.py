import pytest
import torch
from torch import nn

from ablations import catalogue, protocols
from ablations.models import build
from ablations.specs.recipe import Recipe
from harness import plan
from harness.data.batches import Batch
from harness.records import TrainingRecord
from harness.runtime import choose_runtime
from harness.train import loop
from harness.train.evaluate import evaluate
from harness.train.optimizer import learning_rate, make_optimizer

QUICK = protocols.protocol("quick", epochs=2, batch_size=64)
MODERN, CLASSIC = QUICK.recipes["modern"], QUICK.recipes["classic"]


def trained(data, name, seed=0, precision="fp32", device="cpu", **recipe):
    variant = catalogue.variant(name)
    variant = variant.model_copy(update={"recipe": variant.recipe | recipe})
    runtime = choose_runtime(device, precision)
    inputs = plan.training_inputs(variant, QUICK, data, runtime.precision, seed)
    return loop.train(inputs, data, runtime)


def curves(result):
    return [(epoch.train_loss, epoch.test_loss, epoch.top1) for epoch in result.epochs]


@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_the_same_seed_gives_the_same_result(little_data, precision):
    first, again, other = (
        curves(trained(little_data, "convnext-step4", seed, precision, drop_path=0.1))
        for seed in (0, 0, 1)
    )
    assert first == again != other


def test_different_variants_see_the_same_batches(little_data, monkeypatch):
    seen, step = [], loop.train_step

    def spy(model, optimizer, batch, *rest):
        seen.append(batch)
        return step(model, optimizer, batch, *rest)

    monkeypatch.setattr(loop, "train_step", spy)
    trained(little_data, "resnet50")
    trained(little_data, "convnext-step8", drop_path=0.2)
    assert len(seen) == 16
    torch.testing.assert_close(seen[:8], seen[8:], rtol=0, atol=0)


def test_seeded_losses_move_only_with_the_revision(little_data):
    """If this fails because training changed on purpose, raise the revision with the losses."""
    recipe = Recipe(
        base="modern",
        optimizer="adamw",
        learning_rate=1e-3,
        momentum=0.9,
        weight_decay=0.05,
        schedule="cosine",
        warmup_share=0.25,
        init="trunc_normal",
        layer_scale_init=0.1,
        drop_path=0.1,
        label_smoothing=0.1,
        crop_min_area=0.5,
        crop_max_aspect=1.3,
        flip=True,
    )
    result = trained(little_data, "convnext-step8", **dict(recipe))
    losses = [loss for epoch in curves(result) for loss in epoch[:2]]
    assert (TrainingRecord.REVISION, losses) == (
        1,
        pytest.approx([2.0296, 1.5785, 1.6504, 1.5279], rel=1e-3),
    )


def test_training_leaves_the_callers_random_state_alone(little_data):
    before = torch.get_rng_state()
    trained(little_data, "convnext-step8")
    assert torch.equal(torch.get_rng_state(), before)


def test_a_loss_that_is_not_finite_gives_no_accuracy(little_data):
    result = trained(little_data, "resnet50", learning_rate=1e30)
    assert (result.status, result.top1) == ("diverged", None)


def test_the_result_is_the_last_epochs(little_data):
    result = trained(little_data, "convnext-step8")
    best_first = result.epochs[0].model_copy(update={"top1": 100.0})
    assert result.model_copy(update={"epochs": (best_first, result.epochs[1])}).top1 < 100


def test_schedules_match_torchs():
    schedulers = torch.optim.lr_scheduler

    def rates(recipe, make, steps):
        optimizer = torch.optim.SGD([torch.zeros(1)], recipe.learning_rate)
        scheduler = make(optimizer)
        for _ in range(steps):
            yield scheduler.get_last_lr()[0]
            optimizer.step()
            scheduler.step()

    warm = MODERN.model_copy(update={"warmup_share": 0.2, "final_learning_rate": 1e-6})
    expected = [warm.learning_rate * step / 18 for step in range(1, 19)]
    expected += rates(warm, lambda o: schedulers.CosineAnnealingLR(o, 72, 1e-6), 72)
    assert [learning_rate(warm, step, 90) for step in range(90)] == pytest.approx(expected)
    expected = list(rates(CLASSIC, lambda o: schedulers.StepLR(o, 30, 0.1), 90))
    assert [learning_rate(CLASSIC, step, 90) for step in range(90)] == pytest.approx(expected)


def test_only_the_classic_recipe_decays_norms_and_biases():
    model = build(catalogue.variant("convnext-step8").model.scaled(0.05))

    def decayed_ranks(recipe):
        groups = make_optimizer(model, recipe).param_groups
        return {p.ndim for group in groups if group["weight_decay"] for p in group["params"]}

    assert (decayed_ranks(MODERN), decayed_ranks(CLASSIC)) == ({2, 4}, {1, 2, 4})
    assert not make_optimizer(model, CLASSIC).defaults["nesterov"]


def test_the_recipe_sets_layer_scale_and_a_rising_drop_path():
    recipe = MODERN.model_copy(update={"layer_scale_init": 0.25, "drop_path": 0.17})
    model = build(catalogue.variant("convnext-step8").model.scaled(0.05), 10, recipe)
    rates = [module.drop_prob for module in model.modules() if hasattr(module, "drop_prob")]
    assert rates == pytest.approx([block / 100 for block in range(18)])
    assert model.stage1.block1.scale.gamma.unique().tolist() == [0.25]


def test_accuracy_weighs_images_and_not_batches():
    right, wrong = torch.tensor([[1.0, 0.0]]), torch.tensor([[0.0, 1.0]])
    batches = [Batch(right.repeat(3, 1), torch.tensor([0] * 3)), Batch(wrong, torch.tensor([0]))]
    assert evaluate(nn.Identity(), batches).top1 == 75
