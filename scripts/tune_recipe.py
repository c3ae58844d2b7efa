"""Scores changes to a `quick` recipe on held-out training images. The test set is never used.

python scripts/tune_recipe.py resnet50 '{"learning_rate": 0.01}' '{"learning_rate": 0.03}'
"""

import json
from dataclasses import replace

import typer

from ablations import catalogue, protocols
from harness.data.inspection import load
from harness.data.sources import EMBEDDED_NAME
from harness.plan import training_inputs
from harness.runtime import choose_runtime
from harness.train.loop import train

HELD_OUT = 2000


def main(variants: str, candidates: list[str], seed: int = 0) -> None:
    """Print the held-out top-1 of each of the comma-separated VARIANTS under each candidate."""
    whole = load(EMBEDDED_NAME)
    train_part, held_out = (
        whole.train.take(slice(HELD_OUT, None)),
        whole.train.take(slice(HELD_OUT)),
    )
    data = replace(whole, train=train_part, test=held_out)
    protocol, runtime = protocols.protocol("quick"), choose_runtime("cpu", "auto")
    for candidate in candidates:
        scores = []
        for variant in catalogue.select(variants.split(",")):
            changed = variant.model_copy(update={"recipe": variant.recipe | json.loads(candidate)})
            inputs = training_inputs(changed, protocol, data, runtime.precision, seed)
            scores.append(train(inputs, data, runtime)[0].top1)
        print(candidate, *scores, flush=True)


if __name__ == "__main__":
    typer.run(main)
