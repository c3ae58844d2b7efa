import gc
import weakref

import pytest
import torch
from torch import nn

from ablations import catalogue, protocols
from ablations.models import build
from ablations.specs.recipe import Recipe
from harness.data.batches import Batch
from harness.model.runtime import choose_runtime
from harness.sweep import plan
from harness.train import loop, micro_batches
from harness.train.evaluate import evaluate
from harness.train.optimizer import learning_rate, make_optimizer
from harness.train.state import Checkpoint, State

CPU = torch.device("cpu")
QUICK = protocols.protocol("quick", epochs=2, batch_size=64)
MODERN, CLASSIC = QUICK.recipes["modern"], QUICK.recipes["classic"]


def trained(data, name, seed=0, precision="fp32", device="cpu", kernels="auto", **recipe):
    variant = catalogue.variant(name)
    variant = variant.model_copy(update={"recipe": variant.recipe | recipe})
    runtime = choose_runtime(device, precision, kernels)
    inputs = plan.training_inputs(variant, QUICK, data, runtime.precision, seed)
    return loop.train(inputs, data, runtime)[0]


def curves(result):
    return [(epoch.train_loss, epoch.test_loss, epoch.top1) for epoch in result.epochs]


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_the_same_seed_gives_the_same_result(little_data, precision):
    first, again, other = (
        curves(trained(little_data, "convnext-step4", seed, precision, drop_path=0.1))
        for seed in (0, 0, 1)
    )
    assert first == again != other


def test_different_variants_see_the_same_batches(little_data, monkeypatch):
    seen, step = [], micro_batches.add_gradients

    def spy(model, batch, **rest):
        seen.append(batch)
        return step(model, batch, **rest)

    monkeypatch.setattr(micro_batches, "add_gradients", spy)
    trained(little_data, "resnet50", kernels="stock")
    trained(little_data, "convnext-step8", kernels="stock", drop_path=0.2)
    assert len(seen) == 16
    torch.testing.assert_close(seen[:8], seen[8:], rtol=0, atol=0)


@pytest.mark.parametrize("kernels", ["stock", "tuned"])
def test_seeded_losses_stay_as_they_are(little_data, kernels):
    """If training has changed on purpose, the probes must have noticed: see test_reference.py."""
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
    result = trained(little_data, "convnext-step8", kernels=kernels, **dict(recipe))
    losses = [loss for epoch in curves(result) for loss in epoch[:2]]
    assert losses == pytest.approx([2.0757, 1.5983, 1.6917, 1.4996], rel=1e-3)


def test_training_leaves_the_callers_random_state_alone(little_data):
    before = torch.get_rng_state()
    trained(little_data, "convnext-step8")
    assert torch.equal(torch.get_rng_state(), before)


def test_a_finished_run_frees_its_weights_at_once(little_data):
    gc.disable()
    try:
        _, state = final_state(little_data, "convnext-step8", recipe={})
        weight = weakref.ref(state.model.stage1.block1.branch.spatial.weight)
        del state
        assert weight() is None
    finally:
        gc.enable()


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
    model = build(catalogue.variant("convnext-step8").model.scaled(0.05), recipe=recipe)
    rates = [module.drop_prob for module in model.modules() if hasattr(module, "drop_prob")]
    assert rates == pytest.approx([block / 100 for block in range(18)])
    assert model.stage1.block1.scale.gamma.unique().tolist() == [0.25]


def test_accuracy_weighs_images_and_not_batches():
    right, wrong = torch.tensor([[1.0, 0.0]]), torch.tensor([[0.0, 1.0]])
    batches = [Batch(right.repeat(3, 1), torch.tensor([0] * 3)), Batch(wrong, torch.tensor([0]))]
    score = evaluate(nn.Identity(), batches, 2, choose_runtime("cpu", "fp32"))
    assert (score.top1, score.top5, score.balanced_top1) == (75, None, None)


def test_balanced_accuracy_and_top5_by_hand():
    logits = torch.arange(7.0).flip(0).repeat(4, 1)  # always class 0, then 1, and so on
    score = evaluate(
        nn.Identity(), [Batch(logits, torch.tensor([0, 0, 4, 5]))], 7, choose_runtime("cpu", "fp32")
    )
    assert (score.top1, score.top5, score.balanced_top1) == pytest.approx((50, 75, 100 / 3))


EVERYTHING = {
    "learning_rate": 1e-3,
    "randaugment_layers": 2,
    "randaugment_magnitude": 9,
    "erasing": 0.25,
    "mixup_alpha": 0.8,
    "cutmix_alpha": 1.0,
    "flip": True,
}


def final_state(data, name, checkpoint=None, recipe=EVERYTHING, **conditions):
    variant = catalogue.variant(name)
    variant = variant.model_copy(update={"recipe": variant.recipe | recipe})
    protocol = protocols.protocol("quick", epochs=2, batch_size=64, **conditions)
    inputs = plan.training_inputs(variant, protocol, data, "fp32", 0)
    return loop.train(inputs, data, choose_runtime("cpu", "fp32"), checkpoint=checkpoint)


def test_accumulated_passes_equal_one_large_batch(little_data, tiny):
    (whole, one), (parts, many) = (final_state(little_data, tiny, device_batch=n) for n in (64, 16))
    torch.testing.assert_close(many.model.state_dict(), one.model.state_dict())
    assert parts.epochs[-1].train_loss == pytest.approx(whole.epochs[-1].train_loss)


def test_ema_is_a_weighted_mean_of_the_steps_and_is_named_apart(little_data, tiny, monkeypatch):
    history, take_step = [], State.take_step

    def follow(state, *arguments):
        take_step(state, *arguments)
        history.append(state.model[0].weight.detach().clone())

    plain, _ = final_state(little_data, tiny)
    monkeypatch.setattr(State, "take_step", follow)
    result, state = final_state(little_data, tiny, recipe=EVERYTHING | {"ema_decay": 0.9})
    shares = 0.9 ** torch.arange(len(history)).flip(0)
    expected = torch.stack(history, dim=-1) @ (shares / shares.sum())
    torch.testing.assert_close(state.ema[0].weight, expected)
    assert (result.top1, plain.accuracy("top1_ema")) == (plain.top1, None)
    assert result.accuracy("top1_ema") is not None


def test_ema_moves_a_layer_with_two_names_once():
    layer = nn.Linear(1, 1, bias=False)
    state = State(nn.Sequential(layer, layer), MODERN.model_copy(update={"ema_decay": 0.5}), CPU)
    for value in (0.0, 3.0):
        nn.init.constant_(layer.weight, value)
        state.take_step(0.0, torch.zeros(()))
    assert state.ema[0].weight.item() == pytest.approx(2)


@pytest.mark.slow
def test_a_run_broken_off_anywhere_ends_as_an_unbroken_one(little_data):
    class Breaking(Checkpoint):
        is_due = True

        def save(self, state):

            super().save(state)
            if state.step in (1, 4, 6, 8):  # within an epoch, at its end, and at the very end
                raise KeyboardInterrupt

    recipe = EVERYTHING | {"drop_path": 0.3, "ema_decay": 0.9}
    expected, unbroken = final_state(little_data, "convnext-step4", recipe=recipe, device_batch=32)
    for _ in range(4):
        with pytest.raises(KeyboardInterrupt):
            final_state(little_data, "convnext-step4", Breaking("run"), recipe, device_batch=32)
    result, resumed = final_state(
        little_data, "convnext-step4", Breaking("run"), recipe, device_batch=32
    )
    assert curves(result) == curves(expected)
    for part in ("model", "ema"):
        torch.testing.assert_close(
            resumed.snapshot()[part], unbroken.snapshot()[part], rtol=0, atol=0
        )


def test_a_damaged_checkpoint_starts_the_run_over(little_data, tiny, caplog):
    checkpoint = Checkpoint("run")
    checkpoint.path.parent.mkdir(parents=True)
    checkpoint.path.write_bytes(b"PK\x03\x04 cut short")
    assert curves(final_state(little_data, tiny, checkpoint)[0]) == curves(
        final_state(little_data, tiny)[0]
    )
    assert "is damaged" in caplog.text


def test_a_short_run_is_not_scored_with_batchnorms_starting_statistics(little_data):
    assert trained(little_data, "convnext-step4", learning_rate=1e-3).top1 > 30
