"""The time to the accuracy that timm's ConvNeXt reaches under `quick` with AdamW at its best rate.

The peer's rate, and harness's optimizer, rate and epochs, are chosen on a slice of the training
set. Both sides then train on all of it. Times are those of one core, with the data and the scoring.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
import typer

from ablations import catalogue, protocols
from benchmarks.peer import best_precision, train_with_timm
from harness.core.inputs import TrainingInputs
from harness.data.dataset import Dataset
from harness.data.inspection import load
from harness.data.sources import EMBEDDED_NAME
from harness.data.splitting import validation_split
from harness.model.runtime import choose_runtime
from harness.sweep import plan
from harness.train.loop import train

NAME = "convnext-step8"
RATES = (0.002, 0.006, 0.018)
# By their time, the shortest first.
CANDIDATES = (("adamw", 1), ("muon", 1), ("adamw", 2), ("muon", 2), ("adamw", 3))


def main(seeds: int = 3) -> None:
    """Print a Markdown table of each side's recipe, top-1 and seconds."""
    torch.set_num_threads(1)
    whole, runtime = load(EMBEDDED_NAME), choose_runtime("cpu", "auto")
    validation = validation_split(whole)

    def planned(data: Dataset, seed: int, recipe: dict[str, object]) -> TrainingInputs:
        variant = catalogue.variant(NAME)
        variant = variant.model_copy(update={"recipe": variant.recipe | recipe})
        quick = protocols.protocol("quick")
        return plan.training_inputs(variant, quick, data, runtime.precision, seed)

    peers_runtime = best_precision(NAME, planned(whole, 0, {}), runtime)

    def peer(data: Dataset, seed: int, **recipe: object) -> float:
        inputs = planned(data, seed, recipe | {"init": "trunc_normal"})
        return train_with_timm(NAME, inputs, data, peers_runtime, "eager", workers=0)

    def ours(data: Dataset, seed: int, **recipe: object) -> float:
        return train(planned(data, seed, recipe), data, runtime)[0].top1 or 0.0

    def tuned(side: Callable[..., float]) -> tuple[float, partial[float]]:
        """Returns the top-1 at the best rate, over seeds that did not choose it, and that side."""
        at_rates = [partial(side, learning_rate=rate) for rate in RATES]
        best = max(at_rates, key=lambda each: each(validation, 0))
        return statistics.mean(best(validation, seed) for seed in (1, 2)), best

    goal, peers_best = tuned(partial(peer, optimizer="adamw", epochs=3))
    for optimizer, epochs in CANDIDATES:
        top1, our_best = tuned(partial(ours, optimizer=optimizer, epochs=epochs))
        if top1 >= goal:
            break
    sides = {"harness": our_best, "timm": peers_best}
    scores, seconds = {side: [] for side in sides}, dict.fromkeys(sides, 0.0)
    for seed in range(seeds):
        for side, run in sides.items():
            started = time.process_time()
            scores[side].append(run(whole, seed))
            seconds[side] += (time.process_time() - started) / seeds
    print("| Side | Optimizer | Epochs | Rate | Top-1 | Seconds | Over the first |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for side, run in sides.items():
        recipe = " | ".join(map(str, run.keywords.values()))
        times = f"{seconds[side]:.1f} | {seconds[side] / seconds['harness']:.2f}"
        print(f"| {side} | {recipe} | {statistics.mean(scores[side]):.2f} | {times} |")


if __name__ == "__main__":
    typer.run(main)
