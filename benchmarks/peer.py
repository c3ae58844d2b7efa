"""The peer: timm's models, loader, augmentation, optimizer and schedule, under the same recipe."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import timm
import timm.data
import timm.optim
import timm.scheduler
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset
lazy import transformers

from ablations.models import build
from ablations.models.initialise import initialise
from harness.core.inputs import TrainingInputs
from harness.data import dataset
from harness.data.batches import Batch
from harness.model.runtime import Runtime
from harness.train.step import add_gradients, bare_step, random_batch


class _Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images).logits


def _released(name: str, inputs: TrainingInputs) -> nn.Module | None:
    """The library's own model, if it has one at this scale."""
    recipe, width = inputs.recipe, inputs.conditions.width_multiplier
    shared = {"num_classes": inputs.network.classes, "drop_path_rate": recipe.drop_path}
    if name == "convnext-step8":
        dims = [round(96 * 2**stage * width) for stage in range(4)]
        scale = recipe.layer_scale_init
        return timm.create_model("convnext_tiny", dims=dims, ls_init_value=scale, **shared)
    if (width, inputs.network.image_size) != (1, 224):
        return None
    if name == "cvt-13":
        rates = [0.0, 0.0, recipe.drop_path]
        config = transformers.CvtConfig(num_labels=inputs.network.classes, drop_path_rate=rates)
        return _Logits(transformers.CvtForImageClassification(config))
    known = {"resnet50": "resnet50", "swin-tiny": "swin_tiny_patch4_window7_224"}
    return timm.create_model(known[name], **shared) if name in known else None


def peer_model(name: str, inputs: TrainingInputs, runtime: Runtime, mode: str) -> Any:
    """Where the libraries have no such model, the same network on stock kernels."""
    network = inputs.network
    model = _released(name, inputs)
    if model is None:
        model = build(network.model, network.classes, network.image_size, inputs.recipe)
    elif inputs.recipe.init == "fan_in":  # which the libraries do not offer
        initialise(model, inputs.recipe)
    model = model.to(runtime.device, memory_format=torch.channels_last).train()
    return torch.compile(model) if mode == "compiled" else model


def peer_optimizer(model: nn.Module, inputs: TrainingInputs) -> torch.optim.Optimizer:
    recipe = inputs.recipe
    return timm.optim.create_optimizer_v2(
        model,
        {"sgd": "momentum"}.get(recipe.optimizer, recipe.optimizer),
        recipe.learning_rate,
        recipe.weight_decay,
        filter_bias_and_bn=not recipe.decay_norms_and_biases,
        **({"nesterov": True} if recipe.optimizer == "muon" else {"fused": True}),
    )


def peer_step(
    name: str, inputs: TrainingInputs, runtime: Runtime, mode: str
) -> Callable[..., None]:
    """Returns the bare step, on one random batch unless it is given another."""
    model = peer_model(name, inputs, runtime, mode)
    optimizer = peer_optimizer(model, inputs)
    for group in optimizer.param_groups:
        group["lr"] = 1e-6
    batch = random_batch(inputs.network, inputs.batch_size, runtime.device)
    return partial(bare_step, model, optimizer, batch=batch, runtime=runtime)


def best_precision(name: str, inputs: TrainingInputs, runtime: Runtime) -> Runtime:
    """Returns the runtime in which the peer is fastest. On a CPU, some bf16 kernels are slow."""

    def seconds(candidate: Runtime) -> float:
        with candidate.session(seed=0):
            return min(
                timeit.repeat(peer_step(name, inputs, candidate, "eager"), number=1, repeat=3)
            )

    if runtime.on_gpu or runtime.precision == "fp32":
        return runtime
    return min(runtime, replace(runtime, precision="fp32"), key=seconds)


@dataclass
class _Photos(Dataset):
    split: dataset.Split
    transform: Any = None

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, position: int) -> tuple[Any, int]:
        image = self.split.images.open(int(self.split.indices[position]))
        return self.transform(image), int(self.split.labels[position])


def peer_loader(
    split: dataset.Split, training: bool, inputs: TrainingInputs, device: torch.device, workers: int
) -> Any:
    recipe, conditions = inputs.recipe, inputs.conditions
    layers, magnitude = recipe.randaugment_layers, recipe.randaugment_magnitude
    mixing = training and (recipe.mixup_alpha or recipe.cutmix_alpha)
    alphas = (recipe.mixup_alpha, recipe.cutmix_alpha)
    mixup = timm.data.FastCollateMixup(
        *alphas, label_smoothing=0, num_classes=inputs.network.classes
    )
    return timm.data.create_loader(
        _Photos(split),
        input_size=(3, conditions.image_size, conditions.image_size),
        batch_size=inputs.batch_size,
        is_training=training,
        scale=(recipe.crop_min_area, 1),
        ratio=(1 / recipe.crop_max_aspect, recipe.crop_max_aspect),
        hflip=0.5 * recipe.flip,
        color_jitter=0,
        auto_augment=f"rand-m{magnitude:.0f}-n{layers}-mstd0.5-inc1" if layers else None,
        re_prob=recipe.erasing,
        re_mode="pixel",
        interpolation=conditions.interpolation,
        crop_pct=conditions.test_crop,
        collate_fn=mixup if mixing else None,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=device.type == "cuda",
        device=device,
    )


def train_with_timm(
    name: str,
    inputs: TrainingInputs,
    data: dataset.Dataset,
    runtime: Runtime,
    mode: str,
    workers: int,
) -> float:
    """Scores after each epoch, as both tools do. Returns the last top-1."""
    recipe, steps = inputs.recipe, inputs.epochs * inputs.steps_per_epoch
    with runtime.session(inputs.seed):
        model = peer_model(name, inputs, runtime, mode)
        optimizer, warmup = peer_optimizer(model, inputs), int(recipe.warmup_share * steps)
        common = {"warmup_t": warmup, "t_in_epochs": False}
        schedule = (
            timm.scheduler.CosineLRScheduler(
                optimizer, steps - warmup, recipe.final_learning_rate, warmup_prefix=True, **common
            )
            if recipe.schedule == "cosine"
            else timm.scheduler.StepLRScheduler(optimizer, steps / 3, 0.1, **common)
        )
        training = peer_loader(data.train, True, inputs, runtime.device, workers)
        held_out = peer_loader(data.test, False, inputs, runtime.device, workers)
        for epoch in range(inputs.epochs):
            model.train()
            for step, (images, labels) in enumerate(training, epoch * inputs.steps_per_epoch):
                schedule.step_update(step + 1)
                batch = Batch(images.contiguous(memory_format=torch.channels_last), labels)
                add_gradients(model, batch, runtime, recipe.label_smoothing)
                optimizer.step()
                optimizer.zero_grad()
            plain = getattr(model, "_orig_mod", model).eval()
            with torch.no_grad():
                right = sum((plain(x).argmax(1) == labels).sum() for x, labels in held_out)
    return 100 * int(right) / len(data.test)
