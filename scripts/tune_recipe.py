"""Scores changes to a recipe on held-out training images. The test set is never used.

Each variant gets its own learning rate under each change, found as `harness run` finds it.

python scripts/tune_recipe.py convnext-step8,swin-tiny '{}' '{"init": "fan_in"}'
"""

import json
import statistics
from dataclasses import replace
from functools import partial

import typer

from ablations import catalogue, protocols
from harness.core.inputs import TrainingInputs
from harness.data.dataset import Dataset
from harness.data.inspection import load
from harness.data.sources import EMBEDDED_NAME
from harness.data.splitting import validation_split
from harness.model.runtime import Runtime, choose_runtime
from harness.store.results import Training
from harness.sweep import tune
from harness.sweep.plan import training_inputs
from harness.train.loop import train


def best_trial(inputs: TrainingInputs, data: Dataset, runtime: Runtime) -> tuple[float, Training]:
    """Returns the best of the rates that the search tries, with its result."""
    rate = partial(tune.rate_at, inputs.recipe.learning_rate)
    _, trials = tune.search_here(lambda step: train(inputs.tuned_to(rate(step)), data, runtime)[0])
    best = max(trials, key=lambda step: tune.merit(trials[step]))
    return rate(best), trials[best]


def main(
    variants: str,
    changes: list[str],
    data: str = EMBEDDED_NAME,
    images: int | None = None,
    protocol: str = "quick",
    epochs: int | None = None,
    image_size: int | None = None,
    width: float | None = None,
    batch_size: int | None = None,
    device: str = "cpu",
) -> None:
    """Print the best top-1, and its rate, of the comma-separated VARIANTS under each of CHANGES.

    --images takes only the first so many training images.
    """
    whole = load(data)
    parts = validation_split(replace(whole, train=whole.train.take(slice(images))))
    scale = protocols.protocol(
        protocol,
        epochs=epochs,
        image_size=image_size,
        width_multiplier=width,
        batch_size=batch_size,
    )
    chosen, runtime = catalogue.select(variants.split(",")), choose_runtime(device, "auto")
    print("| Change |", " | ".join(variant.name for variant in chosen), "| Mean | Images/s |")
    for change in changes:
        best = []
        for variant in chosen:
            changed = variant.model_copy(update={"recipe": variant.recipe | json.loads(change)})
            inputs = training_inputs(changed, scale, parts, runtime.precision, seed=0)
            best.append(best_trial(inputs, parts, runtime))
        cells = [f"{result.top1 or 0:.2f} at {rate:g}" for rate, result in best]
        cells.append(f"{statistics.mean(result.top1 or 0 for _, result in best):.2f}")
        speed = statistics.harmonic_mean(result.train_images_per_s for _, result in best)
        print(f"| `{change}` |", " | ".join(cells), f"| {speed:,.0f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
