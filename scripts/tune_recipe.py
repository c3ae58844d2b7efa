"""Scores changes to a recipe on held-out training images. The test set is never used.

python scripts/tune_recipe.py convnext-step8,swin-tiny '{}' '{"learning_rate": 0.002}'
"""

import json
import math
import statistics
from dataclasses import replace

import numpy as np
import typer

from ablations import catalogue, protocols
from harness.data.inspection import load
from harness.data.sources import EMBEDDED_NAME
from harness.model.runtime import choose_runtime
from harness.sweep.plan import training_inputs
from harness.train.loop import train

HELD_OUT_SHARE = 5


def main(
    variants: str,
    candidates: list[str],
    data: str = EMBEDDED_NAME,
    protocol: str = "quick",
    epochs: int | None = None,
    seeds: int = 1,
    device: str = "cpu",
) -> None:
    """Print the held-out top-1 of the comma-separated VARIANTS under each of the CANDIDATES."""
    whole = load(data)
    held_out = np.random.default_rng(0).permutation(len(whole.train)) % HELD_OUT_SHARE == 0
    train_part, test_part = (whole.train.take(np.flatnonzero(m)) for m in (~held_out, held_out))
    parts = replace(whole, train=train_part, test=test_part)
    scale, runtime = protocols.protocol(protocol, epochs=epochs), choose_runtime(device, "auto")
    chosen = catalogue.select(variants.split(","))
    print("| Change |", " | ".join(variant.name for variant in chosen), "| Mean |")
    for candidate in candidates:
        scores = []
        for variant in chosen:
            changed = variant.model_copy(update={"recipe": variant.recipe | json.loads(candidate)})
            runs = [
                training_inputs(changed, scale, parts, runtime.precision, s) for s in range(seeds)
            ]
            results = [train(inputs, parts, runtime)[0].top1 for inputs in runs]
            scores.append(statistics.mean(math.nan if top1 is None else top1 for top1 in results))
        cells = [f"{score:.2f}" for score in (*scores, statistics.mean(scores))]
        print(f"| `{candidate}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    typer.run(main)
