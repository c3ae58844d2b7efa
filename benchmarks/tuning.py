"""How near a tuned rate comes to the best of a full grid, and what the search costs.

The search sees only its slice of the training images. The grid is whole runs at two seeds, scored
on the held-out images: every whole step of `--reach` around the recipe's rate, and the tuned rate.
"""

import statistics
from dataclasses import replace
from functools import cache
from typing import Annotated

import typer

from ablations import catalogue, protocols
from harness.core.inputs import TrainingInputs
from harness.data.dataset import Dataset
from harness.data.inspection import load
from harness.data.sources import EMBEDDED_NAME
from harness.data.splitting import validation_split
from harness.model.runtime import Runtime, choose_runtime
from harness.sweep import tune
from harness.sweep.plan import training_inputs
from harness.train.loop import train

SEEDS = (1, 2)  # trials are at seed 0
ROWS = ["convnext-step2", "convnext-step5a", "convnext-step7b"]


def tuned_step(inputs: TrainingInputs, data: Dataset, runtime: Runtime) -> tuple[float, float]:
    """Returns the step that the search ends at, and its cost in whole runs."""
    part = validation_split(data)
    on_part, rate = inputs.model_copy(update={"data": part.info}), inputs.recipe.learning_rate
    step, trials = tune.search_here(
        lambda s: train(on_part.tuned_to(tune.rate_at(rate, s)), part, runtime)[0]
    )
    return step, len(trials) * len(part.train) / len(data.train)


def row(inputs: TrainingInputs, data: Dataset, runtime: Runtime, reach: int) -> list[float]:
    """Returns the search's cost, and the top-1 at the shared, the tuned and the best rate."""

    @cache
    def top1(step: float) -> float:
        at_rate = inputs.tuned_to(tune.rate_at(inputs.recipe.learning_rate, step))
        return statistics.mean(train(at_rate.at_seed(s), data, runtime)[0].top1 or 0 for s in SEEDS)

    step, cost = tuned_step(inputs, data, runtime)
    return [cost, top1(0), top1(step), max(map(top1, [*range(-reach, reach + 1), step]))]


def main(
    rows: Annotated[list[str] | None, typer.Argument()] = None,
    data: str = EMBEDDED_NAME,
    images: Annotated[int, typer.Option(help="At most this many of each split.")] = 10_000,
    reach: int = 2,
    device: str = "cpu",
) -> None:
    """Print a Markdown table for the ROWS under `quick`."""
    whole, runtime = load(data), choose_runtime(device, "auto")
    few = replace(
        whole, train=whole.train.take(slice(images)), test=whole.test.take(slice(images // 2))
    )
    print("| Row | Search, in runs | Shared rate | Tuned rate | Best of the grid |")
    print("|---|--:|--:|--:|--:|")
    table = []
    for variant in catalogue.select(rows or ROWS):
        inputs = training_inputs(variant, protocols.protocol("quick"), few, runtime.precision, 0)
        table.append(row(inputs, few, runtime, reach))
        print(f"| `{variant.name}` |", " | ".join(f"{x:.2f}" for x in table[-1]), "|", flush=True)
    means = (statistics.mean(column) for column in zip(*table, strict=True))
    print("| Mean |", " | ".join(f"{mean:.2f}" for mean in means), "|")


if __name__ == "__main__":
    typer.run(main)
